"""Send stored turns as spans. Worker processes read the logs, and this one sends."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice

from msgspec import Struct

from cvp_exporter.clock import wall_clock
from cvp_exporter.delivery.outbox import MAX_BATCH_BYTES, Outbox
from cvp_exporter.delivery.parcels import Load, Options, Stored, loads_of
from cvp_exporter.delivery.patience import deliver
from cvp_exporter.errors import UserError
from cvp_exporter.events import SessionInfo
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import distinct_sessions, identify, stored_logs

PARCEL_BYTES = 1 << 20  # of log files; a parcel is one task for a worker
LARGE_BYTES = 128 << 20  # a worker hands over a parcel's spans all at once, so a larger one is read here, bit by bit
CONTENT_FACTOR = 16  # by which captured content can make a log's spans larger
MAX_WORKERS = 8
PARCELS_AHEAD = 4  # for each worker

Parcel = list[Stored]
Task = tuple[Parcel, Future[list[Load]] | None]


class Tally(Struct):
    turns: int = 0
    left_open: int = 0
    gave_up: bool = False


class Backfill:
    def __init__(self, selection: Selection, options: Options, report: Report) -> None:
        self.tally = Tally()
        self._options, self._report, self._now_ms = options, report, wall_clock()
        sessions = [each for each in _sessions(stored_logs(selection, report), report) if self._may_be_wanted(each)]
        self.size = sum(stored.size for stored in sessions)
        self._parcels = list(_pack(sessions))

    @contextmanager
    def reading(self) -> Iterator[Iterator[Load]]:
        """Entering starts the workers, so it comes before any thread or connection does. Leaving ends them at once."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if cores == 1 or not self._parcels:
            yield (load for parcel in self._parcels for load in loads_of(parcel, self._options, self._now_ms))
            return
        count, others = min(cores, MAX_WORKERS, len(self._parcels)), set(multiprocessing.active_children())
        start_method = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        pool = ProcessPoolExecutor(count, start_method, initializer=_become_worker)
        try:
            tasks = ((parcel, self._submit(pool, parcel)) for parcel in self._parcels)
            yield self._in_order(deque(islice(tasks, count * PARCELS_AHEAD)), tasks)
        except BrokenExecutor:
            raise UserError("A process that read the logs was killed, perhaps for lack of memory.") from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
                worker.join()
            raise
        else:
            pool.shutdown(cancel_futures=True)

    def send(self, loads: Iterable[Load], outbox: Outbox, advance: Callable[[int], None]) -> None:
        """Each id goes once, in the meaning that the first log to hold it gives it."""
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
                tally.gave_up = True
                return
            advance(load.read_bytes)
        tally.gave_up = not deliver(outbox)

    def _submit(self, pool: ProcessPoolExecutor, parcel: Parcel) -> Future[list[Load]] | None:
        size = sum(stored.size for stored in parcel) * (CONTENT_FACTOR if self._options.captured else 1)
        return pool.submit(_read, parcel, self._options, self._now_ms) if size < LARGE_BYTES else None

    def _in_order(self, begun: deque[Task], tasks: Iterator[Task]) -> Iterator[Load]:
        while begun:
            parcel, future = begun.popleft()
            begun.extend(islice(tasks, 1))
            yield from loads_of(parcel, self._options, self._now_ms) if future is None else future.result()

    def _may_be_wanted(self, stored: Stored) -> bool:
        """A file's time and its stamps may come from different clocks, so both must be too early."""
        since_ms = self._options.since_ms
        return since_ms is None or any(
            log.mtime_ns >= since_ms * 1_000_000 or SOURCES[log.agent].tail(log).last_ms >= since_ms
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

    def parent_of(child: SessionInfo, near: LogFile) -> LogFile | None:
        found = by_id.get((child.agent, child.parent_id), ())
        return max(found, key=lambda log: len(os.path.commonprefix([log.path, near.path])), default=None)

    return [Stored(session, copies[session.agent, session.key], parent_of(session, log)) for session, log in furthest]


def _pack(sessions: list[Stored]) -> Iterator[Parcel]:
    parcel, size = [], 0
    for stored in sessions:
        parcel.append(stored)
        if (size := size + stored.size) >= PARCEL_BYTES:
            yield parcel
            parcel, size = [], 0
    if parcel:
        yield parcel


def _read(parcel: Parcel, options: Options, now_ms: int) -> list[Load]:
    return list(loads_of(parcel, options, now_ms))


def _become_worker() -> None:
    """The main process decides when to stop, and no worker outlives it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)
