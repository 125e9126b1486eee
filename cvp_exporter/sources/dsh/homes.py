"""Where dsh keeps its logs."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from cvp_exporter.sources.problems import Problem, ProblemKind, Report

SESSION_DEPTH = 2  # sessions/<project>/<session>/
LOCK_NAME = "session.lock"
NEWEST_VERSION = 4
RACY_NS = 2_000_000_000  # file systems round modification times, FAT to two seconds

_UNSAFE = re.compile("[^A-Za-z0-9._-]")
_LOG_NAME = re.compile(r"session(?:\.v([1-9][0-9]*))?\.jsonl(?:\.zstd)?")


class LogFile(Struct, frozen=True, gc=False):
    path: str
    version: int  # by the file's name; -1 for a file that was named directly
    size: int
    mtime_ns: int
    lock_inode: int = 0
    folder_mtime_ns: int = 0  # known only for older formats, beside which a migrated log may appear

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)


def default_home() -> Path:
    return Path(os.environ.get("DSH_HOME") or Path.home() / ".dsh")


def folder_for(session_id: str) -> str:
    """The name that dsh gives a session's folder."""
    return _UNSAFE.sub(lambda found: "~" + found[0].encode("utf-16-be").hex("~", 2).upper(), session_id)


def root_of(home: Path) -> str:
    """The folder or file to look at, for a home, its sessions folder or one log."""
    sessions = os.path.join(home, "sessions")
    return os.path.realpath(sessions if os.path.isdir(sessions) else home)


def look(path: str, report: Report) -> tuple[LogFile | None, list[str]]:
    """The log at `path` or the highest generation in that folder, or else the folders inside it."""
    try:
        best, version, lock_inode, folders = None, -1, 0, []
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if match := _LOG_NAME.fullmatch(entry.name):
                        # Of one generation, dsh writes to the compressed file; a plain one was unpacked from it.
                        if (int(match[1] or 0), entry.path) > (version, best or ""):
                            best, version = entry.path, int(match[1] or 0)
                    elif entry.name == LOCK_NAME:
                        lock_inode = entry.inode()
                    elif entry.is_dir():
                        folders.append(entry.path)
        except NotADirectoryError:
            best = path
        if best is None:
            return None, folders
        stat = os.stat(best)
        folder_mtime_ns = 0
        if version < NEWEST_VERSION:
            folder_mtime_ns = os.stat(path).st_mtime_ns
            if abs(time.time_ns() - folder_mtime_ns) < RACY_NS:
                folder_mtime_ns = 0
        return LogFile(best, version, stat.st_size, stat.st_mtime_ns, lock_inode, folder_mtime_ns), []
    except FileNotFoundError:
        return None, []
    except OSError as error:
        report(Problem(path, ProblemKind.UNREADABLE, f"cannot be listed ({error.strerror})"))
        return None, []


def find_logs(homes: Iterable[Path], report: Report) -> list[LogFile]:
    """Every session's log, in the order of their paths."""

    def walk(path: str, depth: int) -> Iterator[LogFile]:
        log, folders = look(path, report)
        if log is not None:
            yield log
        for folder in folders if depth < SESSION_DEPTH else ():
            yield from walk(folder, depth + 1)

    logs = {log.path: log for home in homes for log in walk(root_of(home), 0)}
    return [logs[path] for path in sorted(logs)]
