"""Which process runs a session, and whether it waits for a person, from the status files `sessions/<pid>.json`.

A kill leaves its file behind, so each is checked against the process. The other files in that folder hold keys.
"""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from cvp_exporter.events import SessionInfo
from cvp_exporter.sources.claude_code import processes, rows
from cvp_exporter.sources.claude_code.processes import ON_LINUX, Processes
from cvp_exporter.sources.protocol import Holder, LogFile
from cvp_exporter.turns.state import Wait

STATUS_FOLDER = "sessions"
ALWAYS_HAS_STATUS = (2, 1, 170)  # the earliest version that is known to keep its file right
MAX_STATUS_BYTES = 64 << 10
START_UP_S = 3600  # from a process's birth to its status file, with a dialog in between
AHEAD_MS = 5000  # how far the status file and the transcript can be apart
UNSEEN_WAIT_MS = 86_400_000  # how long to believe a process that cannot be seen from here

_STATUS_NAME = re.compile(r"[0-9]+\.json")


class Status(Struct, rename="camel", frozen=True, gc=False):
    pid: Annotated[int, Meta(gt=0, lt=1 << 31)]
    session_id: str
    started_at: rows.Instant = 0
    proc_start: str = ""
    pid_domain: str = ""
    status: str = ""
    waiting_for: str | None = None
    updated_at: rows.Instant = 0
    status_updated_at: rows.Instant = 0

    @property
    def wait(self) -> Wait | None:
        if self.status != "waiting" or self.waiting_for == "dialog open":  # a person is there, and the turn goes on
            return None
        return Wait.QUESTION if self.waiting_for == "input needed" else Wait.APPROVAL


_status = rows.tolerant(Status)


class StatusFiles:
    """Reads a file again only when it changes. One that is caught half written keeps its last content."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, tuple[tuple[int, int, int], Status]]] = {}

    def read(self, folder: str) -> list[Status]:
        before, now = self._folders.get(folder, {}), {}
        with suppress(OSError):
            for entry in os.scandir(folder):
                is_status = _STATUS_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False)
                if is_status and (found := _look_at(entry, before.get(entry.name))) is not None:
                    now[entry.name] = found
        self._folders[folder] = now
        return [status for _, status in now.values()]


def _look_at(
    entry: os.DirEntry[str], known: tuple[tuple[int, int, int], Status] | None
) -> tuple[tuple[int, int, int], Status] | None:
    with suppress(OSError):
        stat = entry.stat()
        stamp = stat.st_mtime_ns, stat.st_size, stat.st_ino
        if known is None or known[0] != stamp:
            with open(entry.path, "rb") as file:
                if (status := _status(file.read(MAX_STATUS_BYTES))) is not None:
                    return stamp, status
    return known


class ClaudeCodeLiveness:
    def __init__(self, namespace: str, files: StatusFiles, running: Processes, default_homes: Iterable[Path]) -> None:
        self._namespace, self._files, self._running, self._default_homes = namespace, files, running, default_homes
        self._vantage = f"{processes.machine_digest()}/{namespace}"
        self._folders: dict[str, str] = {}  # of status files, by the folder of a log
        self._statuses: dict[str, dict[str, list[Status]]] = {}  # by that folder and session
        self._births: dict[int, int | None] = {}

    def has_holders(self, log: LogFile, version: str) -> bool:
        if tuple(map(int, re.findall("[0-9]{1,9}", version))) >= ALWAYS_HAS_STATUS:
            return True
        return _owner(log) in self._by_session(log)

    def sees_all(self, log: LogFile) -> bool:
        named = self._by_session(log).get(_owner(log), ())
        return os.path.isdir(self._status_folder(log)) and not any(map(self._is_foreign, named))

    def holder(self, log: LogFile, session: SessionInfo) -> Holder | None:
        by_session, now_ms, written_ms = self._by_session(log), time.time_ns() // 1_000_000, log.mtime_ns // 1_000_000
        named = by_session.get(session.parent_id or session.id) or by_session.get(_owner(log), [])
        for status in sorted(named, key=lambda status: -status.started_at):
            wait, since_ms = status.wait, status.status_updated_at or status.updated_at or written_ms
            if session.subagent and written_ms < since_ms - AHEAD_MS:  # it is not the one that has just asked
                wait = None
            if self._is_foreign(status):
                if wait is not None and now_ms - since_ms < UNSEEN_WAIT_MS:
                    return Holder("", wait, since_ms)
            elif (birth := self._birth_of(status)) is not None and not _has_let_go(status, written_ms, now_ms):
                return Holder(f"{self._vantage} {status.pid} {birth}", wait, since_ms if wait else 0)
        return None

    def is_gone(self, token: str) -> bool:
        with suppress(PermissionError, ValueError):
            vantage, pid, birth = token.rsplit(" ", 2)
            if vantage == self._vantage:
                # Outside Linux a step of the clock can move a birth, so a number that is in use proves nothing.
                return (now := self._birth(int(pid))) is None or (ON_LINUX and now != int(birth))
        return False

    def _birth(self, pid: int) -> int | None:
        if pid not in self._births:
            self._births[pid] = self._running.birth(pid)
        return self._births[pid]

    def _birth_of(self, status: Status) -> int | None:
        """If the process that has the file's number is the one that wrote it."""
        with suppress(PermissionError):
            if (birth := self._birth(status.pid)) is None:
                return None
            if ON_LINUX and status.proc_start.isdecimal():
                return birth if str(birth) == status.proc_start else None
            return birth if -2 <= status.started_at / 1000 - processes.unix_seconds(birth) <= START_UP_S else None
        return None

    def _is_foreign(self, status: Status) -> bool:
        """Its number belongs to another machine or container."""
        system, _, rest = status.pid_domain.partition(":")
        if not ON_LINUX or system != "linux":
            return bool(system) and (system == "linux") != ON_LINUX
        machine, _, namespace = rest.partition(":")
        return namespace != self._namespace or bool(machine and processes.machine_id() not in ("", machine))

    def _by_session(self, log: LogFile) -> dict[str, list[Status]]:
        if (folder := self._status_folder(log)) not in self._statuses:
            by_session = self._statuses[folder] = {}
            for status in self._files.read(folder) if folder else ():
                by_session.setdefault(status.session_id, []).append(status)
        return self._statuses[folder]

    def _status_folder(self, log: LogFile) -> str:
        if log.folder not in self._folders:
            home, found, _ = log.path.rpartition(f"{os.sep}projects{os.sep}")
            if not os.path.isdir(os.path.join(home, STATUS_FOLDER)) or not found:  # `projects` may be a link
                linked = (
                    each for each in self._default_homes if Path(log.path).is_relative_to((each / "projects").resolve())
                )
                home = os.fspath(next(linked, home))
            self._folders[log.folder] = home and os.path.join(home, STATUS_FOLDER)
        return self._folders[log.folder]


def _owner(log: LogFile) -> str:
    """By its path, the session that a log is of, or that its subagent of any depth works for."""
    folder, found, _ = log.path.rpartition(f"{os.sep}subagents{os.sep}")
    return os.path.basename(folder) if found else log.name


def _has_let_go(status: Status, written_ms: int, now_ms: int) -> bool:
    """The process has been idle since the last row, as after a prompt that was withdrawn, or a bare resume."""
    return status.status in ("idle", "shell") and written_ms - AHEAD_MS < status.status_updated_at < now_ms - AHEAD_MS
