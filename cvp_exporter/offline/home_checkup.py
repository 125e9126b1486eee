"""Check the agents' homes: whether their logs can be read, and whether a killed agent would be noticed."""

import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from msgspec import Struct

from cvp_exporter.events import Detail, SessionInfo
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.catalog import default_homes
from cvp_exporter.sources.endings import Endings, LockMode
from cvp_exporter.sources.problems import Problem, ProblemKind
from cvp_exporter.sources.protocol import Finding, Level, LogFile
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import events_of, find_logs, identify

FULL_READ_BYTES = 50 << 20  # of each agent's newest logs; of the rest, only the start is read
MAX_PROBLEMS = 10  # listed for one home
MAX_FORMATS = 3

_DAMAGE = "The rest of the log is still read. Restore it from a backup, or move it out of the home."
_FIXES = {
    ProblemKind.UNREADABLE: "Run as the user who runs the agent: its logs are private.",
    ProblemKind.BAD_HEADER: "Restore the log from a backup, or move it out of the home.",
    ProblemKind.NEWER_VERSION: "Upgrade cvp-exporter.",
}
_UNPROVEN = "a killed agent's turn shows as lost, and is closed when its session goes on, or after seven days"


def check_homes(selection: Selection, locks: LockMode) -> Iterator[Finding]:
    for home in selection.homes:
        if os.path.exists(home):
            yield from _check(Selection([home], selection.agents), [home], locks)
        else:
            yield Finding(Level.FAIL, "home", f"{home} does not exist", "Name an agent's home that does.")
    defaults = default_homes(selection)
    some_exist = any(os.path.isdir(home) for _, home in defaults)
    for agent, pairs in groupby(defaults, key=lambda pair: pair[0]):
        title, homes = SOURCES[agent].title, [home for _, home in pairs]
        if existing := [home for home in homes if os.path.isdir(home)]:
            yield from _check(Selection(agents=[agent]), existing, locks)
        elif some_exist and not selection.agents:
            yield Finding(Level.OK, "home", f"{title} has none yet; {homes[0]} is read once it appears")
        else:
            yield Finding(Level.FAIL, "home", f"{homes[0]} does not exist", f"Run {title} once, or name its home.")


def _check(selection: Selection, homes: Sequence[Path], locks: LockMode) -> Iterator[Finding]:
    problems: list[Problem] = []
    logs = sorted(find_logs(selection, problems.append), key=lambda log: -log.mtime_ns)
    where, found = ", ".join(map(str, homes)), False
    for agent in selection.agent_names:
        if sessions := _read([log for log in logs if log.agent == agent], problems):
            found = True
            yield Finding(Level.OK, "home", f"{where}: {_count(sessions)} of {SOURCES[agent].title}")
            yield _check_locks(agent, sessions, locks)
        for home in homes:
            yield from SOURCES[agent].check(home)
    if not found and not problems:
        yield Finding(Level.WARN, "home", f"{where} holds no session logs", "Run a turn, or name another home.")
    distinct = list({(problem.path, problem.kind): problem for problem in reversed(problems)}.values())
    distinct.sort(key=lambda problem: problem.kind is ProblemKind.NEWER_VERSION)
    for problem in distinct[:MAX_PROBLEMS]:
        level = Level.WARN if problem.kind is ProblemKind.NEWER_VERSION else Level.FAIL
        yield Finding(level, "log", str(problem), _FIXES.get(problem.kind, _DAMAGE))
    if len(distinct) > MAX_PROBLEMS:
        yield Finding(Level.WARN, "log", f"{len(distinct) - MAX_PROBLEMS} more problems", "Fix these, and check again.")


class _Session(Struct, frozen=True):
    log: LogFile
    info: SessionInfo
    version: str


def _read(logs: list[LogFile], problems: list[Problem]) -> list[_Session]:
    sessions, budget = [], FULL_READ_BYTES
    for log in logs:
        decoder = identify(log, problems.append)
        if decoder.session is not None and log.size <= budget:
            budget -= log.size
            deque(events_of(log, problems.append, Detail.FACTS), maxlen=0)
        if decoder.session is not None:
            sessions.append(_Session(log, decoder.session, decoder.version))
    return sessions


def _count(sessions: list[_Session]) -> str:
    versions = Counter(session.version or "unknown" for session in sessions)
    common = sorted(versions.most_common(MAX_FORMATS))
    formats = [f"{count} in format {version}" for version, count in common]
    if others := len(sessions) - sum(count for _, count in common):
        formats.append(f"{others} in others")
    return f"{len(sessions)} session{'s' * (len(sessions) != 1)} ({', '.join(formats)})"


def _check_locks(agent: str, sessions: list[_Session], mode: LockMode) -> Finding:
    """Only a lock or process that is seen alive shows that the logs are written here, and not copied in."""
    title, liveness = SOURCES[agent].title, Endings(mode).liveness(agent)
    if mode == "ignore":
        return Finding(Level.WARN, "locks", f"those of {title} are ignored: {_UNPROVEN}", "Leave out --locks ignore.")
    if not (sessions := [each for each in sessions if liveness.has_holders(each.log, each.version)]):
        return Finding(Level.WARN, "locks", f"these formats have none: {_UNPROVEN}", f"Upgrade {title}.")
    if held := sum(liveness.holder(each.log, each.info) is not None for each in sessions):
        return Finding(Level.OK, "locks", f"{title} holds {held}: a killed agent is noticed within seconds")
    if mode == "trust":
        fact = f"none of {title} is held, so --locks trust ends every open turn here"
        fix = "Check again while a session is open. If this stays, leave out --locks trust: it would end living turns."
    else:
        fact = f"none of {title} is seen held. If that stays so while a session is open, {_UNPROVEN}"
        fix = "Run on the agent's own machine, not on a copy of its home. In a container, share its PID namespace."
    return Finding(Level.WARN, "locks", fact, fix)
