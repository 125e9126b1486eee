"""One line for a shell's prompt or tmux."""

import re
from string import Formatter

import click
from msgspec import json, structs

from cvp_exporter.cli import options
from cvp_exporter.cli.watching import Watch, watching
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.nesting import Row, Section, arrange, short_ids
from cvp_exporter.views.sessions import SessionView
from cvp_exporter.views.wording import Wording, inert

STARTING_S = 2.0  # that a prompt waits for an exporter which is starting
SEPARATOR = " · "
FIELDS = "name state workspace agent id phase doing left interval elapsed remaining_s progress done_1m done_5m cost"

_ACTIVE = re.compile(r"[#%$`\\!]")  # tmux acts on #, and prompts on the rest


def _template(_context: click.Context, _parameter: click.Parameter, template: str) -> str:
    """A mistake shows at once, not only when a turn runs."""
    names = FIELDS.split()
    try:
        for _, name, spec, _ in Formatter().parse(template):
            if name is not None and (name not in names or "{" in (spec or "")):
                raise click.BadParameter(f"there is no field {{{name}}}. Choose among {', '.join(names)}.")
        template.format_map(dict.fromkeys(names, ""))
    except ValueError as error:
        raise click.BadParameter(f"{error}. Every field is text, and a brace of its own is written twice.") from error
    return template


def _fields(row: Row, short_id: str, wording: Wording) -> dict[str, str]:
    """Empty where a value is unknown."""
    view: SessionView = row.view
    if row.section is Section.NEEDS_YOU:
        view = structs.replace(view, phase=Phase.WAITING)
    name, forecast = wording.name(view.workspace, view.id), view.forecast
    from_logs = {
        "name": name,
        "workspace": view.workspace,
        "agent": view.agent,
        "id": short_id,
        "doing": wording.doing(view),
    }
    return {key: inert(text, _ACTIVE) for key, text in from_logs.items()} | {
        "state": wording.brief(view, row.at_least_s).removeprefix(f"{name} "),
        "phase": view.phase,
        "left": wording.duration(forecast.remaining_s) if forecast else "",
        "interval": wording.interval(view),
        "elapsed": wording.duration(view.elapsed_s),
        "remaining_s": f"{forecast.remaining_s:.0f}" if forecast else "",
        "progress": f"{view.progress * 100:.0f}",
        "cost": wording.cost(view.cost_usd, view.unpriced_tokens),
        "done_1m": f"{forecast.done_1m * 100:.0f}" if forecast else "",
        "done_5m": f"{forecast.done_5m * 100:.0f}" if forecast else "",
    }


@click.command("status")
@options.homes
@options.option("--json", "as_json", is_flag=True, help="Print the line and its sessions as JSON.")
@options.option(
    "--format",
    "template",
    default="{name} {state}",
    metavar="TEMPLATE",
    callback=_template,
    help=f"What to print for each session. Fields: {FIELDS.replace(' ', ', ')}.",
)
@watching
def command(watch: Watch, as_json: bool, template: str) -> None:
    """Print one line about the running turns, or nothing."""
    snapshot, wording = watch.snapshot(STARTING_S), Wording()
    at_work = [row for row in arrange(snapshot.sessions) if row.section in (Section.NEEDS_YOU, Section.RUNNING)]
    short = short_ids(view.id for view in snapshot.sessions)
    line = SEPARATOR.join(
        template.format_map(_fields(row, short[row.view.id], wording)) for row in at_work if not row.depth
    )
    if as_json:
        click.echo(json.encode({"text": line, "sessions": [row.view for row in at_work], "now_ms": snapshot.now_ms}))
    elif line:
        click.echo(line)
