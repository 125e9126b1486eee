"""dsh holds a lock beside a session's log for as long as the session is open."""

import os

from cvp_exporter.events import SessionInfo
from cvp_exporter.sources.locks import Locks
from cvp_exporter.sources.protocol import Holder, LogFile

LOCK_NAME = "session.lock"
LOCKLESS_VERSIONS = ("", "v0", "v1", "v2")


class DshLiveness:
    def __init__(self, locks: Locks) -> None:
        self._locks = locks

    def has_holders(self, log: LogFile, version: str) -> bool:
        return version not in LOCKLESS_VERSIONS

    def sees_all(self, log: LogFile) -> bool:
        """Without its lock file, the log is a copy, or was written on Windows."""
        return self._locks.sees_all(log.folder) and os.path.exists(_lock_of(log))

    def holder(self, log: LogFile, session: SessionInfo) -> Holder | None:
        return Holder(token) if (token := self._locks.token(_lock_of(log))) else None

    def is_gone(self, token: str) -> bool:
        return self._locks.is_gone(token)


def _lock_of(log: LogFile) -> str:
    return os.path.join(log.folder, LOCK_NAME)
