"""Read stored logs for the commands that run once and exit."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cvp_exporter.errors import UserError
from cvp_exporter.events import Activity, Event, SessionInfo
from cvp_exporter.sources.dsh.homes import LogFile, find_logs
from cvp_exporter.sources.dsh.reader import LogReader
from cvp_exporter.sources.problems import Problem, ProblemKind, Report


def stored_logs(homes: Sequence[Path], report: Report) -> list[LogFile]:
    """Every log in the homes. A home without any is more likely a typing error than a fact."""
    logs: dict[str, LogFile] = {}
    for home in homes:
        if not home.exists():
            raise UserError(f"{home} does not exist. Give a dsh home, its sessions folder or one log file.")
        if not (found := find_logs([home], report)):
            raise UserError(f"{home} holds no dsh session logs (sessions/<project>/<session>/session*.jsonl[.zstd]).")
        logs.update((log.path, log) for log in found)
    return list(logs.values())


def identify(path: str, report: Report) -> LogReader:
    """A reader that has read as far as the header, if there is one."""
    reader = LogReader(path, report, header_only=True)
    while reader.session is None and reader.read() is not None:
        pass
    if reader.session is None and not reader.failed:
        report(Problem(path, ProblemKind.BAD_HEADER, "there is no whole header line: the file is empty, cut or no log"))
    return reader


def distinct_sessions(logs: Iterable[LogFile], report: Report) -> list[tuple[SessionInfo, LogFile]]:
    """One log for each session, oldest session first. Among copies, the one that reaches furthest wins."""
    copies: dict[str, list[tuple[int, SessionInfo, LogFile]]] = {}
    for log in logs:
        reader = identify(log.path, report)
        if reader.session is not None:
            copies.setdefault(reader.session.key, []).append((reader.version, reader.session, log))

    def reach(copy: tuple[int, SessionInfo, LogFile]) -> tuple[int, int]:
        return copy[0], sum(1 for _ in LogReader(copy[2].path, report))

    if not copies:
        raise UserError("None of the files is a dsh session log that can be read.")
    chosen = [(found[0] if len(found) == 1 else max(found, key=reach))[1:] for found in copies.values()]
    return sorted(chosen, key=lambda pair: (pair[0].created_ms, pair[0].id))


def merged(
    sessions: Iterable[tuple[SessionInfo, LogFile]], report: Report
) -> Iterator[tuple[SessionInfo, Event | None]]:
    """The sessions' events in order of time. None follows a session's last event.

    A log is opened only when time reaches its creation, so memory follows the sessions that overlap, not all of them.
    """
    heap: list[tuple[int, int, SessionInfo, Event | None, Iterator[Event | None]]] = [
        (session.created_ms, order, session, None, _events(log, report))
        for order, (session, log) in enumerate(sessions)
    ]
    heapq.heapify(heap)
    while heap:
        _, order, session, event, events = heapq.heappop(heap)
        horizon = heap[0][:2] if heap else (1 << 62, 0)
        if event is not None:
            yield session, event
        for event in events:
            if event is not None and (event.time_ms, order) > horizon:
                heapq.heappush(heap, (event.time_ms, order, session, event, events))
                break
            yield session, event


def _events(log: LogFile, report: Report) -> Iterator[Event | None]:
    reader = LogReader(log.path, report)
    yield from reader
    yield Activity(reader.last_ms)
    yield None
