"""Read stored logs for the commands that run once and exit."""

import heapq
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from cvp_exporter.errors import UserError
from cvp_exporter.events import Activity, Detail, Event, SessionInfo
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.catalog import default_homes, tree_of
from cvp_exporter.sources.faults import fault
from cvp_exporter.sources.frames import FileRewrittenError
from cvp_exporter.sources.lines import LineReader
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import Decoder, LogFile
from cvp_exporter.sources.reader import LogReader
from cvp_exporter.sources.selection import Selection

HEADER_WINDOW_BYTES = 4096


def find_logs(selection: Selection, report: Report) -> list[LogFile]:
    """Every session's log, in the order of their paths."""
    tree = tree_of(selection, report)
    tree.follow_links()
    return sorted(tree.logs.values(), key=lambda log: log.path)


def stored_logs(selection: Selection, report: Report) -> list[LogFile]:
    """Like `find_logs`, but a named home without any log is more likely a typing error than a fact."""
    agents = " or ".join(SOURCES[agent].title for agent in selection.agent_names)
    if not selection.homes:
        if found := find_logs(selection, report):
            return found
        homes = ", ".join(str(home) for _, home in default_homes(selection))
        raise UserError(f"There are no session logs of {agents} in {homes}. Name a home, or one log file.")
    logs: dict[str, LogFile] = {}
    for home in selection.homes:
        if not os.path.exists(home):
            raise UserError(f"{home} does not exist. Give an agent's home, a folder inside it or one log file.")
        found = find_logs(Selection([home], selection.agents), report)
        if not home.is_dir() and not (found and identify(found[0], report).session):
            raise UserError(f"{home} is no session log of {agents}: JSON lines in UTF-8, plain or in zstd.")
        if not found:
            raise UserError(f"{home} holds no session logs of {agents}.")
        logs.update((log.path, log) for log in found)
    return list(logs.values())


def identify(log: LogFile, report: Report) -> Decoder:
    """A decoder that has read until it knows the session, if the file names one."""
    decoder = SOURCES[log.agent].decoder(log, report, Detail.FACTS)
    has_lines = False
    try:
        with suppress(FileRewrittenError):
            for lines in LineReader(log.path, report, HEADER_WINDOW_BYTES):
                decoder.decode(lines)
                has_lines |= bool(lines)
                if decoder.session is not None or decoder.refused:
                    break
            if not has_lines:
                report(Problem(log.path, ProblemKind.BAD_HEADER, "there is no whole line: it is empty, cut or no log"))
    except OSError as error:
        report(Problem(log.path, ProblemKind.UNREADABLE, f"cannot be read ({error.strerror})"))
    except Exception as error:
        report(fault(log.path, error))
    return decoder


def distinct_sessions(logs: Iterable[LogFile], report: Report) -> list[tuple[SessionInfo, LogFile]]:
    """One log for each session, oldest session first. Among copies, the one that reaches furthest wins."""
    copies: dict[tuple[str, str], list[tuple[SessionInfo, LogFile]]] = {}
    for log in logs:
        if (session := identify(log, report).session) is not None:
            copies.setdefault((session.agent, session.key), []).append((session, log))

    def reach(copy: tuple[SessionInfo, LogFile]) -> tuple[int, int]:
        return sum(type(event) is not Activity for event in events_of(copy[1], report, Detail.FACTS)), copy[1].rank

    if not copies:
        raise UserError("None of the files is a session log that can be read.")
    chosen = [found[0] if len(found) == 1 else max(found, key=reach) for found in copies.values()]
    return sorted(chosen, key=lambda pair: (pair[0].created_ms, pair[0].id))


def merged(
    sessions: Iterable[tuple[SessionInfo, LogFile]], report: Report
) -> Iterator[tuple[SessionInfo, Event | None]]:
    """The sessions' events in order of time. None follows a session's last event.

    A log is opened only when time reaches its creation, so memory follows the sessions that overlap, not all of them.
    """
    heap: list[tuple[int, int, SessionInfo, Event | None, Iterator[Event | None]]] = [
        (session.created_ms, order, session, None, events_of(log, report))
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


def events_of(log: LogFile, report: Report, detail: Detail = Detail.WORDS) -> Iterator[Event | None]:
    """None follows the last, also where a fault of ours cuts the log short."""
    try:
        reader = LogReader(log, report, detail)
        yield from reader
        if reader.decoder.last_ms:
            yield Activity(reader.decoder.last_ms)
    except Exception as error:
        report(fault(log.path, error))
    yield None
