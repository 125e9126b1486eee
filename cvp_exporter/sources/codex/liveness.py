"""Codex holds a lock for each thread that it has loaded, in a folder beside its logs."""

import os
from pathlib import Path

from cvp_exporter.events import SessionInfo
from cvp_exporter.sources.codex.decoder import LEGACY
from cvp_exporter.sources.codex.files import LOG_FOLDERS, thread_of
from cvp_exporter.sources.locks import Locks
from cvp_exporter.sources.protocol import Holder, LogFile

LOCK_FOLDER = "thread-writer-locks"


class CodexLiveness:
    """A revert lets go of the lock for a moment, but only after it has ended the turn, and goes on in a new file."""

    def __init__(self, locks: Locks) -> None:
        self._locks = locks

    def has_holders(self, log: LogFile, version: str) -> bool:
        """A newer Codex also locks an older log that it resumes."""
        return not version.endswith(LEGACY) or os.path.exists(_lock_of(log, thread_of(log.name)))

    def sees_all(self, log: LogFile) -> bool:
        """Without its lock file, the log is a copy."""
        return self._locks.sees_all(log.folder) and os.path.exists(_lock_of(log, thread_of(log.name)))

    def holder(self, log: LogFile, session: SessionInfo) -> Holder | None:
        return Holder(token) if (token := self._locks.token(_lock_of(log, session.id))) else None

    def is_gone(self, token: str) -> bool:
        return self._locks.is_gone(token)


def _lock_of(log: LogFile, thread_id: str) -> str:
    """Empty for a log outside any home."""
    home = next((folder.parent for folder in Path(log.path).parents if folder.name in LOG_FOLDERS), None)
    return os.path.join(home, LOCK_FOLDER, f"{thread_id}.lock") if home else ""
