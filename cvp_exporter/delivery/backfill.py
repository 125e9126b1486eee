"""Send stored turns as spans. Worker processes read the logs, and this one sends."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec import Struct, structs

from cvp_exporter.clock import wall_clock
from cvp_exporter.delivery.outbox import MAX_BATCH_BYTES, Outbox
from cvp_exporter.delivery.parcels import Load, Options, Stored, loads_of
from cvp_exporter.delivery.patience import deliver
from cvp_exporter.sources.catalog import nearest
from cvp_exporter.sources.faults import tail_of
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import distinct_sessions, identify, stored_logs
from cvp_exporter.store.witnessed import Witnessed
from cvp_exporter.workers import in_parcels, spread

PARCEL_BYTES = 1 << 20  # of log files; a parcel is one task for a worker
LARGE_BYTES = 128 << 20  # a worker hands over a parcel's spans all at once, so a larger one is read here, bit by bit
CONTENT_FACTOR = 16  # by which captured content can make a log's spans larger

Parcel = list[Stored]


class Tally(Struct):
    turns: int = 0
    left_open: int = 0


class Backfill:
    def __init__(self, selection: Selection, options: Options, witnessed: Witnessed, report: Report) -> None:
        self.tally = Tally()
        self._options, self._report = structs.replace(options, sleeps=witnessed.sleeps), report
        self._now_ms = wall_clock()
        sessions = [
            structs.replace(each, first_starts_ms=witnessed.first_starts_ms.get(each.session.key, {}))
            for each in _sessions(stored_logs(selection, report), report)
            if self._may_be_wanted(each)
        ]
        self.size = sum(stored.size for stored in sessions)
        self._parcels = in_parcels(sessions, lambda stored: stored.size, PARCEL_BYTES)

    @contextmanager
    def reading(self) -> Iterator[Iterator[Load]]:
        """Entering starts the workers, so it comes before any thread or connection does. Leaving ends them at once."""
        with spread(partial(_read, options=self._options, now_ms=self._now_ms), self._parcels) as results:
            yield (
                load
                for parcel, loads in zip(self._parcels, results, strict=True)
                for load in loads or loads_of(parcel, self._options, self._now_ms)
            )

    def send(self, loads: Iterable[Load], outbox: Outbox, advance: Callable[[int], None]) -> bool:
        """Each id goes once, in the meaning that the first log to hold it gives it. False if some stay unsent."""
        tally, sent = self.tally, set[int]()
        for load in loads:
            for problem in load.problems:
                self._report(problem)
            tally.turns += len(set(load.turn_spans) - sent)
            tally.left_open += load.left_open
            for span in load.spans:
                if span.span_id not in sent:
                    sent.add(span.span_id)
                    outbox.add((span,))
            if outbox.size >= MAX_BATCH_BYTES and not deliver(outbox, below_bytes=MAX_BATCH_BYTES):
                return False
            advance(load.read_bytes)
        return deliver(outbox)

    def _may_be_wanted(self, stored: Stored) -> bool:
        """A file's time and its stamps may come from different clocks, so both must be too early."""
        since_ms = self._options.since_ms
        return since_ms is None or any(
            log.mtime_ns >= since_ms * 1_000_000 or tail_of(log, self._report).last_ms >= since_ms
            for log in stored.copies
        )


def _sessions(logs: list[LogFile], report: Report) -> list[Stored]:
    furthest = distinct_sessions(logs, report)
    copies = {(session.agent, session.key): [log] for session, log in furthest}
    for log in sorted(set(logs).difference(log for _, log in furthest), key=lambda log: log.path):
        if (session := identify(log, report).session) is not None:
            copies.get((session.agent, session.key), []).append(log)
    by_id: dict[tuple[str, str | None], list[LogFile]] = {}
    for session, log in furthest:
        by_id.setdefault((session.agent, session.id), []).append(log)
    sessions = []
    for session, log in furthest:
        parent = nearest(by_id.get((session.agent, session.parent_id), ()), log.path)
        sessions.append(Stored(session, copies[session.agent, session.key], parent))
    return sessions


def _read(parcel: Parcel, options: Options, now_ms: int) -> list[Load] | None:
    size = sum(stored.size for stored in parcel) * (CONTENT_FACTOR if options.captured else 1)
    return list(loads_of(parcel, options, now_ms)) if size < LARGE_BYTES else None
