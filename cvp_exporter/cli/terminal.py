"""Sessions as a table for the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cvp_exporter.cli.output import plain
from cvp_exporter.events import EndReason
from cvp_exporter.forecast.forecast import Confidence
from cvp_exporter.live.board import Snapshot
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.sessions import DONE, SessionView

_STYLES: dict[str, str] = {Phase.WAITING: "bold yellow", Phase.STALLED: "bold red", DONE: "dim"}


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{max(seconds, 1):.0f}s"
    return f"{seconds / 60:.0f}m" if seconds < 90 * 60 else f"{seconds / 3600:.1f}h"


def doing(view: SessionView) -> str:
    words = {"tool": f"calling {view.tool or 'tools'}", "waiting": "waiting for you"}.get(view.phase, view.phase)
    marks = [
        str(view.outcome) if view.outcome not in (None, EndReason.COMPLETED) else "",
        f"loop ×{view.repeated_calls}" if view.looping else "",
        f"cut ×{view.soft_cuts}" if view.soft_cuts else "",
    ]
    return ", ".join(filter(None, [words, *marks]))


def timing(view: SessionView) -> str:
    if (forecast := view.forecast) is None:
        return f"took {duration(view.elapsed_s)}" if view.phase == DONE else f"{duration(view.elapsed_s)} so far"
    span = f"{duration(forecast.lower_s)}–{duration(forecast.upper_s)}"
    if forecast.confidence is Confidence.LOW:
        return f"{span} left, {duration(view.elapsed_s)} so far"
    return f"~{duration(forecast.remaining_s)} left ({span})"


def nested(sessions: Sequence[SessionView]) -> Iterator[tuple[SessionView, int]]:
    """Subagents follow their parent, and a family stands where its most urgent member would."""
    by_id, shown = {view.id: view for view in sessions}, set[int]()
    children: dict[str | None, list[SessionView]] = {}
    # A finished subagent stays in sight only until its parent's next turn.
    sessions = [
        view
        for view in sessions
        if view.phase != DONE or view.updated_ms >= by_id.get(view.parent_id or "", view).started_ms
    ]
    for view in sessions:
        children.setdefault(view.parent_id, []).append(view)

    def family(view: SessionView, depth: int) -> Iterator[tuple[SessionView, int]]:
        if id(view) not in shown:
            shown.add(id(view))
            yield view, depth
            for child in children.get(view.id, ()) if depth < 8 else ():
                yield from family(child, depth + 1)

    for view in sessions:
        root = view
        for _ in range(8):
            root = by_id.get(root.parent_id or "", root)
        yield from family(root, 0)
        yield from family(view, 0)


def render(snapshot: Snapshot, source: str, max_rows: int | None = None) -> Group:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading, width in ("Session", 44), ("Doing", 30), ("Progress", 12), ("", 4), ("Time", 28):
        table.add_column(heading, max_width=width, justify="left" if heading else "right")
    for view, depth in list(nested(snapshot.sessions))[:max_rows]:
        name = "  " * (depth - 1) + "└ " if depth else f"{view.workspace} "
        name += view.title or view.id.removeprefix("session-")[:8]
        running = view.phase != DONE
        table.add_row(
            Text(plain(name), no_wrap=True, overflow="ellipsis"),
            Text(plain(doing(view)), no_wrap=True, overflow="ellipsis"),
            ProgressBar(total=1, completed=view.progress, width=12, complete_style="cyan") if running else "",
            f"{view.progress:.0%}" if running else "",
            Text(timing(view), no_wrap=True),
            style=_STYLES.get(view.phase),
        )
    status = snapshot.status
    facts = [source, "simulated data" * status.simulated, f"model {status.model_id}"]
    if status.coverage is not None:
        facts.append(f"80% interval held {status.coverage:.0%} over {status.scored_turns} turns")
    empty = Text("No sessions yet. Start a turn in dsh, and it appears here.")
    return Group(table if snapshot.sessions else empty, Text(plain(" · ".join(filter(None, facts))), style="dim"))
