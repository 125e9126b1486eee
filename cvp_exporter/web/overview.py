"""The snapshot as the page shows it: arranged and worded."""

from msgspec import Struct

from cvp_exporter.forecast.forecast import Forecast
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.views.nesting import Section, arrange, short_ids
from cvp_exporter.views.sessions import SessionView, Snapshot
from cvp_exporter.views.wording import Wording


class WordedRow(Struct, frozen=True, gc=False, kw_only=True):
    session: SessionView
    section: Section
    depth: int
    short_id: str
    finished_subagents: int
    at_least: Forecast | None
    doing: str
    marks: list[str]
    timing: str
    interval: str
    cost: str
    brief: str


class Overview(Struct, frozen=True, kw_only=True):
    rows: list[WordedRow]
    status: str
    warnings: list[str]
    agents: dict[str, str]  # the title of each
    watched: tuple[str, ...]
    now_ms: int
    last_event_id: str


def overview(snapshot: Snapshot, wording: Wording) -> Overview:
    short = short_ids(view.id for view in snapshot.sessions)
    rows = [
        WordedRow(
            session=row.view,
            section=row.section,
            depth=row.depth,
            short_id=short[row.view.id],
            finished_subagents=row.finished_subagents,
            at_least=row.at_least,
            doing=wording.doing(row.view),
            marks=wording.marks(row.view),
            timing=wording.timing(row.view, row.at_least_s),
            interval=wording.interval(row.view, row.at_least_s),
            cost=wording.cost(row.view.cost_usd, row.view.unpriced_tokens),
            brief=wording.brief(row.view, row.at_least_s),
        )
        for row in arrange(snapshot.sessions)
    ]
    return Overview(
        rows=rows,
        status=wording.status(snapshot.status),
        warnings=wording.warnings(snapshot.status),
        agents={name: source.title for name, source in SOURCES.items()},
        watched=snapshot.status.agents,
        now_ms=snapshot.now_ms,
        last_event_id=snapshot.last_event_id,
    )
