"""`cvp-exporter report`"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from cvp_exporter.cli import options
from cvp_exporter.cli.output import say_left_open
from cvp_exporter.clock import wall_clock
from cvp_exporter.usage import period

if TYPE_CHECKING:
    from cvp_exporter.sources.endings import LockMode
    from cvp_exporter.sources.selection import Selection

KEYS = click.Choice(["day", "agent", "workspace", "model", "session"])


def _keys(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> list[str]:
    return [KEYS.convert(key, parameter, context) for key in options.listed(given)]


@click.command("report")
@options.selection
@options.option("--since", metavar="WHEN", help=f"Start of the period: {period.FORMS}.")
@options.option("--until", metavar="WHEN", help="End of the period. A day that is named is included.")
@options.option(
    "--by",
    metavar="KEY,...",
    callback=_keys,
    multiple=True,
    default=["day"],
    help=f"What a row is for: one or more of {', '.join(KEYS.choices)}.",
)
@options.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.prices
@options.locks
@options.state_dir
def command(
    *,
    selection: "Selection",
    since: str | None,
    until: str | None,
    by: Sequence[str],
    as_json: bool,
    as_csv: bool,
    price_file: Path | None,
    locks: "LockMode",
    state_dir: Path,
) -> None:
    """Turns, tokens, cost and where the time went.

    It adds what is new in the logs to the stored history, and sums that. HOME narrows it to that home.
    """
    from cvp_exporter.cli import report_formats
    from cvp_exporter.cli.progress import progress_bar_if_watched
    from cvp_exporter.offline.update import HistoryUpdate
    from cvp_exporter.sources.problems import ProblemLog
    from cvp_exporter.store.history import History
    from cvp_exporter.store.state import open_shared
    from cvp_exporter.usage.prices import Prices
    from cvp_exporter.usage.sums import Grouping, Scope

    if as_json and as_csv:  # a typed flag beats a variable, which beats a file
        json_from, csv_from = map(click.get_current_context().get_parameter_source, ("as_json", "as_csv"))
        if json_from == csv_from:
            raise click.UsageError("Give --json or --csv, not both.")
        as_json = ParameterSource.COMMANDLINE is json_from or ParameterSource.DEFAULT_MAP is csv_from
    now_ms, keys = wall_clock(), [Grouping(key) for key in by]
    scope = Scope(
        since_ms=None if since is None else period.since_ms(since, now_ms),
        until_ms=None if until is None else period.until_ms(until, now_ms),
        agents=selection.agents,
        homes=selection.homes,
    )
    if scope.since_ms is not None and scope.until_ms is not None and scope.since_ms >= scope.until_ms:
        raise click.UsageError(f"--since {since} is not before --until {until}.")
    prices = Prices(price_file)
    with open_shared(state_dir) as writes:
        history = History(writes, prices)
        update = HistoryUpdate(history, selection, locks, ProblemLog())
        with update.started() as parcels, progress_bar_if_watched("Reading logs", update.size) as advance:
            for size in parcels:
                advance(size)
        report = history.report(scope, keys)
    write = report_formats.as_json if as_json else report_formats.as_csv if as_csv else report_formats.as_table
    encoding = "utf-8" if as_json or as_csv else sys.stdout.encoding
    click.echo(write(report, keys).encode(encoding, errors="replace"), nl=False)
    if report.total.unpriced_tokens:
        click.echo(report_formats.unpriced_note(report), err=True)
    say_left_open(report.open_turns)
