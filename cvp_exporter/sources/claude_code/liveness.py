"""Which process runs a session, and whether it waits for a person, from `sessions/<pid>.json`."""

from cvp_exporter.events import SessionInfo
from cvp_exporter.sources.protocol import Holder, LogFile


class ClaudeCodeLiveness:
    def has_holders(self, log: LogFile, version: str) -> bool:
        return True

    def sees_all(self, log: LogFile) -> bool:
        return False

    def holder(self, log: LogFile, session: SessionInfo) -> Holder | None:
        return None

    def is_gone(self, token: str) -> bool:
        return False
