"""Which sessions are shown, in what order, under which parent, and by what short name."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from cvp_exporter.forecast.forecast import Forecast
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.sessions import SessionView

MAX_DEPTH = 8  # deeper subagents start a family of their own
SHORT_ID_CHARS = 8

_GENERATED = re.compile(f"[0-9a-f]{{{SHORT_ID_CHARS}}}")


class Section(StrEnum):
    """In the order of their urgency."""

    NEEDS_YOU = "needs_you"
    RUNNING = "running"
    LOST = "lost"
    FINISHED = "finished"


_URGENCY = {section: rank for rank, section in enumerate(Section)}
_SECTIONS = {Phase.WAITING: Section.NEEDS_YOU, Phase.LOST: Section.LOST, Phase.DONE: Section.FINISHED}


class Row(Struct, frozen=True, gc=False):
    view: SessionView
    depth: int
    section: Section  # that of its family's most urgent member
    finished_subagents: int = 0  # of this turn; they have no rows
    at_least: Forecast | None = None  # its slowest subagent's, where that outlasts the turn itself

    @property
    def at_least_s(self) -> float | None:
        return self.at_least.remaining_s if self.at_least else None


class _Family(Struct, frozen=True):
    view: SessionView
    children: list["_Family"]
    section: Section
    forecast: Forecast | None

    def rank(self) -> tuple[int, float, int, str]:
        """Who has waited longest, what ends soonest, and what was heard of last."""
        view = self.view
        if self.section is Section.NEEDS_YOU:
            within = -self.waiting_s()
        elif self.section is Section.RUNNING:
            within = self.forecast.remaining_s if self.forecast else math.inf
        else:
            within = -view.updated_ms
        return _URGENCY[self.section], within, view.started_ms, view.id

    def waiting_s(self) -> float:
        return max([self.view.waiting_s or 0, *(child.waiting_s() for child in self.children)])

    def rows(self, section: Section, depth: int = 0) -> Iterator[Row]:
        view = self.view
        over = [child for child in self.children if child.section is Section.FINISHED]
        yield Row(
            view,
            depth,
            section,
            finished_subagents=sum(child.view.updated_ms >= view.started_ms for child in over),
            at_least=None if self.forecast is view.forecast else self.forecast,
        )
        for child in sorted(self.children, key=lambda child: (_URGENCY[child.section], child.view.started_ms)):
            if child.section is not Section.FINISHED:
                yield from child.rows(section, depth + 1)


def arrange(sessions: Sequence[SessionView]) -> list[Row]:
    """Subagents follow their parent while they work, and a family stands where its most urgent member would."""
    ids = {view.id for view in sessions}
    children: defaultdict[str | None, list[SessionView]] = defaultdict(list)
    for view in sessions:
        children[view.parent_id].append(view)
    placed: set[int] = set()

    def family(view: SessionView, depth: int) -> _Family:
        placed.add(id(view))
        own = children[view.id] if depth < MAX_DEPTH else []
        members = [family(child, depth + 1) for child in own if id(child) not in placed]
        sections = [_SECTIONS.get(view.phase, Section.RUNNING), *(member.section for member in members)]
        forecast = view.forecast
        if view.phase is Phase.DELEGATING or forecast is not None:
            known = filter(None, [forecast, *(member.forecast for member in members)])
            forecast = max(known, key=lambda each: each.remaining_s, default=None)
        return _Family(view, members, min(sections, key=_URGENCY.__getitem__), forecast)

    # Those with a parent come last: any that are left by then are too deep, or name each other as parents.
    candidates = sorted(sessions, key=lambda view: view.parent_id in ids)
    families = [family(view, 0) for view in candidates if id(view) not in placed]
    return [row for each in sorted(families, key=_Family.rank) for row in each.rows(each.section)]


def short_ids(ids: Iterable[str]) -> dict[str, str]:
    """The first digits of each generated id, as many as tell it from the others. A chosen name stays whole."""
    short = {each: each for each in ids}
    digits = {each: each[found.start() :] for each in short if (found := _GENERATED.search(each))}
    chars = SHORT_ID_CHARS
    while digits:
        starts = Counter(each[:chars] for each in digits.values())
        short |= {whole: each[:chars] for whole, each in digits.items() if starts[each[:chars]] == 1}
        digits = {whole: each for whole, each in digits.items() if starts[each[:chars]] > 1 and len(each) > chars}
        chars += 5  # the next group of a UUID
    return short


def matching(part: str, ids: Iterable[str]) -> list[str]:
    """The ids that a user may mean by `part`. A whole id means only itself."""
    found = sorted({each for each in ids if part in each})
    return [part] if part in found else found
