"""Send stored turns as spans. Encoding costs more than reading, so the work is spread over processes."""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from msgspec import Struct

from cvp_exporter.clock import wall_clock
from cvp_exporter.delivery.outbox import MAX_BATCH_BYTES, Outbox
from cvp_exporter.delivery.parents import Parents
from cvp_exporter.events import SessionInfo
from cvp_exporter.sources.dsh.homes import LogFile
from cvp_exporter.sources.dsh.liveness import Liveness, LockMode
from cvp_exporter.sources.dsh.reader import LogReader
from cvp_exporter.sources.problems import Problem, Report
from cvp_exporter.sources.stored import distinct_sessions, stored_logs
from cvp_exporter.telemetry.otlp import OtlpBackend, Verdict
from cvp_exporter.telemetry.resource import describe
from cvp_exporter.telemetry.spans import SpanBuilder
from cvp_exporter.turns.fold import SessionFold
from cvp_exporter.turns.state import Finished, Turn

PARCEL_BYTES = 1 << 20  # of log files; a parcel is one task for a worker, and one step of the progress bar
MAX_WORKERS = 8
MAX_FAILURES = 5  # in a row, or
PATIENCE_S = 20  # this long without any span accepted


class Parcel(Struct, frozen=True):
    """Some sessions, or one large one of which this parcel sends every `parts`-th step."""

    sessions: list[tuple[SessionInfo, LogFile]]
    parent_logs: dict[str, str]
    part: int = 0
    parts: int = 1

    @property
    def size(self) -> float:
        return sum(log.size for _, log in self.sessions) / self.parts


class Tally(Struct):
    turns: int = 0
    running: int = 0
    accepted: int = 0
    dropped: int = 0
    gave_up: str | None = None
    problems: list[Problem] = []

    def add(self, other: "Tally") -> None:
        self.turns += other.turns
        self.running += other.running
        self.accepted += other.accepted
        self.dropped += other.dropped
        self.gave_up = self.gave_up or other.gave_up


class Backfill:
    def __init__(self, homes: Sequence[Path], locks: LockMode, capture: bool, report: Report) -> None:
        self.tally = Tally()
        self._locks, self._capture, self._report = locks, capture, report
        sessions = distinct_sessions(stored_logs(homes, report), report)
        self.size = sum(log.size for _, log in sessions)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._workers = min(cores, MAX_WORKERS, 1 + self.size // PARCEL_BYTES)
        self._parcels = sorted(self._pack(sessions), key=lambda parcel: -parcel.size)

    def _pack(self, sessions: list[tuple[SessionInfo, LogFile]]) -> Iterator[Parcel]:
        paths = {session.id: log.path for session, log in sessions}
        parcel, size = Parcel([], {}), 0
        for session, log in sessions:
            parent = {session.parent_id: paths[session.parent_id]} if session.parent_id in paths else {}
            if self._workers > 1 and log.size > self.size / self._workers:
                yield from (Parcel([(session, log)], parent, part, self._workers) for part in range(self._workers))
                continue
            parcel.sessions.append((session, log))
            parcel.parent_logs.update(parent)
            if (size := size + log.size) >= PARCEL_BYTES:
                yield parcel
                parcel, size = Parcel([], {}), 0
        if parcel.sessions:
            yield parcel

    def run(self) -> Iterator[float]:
        """Yields bytes of log as they are done. The first yield, of none, comes once the workers have been forked."""
        for parcel, tally in self._results():
            self.tally.add(tally)
            for problem in tally.problems:
                self._report(problem)
            yield parcel.size
            if tally.gave_up:
                return

    def _results(self) -> Iterator[tuple[Parcel, Tally]]:
        nothing = Parcel([], {}), Tally()
        if self._workers == 1:
            yield nothing
            yield from ((parcel, send(parcel, self._locks, self._capture)) for parcel in self._parcels)
            return
        pool = ProcessPoolExecutor(
            self._workers, multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        )
        try:
            futures = {pool.submit(send, parcel, self._locks, self._capture): parcel for parcel in self._parcels}
            yield nothing
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            pool.shutdown(cancel_futures=True)


def send(parcel: Parcel, locks: LockMode, capture: bool) -> Tally:
    tally, backend = Tally(), OtlpBackend()
    outbox, builder = Outbox(backend, capture), SpanBuilder(describe(), capture)
    parents, liveness = Parents(lambda session_id, _: parcel.parent_logs.get(session_id)), Liveness(locks)
    for session, log in parcel.sessions:
        ready: list[Finished] = []
        fold, reader = SessionFold(session, ready.append), LogReader(log.path, tally.problems.append, capture=capture)
        count, more = 0, True
        while more and not tally.gave_up:
            more = (events := reader.read()) is not None
            for event in events or ():
                fold.apply(event)
            if not more and fold.turn is not None and liveness.is_over(log, reader.last_ms, wall_clock()):
                fold.abandon(reader.last_ms)
            for what in ready:
                if (count := count + 1) % parcel.parts == parcel.part:
                    started_by = None
                    if isinstance(what, Turn):
                        tally.turns += 1
                        *_, started_by = None, *parents.search(session, fold.label, log.path)
                    outbox.add(builder.build(what, None, started_by))
            ready.clear()
            if outbox.size >= MAX_BATCH_BYTES * 0.9:
                tally.gave_up = _deliver(outbox)
        tally.running += fold.turn is not None and not parcel.part
    tally.gave_up = tally.gave_up or _deliver(outbox)
    tally.accepted, tally.dropped = outbox.accepted, outbox.dropped
    backend.close()
    return tally


def _deliver(outbox: Outbox) -> str | None:
    """None once the outbox is empty, or the cause for giving up."""
    failures, since_s, accepted = 0, time.monotonic(), outbox.accepted
    while not outbox.flush() and outbox.problem is not None:
        if outbox.accepted > accepted:
            failures, since_s, accepted = 0, time.monotonic(), outbox.accepted
        failures += 1
        hopeless = outbox.problem.verdict is Verdict.MISCONFIGURED
        if hopeless or failures >= MAX_FAILURES or time.monotonic() - since_s > PATIENCE_S:
            return outbox.problem.detail
        time.sleep(outbox.pause_s(failures))
    return None
