"""Turn stored logs into spans, a parcel of sessions at a time. This is the part of a backfill that workers share."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from cvp_exporter.delivery.parents import Parents
from cvp_exporter.events import Detail, SessionInfo
from cvp_exporter.sources.endings import Endings, LockMode
from cvp_exporter.sources.faults import fault
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.problems import Problem
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.telemetry.encoding import Span
from cvp_exporter.telemetry.spans import SpanBuilder
from cvp_exporter.turns.calls import Price
from cvp_exporter.turns.clock import Sleeps
from cvp_exporter.turns.fold import Context
from cvp_exporter.turns.lineage import CallRef
from cvp_exporter.turns.state import Finished, LooseCall, Turn

LOAD_SPANS = 2000


class Options(Struct, frozen=True, kw_only=True):
    locks: LockMode
    captured: frozenset[str]  # the agents whose content goes on spans
    price: Price
    since_ms: int | None = None  # only turns that began then or later
    sleeps: Sleeps = ()

    def wants(self, record: Finished) -> bool:
        return self.since_ms is None or _start_ms(record) >= self.since_ms


class Stored(Struct, frozen=True):
    """A session's logs. Copies may have gone separate ways, so all are read: first the one that reaches furthest."""

    session: SessionInfo
    copies: list[LogFile]
    parent: LogFile | None
    first_starts_ms: dict[str, int] = {}  # of the turns that an exporter has met, by their keys

    @property
    def size(self) -> int:
        return sum(log.size for log in self.copies)


class Load(Struct):
    spans: list[Span] = []
    turn_spans: list[int] = []  # the ids of those among them that are turns
    left_open: int = 0
    problems: list[Problem] = []
    read_bytes: int = 0


def loads_of(parcel: Sequence[Stored], options: Options, now_ms: int) -> Iterator[Load]:
    builder, endings = SpanBuilder(options.captured.__contains__), Endings(options.locks)
    parent_logs = {stored.session.key: stored.parent for stored in parcel}
    parents = Parents(lambda child, _: parent_logs.get(child.key), Context())
    load, problems = Load(), list[Problem]()
    for stored in parcel:
        context, known = _context(stored, options), set[str]()
        for log in stored.copies:
            detail = Detail.CONTENT if log.agent in options.captured else Detail.FACTS
            try:
                folded = FoldedLog(log, problems.append, detail, context)
                for record in filter(options.wants, _records(folded, known, endings, now_ms)):
                    load.spans += builder.build(record, None, started_by(record, folded, parents))
                    if type(record) is Turn:
                        load.turn_spans.append(load.spans[-1].span_id)
                    if len(load.spans) >= LOAD_SPANS:
                        yield load
                        load = Load()
                if (turn := folded.open_turn) is not None and turn.uid not in known:
                    known.add(turn.uid)
                    load.left_open += options.wants(turn)
            except Exception as error:
                problems.append(fault(log.path, error))
        load.read_bytes += stored.size
    load.problems = problems
    yield load


def _records(folded: FoldedLog, known: set[str], endings: Endings, now_ms: int) -> Iterator[Finished]:
    """A copy that stops in a turn which an earlier copy holds says nothing of that turn's end."""
    for records in iter(folded.read, None):
        known.update(record.uid for record in records if type(record) is Turn)
        yield from records
    if (turn := folded.open_turn) is not None and turn.uid not in known:
        yield from folded.to_end(endings, now_ms)
        if folded.open_turn is None:
            known.add(turn.uid)


def started_by(record: Finished, folded: FoldedLog, parents: Parents) -> CallRef | None:
    """The parent's call, if the record is a subagent's turn."""
    found = None
    if type(record) is Turn and folded.fold is not None:
        *_, found = None, *parents.search(record.session, folded.fold.label, folded.log)
    return found


def _context(stored: Stored, options: Options) -> Context:
    """For the copies of one session, in which different turns may bear the same number."""
    starts_ms = dict(stored.first_starts_ms)
    return Context(options.price, options.sleeps, lambda key, start_ms: starts_ms.setdefault(key, start_ms) == start_ms)


def _start_ms(record: Finished) -> int:
    if isinstance(record, LooseCall):
        return (record.turn or record.call).start_ms
    return (record if isinstance(record, Turn) else record.turn).start_ms
