"""Send the turns that begin while a command runs. Nothing is kept on disk."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from cvp_exporter.clock import wall_clock
from cvp_exporter.delivery.outbox import MAX_BATCH_BYTES, Outbox
from cvp_exporter.delivery.parcels import started_by
from cvp_exporter.delivery.parents import Parents
from cvp_exporter.delivery.patience import deliver
from cvp_exporter.events import Detail, SessionInfo
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.catalog import nearest
from cvp_exporter.sources.endings import Endings, Fate
from cvp_exporter.sources.faults import fault
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import find_logs
from cvp_exporter.telemetry.spans import SpanBuilder
from cvp_exporter.turns.calls import Price
from cvp_exporter.turns.fold import Context
from cvp_exporter.turns.state import Finished, LooseCall, Step, Turn

BACKLOG_BYTES = 16 * MAX_BATCH_BYTES  # beyond this, the logs are the queue
LINGER_S = 3  # for an agent that ends with the command, but a moment later


class _Before:
    """What the logs held when the job began. A log is read for this only if it changes."""

    def __init__(self, logs: Iterable[LogFile]) -> None:
        self._time_ms = wall_clock()
        self._unread: dict[tuple[str, str], list[LogFile]] = {}  # by agent and name, which outlast a move
        for log in logs:
            self._unread.setdefault((log.agent, log.name), []).append(log)
        self._gone: set[tuple[str, str]] = set()
        self._keys: set[str] = set()

    def holds(self, record: Finished, log: LogFile) -> bool:
        """Also for the rest of a turn that was under way: that is some other program's work."""
        for earlier in self._unread.pop((log.agent, log.name), ()):
            self._read(earlier)
        whole = record.turn if isinstance(record, Step) else record
        if (log.agent, log.name) in self._gone:  # the order of its rows can no longer tell, so their stamps must
            return (whole.call if isinstance(whole, LooseCall) else whole).start_ms < self._time_ms
        return _key(whole) in self._keys

    def _read(self, log: LogFile) -> None:
        folded = FoldedLog(log, lambda _: None, Detail.FACTS)
        folded.stop_at(log.size)
        for records in (*iter(folded.read, None), folded.closing()):
            self._keys.update(_key(record) for record in records if not isinstance(record, Step))
        if folded.reader.failed:
            self._gone.add((log.agent, log.name))


class Job:
    """Make it before the command starts. `count` is given each record that is sent."""

    def __init__(
        self,
        selection: Selection,
        *,
        builder: SpanBuilder,
        outbox: Outbox,
        price: Price,
        report: Report,
        count: Callable[[Finished], None],
    ) -> None:
        self.turns = 0
        self.left_open = 0
        self._selection, self._builder, self._outbox = selection, builder, outbox
        self._context, self._report, self._count = Context(price=price), report, count
        self._parents = Parents(self._locate_parent, self._context)
        self._logs = find_logs(selection, report)
        self._before = _Before(self._logs)
        self._read = {log.place: log for log in self._logs}  # as each was when it was last read to its end
        self._followed: dict[str, FoldedLog] = {}
        self._broken: set[str] = set()
        self._queued: set[str] = set()

    def follow(self) -> None:
        """While the command runs."""
        self._catch_up(lambda: self._outbox.size < BACKLOG_BYTES)
        self._outbox.flush()

    def finish(self) -> bool:
        """Once the command has exited, which ends its open turns. True if no span is left unsent."""
        self._outbox.hurry()
        deadline_s = time.monotonic() + LINGER_S
        while True:
            living = self._living()  # before the reading, since an agent writes before it lets go
            if not self._catch_up(self._make_room):
                return False
            if (living := living | self._living()) and time.monotonic() < deadline_s:
                time.sleep(0.1)
            else:
                break
        self.left_open = len(living)
        for place, folded in list(self._followed.items()):
            if place not in living:
                with self._isolated(folded.log):
                    self._queue(folded.closing(), folded)
        unread = any(self._read.get(log.place) != log for log in self._logs)
        return deliver(self._outbox) and not unread and not self._broken

    def _make_room(self) -> bool:
        return self._outbox.size < BACKLOG_BYTES or deliver(self._outbox, below_bytes=BACKLOG_BYTES)

    def _living(self) -> set[str]:
        """The places of the job's open turns whose lock or process is still there."""
        endings, living = Endings("auto"), set[str]()
        for place, folded in list(self._followed.items()):
            with self._isolated(folded.log):
                is_own = folded.open_turn is not None and not self._before.holds(folded.open_turn, folded.log)
                if is_own and folded.judge(endings, wall_clock())[0] is Fate.ALIVE:
                    living.add(place)
        return living

    def _catch_up(self, has_room: Callable[[], bool]) -> bool:
        """False if there was no room for all."""
        self._logs = find_logs(self._selection, self._report)
        for log in self._logs:
            if self._read.get(log.place) != log and log.place not in self._broken:
                with self._isolated(log):
                    while (room := has_room()) and self._read_block(log):
                        pass
                    if not room:
                        return False
        return True

    @contextmanager
    def _isolated(self, log: LogFile) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._broken.add(log.place)
            self._followed.pop(log.place, None)
            self._report(fault(log.path, error))

    def _read_block(self, log: LogFile) -> bool:
        """True if there may be more."""
        folded = self._followed.get(log.place)
        if folded is None or folded.reader.rewritten or folded.log.path != log.path:
            detail = Detail.CONTENT if self._builder.capture(log.agent) else Detail.FACTS
            folded = self._followed[log.place] = FoldedLog(log, self._report, detail, self._context)
        folded.log = log
        if (records := folded.read()) is not None:
            self._queue(records, folded)
        elif not folded.reader.rewritten:
            if not folded.reader.failed:
                self._read[log.place] = log
            return False
        return True

    def _queue(self, records: list[Finished], folded: FoldedLog) -> None:
        for record in records:
            if (key := _key(record)) not in self._queued and not self._before.holds(record, folded.log):
                self._queued.add(key)
                self._outbox.add(self._builder.build(record, None, started_by(record, folded, self._parents)))
                self._count(record)
                self.turns += isinstance(record, Turn)

    def _locate_parent(self, child: SessionInfo, near: LogFile) -> LogFile | None:
        is_log_of = SOURCES[near.agent].is_log_of
        namesakes = (log for log in self._logs if log.agent == near.agent and is_log_of(log, child.parent_id or ""))
        return nearest(namesakes, near.path)


def _key(record: Finished) -> str:
    if isinstance(record, LooseCall):
        return f"{record.turn_key} {record.call.key}"
    return f"{record.turn.uid} {record.key}" if isinstance(record, Step) else record.uid
