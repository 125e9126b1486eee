"""Sessions as a table for the terminal."""

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cvp_exporter.cli.output import plain
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.nesting import Row, arrange, short_ids
from cvp_exporter.views.sessions import Snapshot
from cvp_exporter.views.wording import Wording

WIDE = 110  # columns; a narrower terminal gets no bar and no interval
NAME_CHARS = 40

_STYLES = {Phase.WAITING: "bold yellow", Phase.STALLED: "bold red", Phase.LOST: "dim", Phase.DONE: "dim"}


def render(snapshot: Snapshot, origin: str, width: int, height: int | None = None) -> Group:
    """Ids, agents, times and costs are never cut; names and activities give way, marks last."""
    wording, rows, wide = Wording(), arrange(snapshot.sessions), width >= WIDE
    status = snapshot.status
    notes = [*wording.warnings(status), f"{origin} · {wording.status(status)}"]
    if height is not None and len(rows) > (room := max(height - len(notes) - 2, 1)):
        rows, notes = rows[:room], [f"and {len(rows) - room} more", *notes]
    table = Table(box=None, pad_edge=False, padding=(0, 1), collapse_padding=not wide, header_style="bold")
    table.add_column("Session", no_wrap=True)
    table.add_column("Workspace", max_width=NAME_CHARS)
    table.add_column("Agent", no_wrap=True)
    table.add_column("Doing")
    if wide:
        table.add_column("Progress", width=10)
    table.add_column("Time", no_wrap=True)
    table.add_column("Cost", no_wrap=True, justify="right")
    short = short_ids(view.id for view in snapshot.sessions)
    for row in rows:
        view = row.view
        timing, interval = wording.timing(view, row.at_least_s), wording.interval(view, row.at_least_s)
        bar = ProgressBar(total=1, completed=view.progress, width=10, complete_style="cyan") if view.forecast else ""
        table.add_row(
            _cell(short[view.id]),
            _cell(_name(row), wraps=height is None),
            _cell(view.agent),
            _cell(", ".join([*wording.marks(view), wording.doing(view)]), wraps=height is None),
            *([bar] if wide else []),
            _cell(f"{timing} ({interval})" if wide and interval else timing),
            _cell(wording.cost(view.cost_usd, view.unpriced_tokens)),
            style=_STYLES.get(view.phase),
        )
    empty = Text("No sessions yet. Start a turn in an agent, and it appears here.")
    return Group(table if rows else empty, *(_cell(note, wraps=height is None, style="dim") for note in notes))


def _name(row: Row) -> str:
    if row.depth:
        return "  " * (row.depth - 1) + f"└ {row.view.title or 'subagent'}"
    return " ".join(filter(None, [row.view.workspace, row.view.title]))


def _cell(text: str, wraps: bool = False, style: str = "") -> Text:
    return Text(plain(text), style, no_wrap=not wraps, overflow="fold" if wraps else "ellipsis")
