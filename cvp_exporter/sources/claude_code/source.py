"""Where Claude Code keeps its transcripts: `projects/<project>/<session>.jsonl`, and `<session>/subagents/` below."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random

from cvp_exporter.events import Detail
from cvp_exporter.sources.claude_code import rows
from cvp_exporter.sources.claude_code.decoder import ClaudeCodeDecoder
from cvp_exporter.sources.claude_code.liveness import STATUS_FOLDER, ClaudeCodeLiveness, StatusFiles
from cvp_exporter.sources.claude_code.processes import Processes
from cvp_exporter.sources.claude_code.tail import read_tail
from cvp_exporter.sources.claude_code.vocabulary import AGENT
from cvp_exporter.sources.locks import Locks
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import Decoder, Finding, Level, Liveness, LogFile, LogName, Tail
from cvp_exporter.sources.writing import Writer

_LOG_NAME = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|agent-[\w@-]{1,128})\.jsonl")
_OWN_TYPES = {"queue-operation", "file-history-snapshot", "permission-mode", "last-prompt", "api-request"}
_identity = rows.tolerant(rows.Identity)


class ClaudeCode:
    name = AGENT
    title = "Claude Code"
    log_folders = ("projects",)
    shares_text_unasked = False

    def __init__(self) -> None:
        self._status_files, self._processes = StatusFiles(), Processes()

    def default_homes(self) -> list[Path]:
        named = os.environ.get("CLAUDE_CONFIG_DIR")
        return [Path(os.path.expanduser(home)) for home in ([named] if named else ["~/.claude", "~/.config/claude"])]

    def log_name(self, file_name: str) -> LogName | None:
        return LogName(match[1]) if (match := _LOG_NAME.fullmatch(file_name)) else None

    def recognises(self, start: bytes) -> bool:
        found = filter(None, map(_identity, start.split(b"\n", 50)[:50]))
        return any(row.type in _OWN_TYPES or (row.type and row.uuid and row.session_id) for row in found)

    def decoder(self, log: LogFile, report: Report, detail: Detail) -> Decoder:
        return ClaudeCodeDecoder(log.path, report, detail)

    def tail(self, log: LogFile) -> Tail:
        return read_tail(log)

    def is_log_of(self, log: LogFile, session_id: str) -> bool:
        return log.name.removeprefix("agent-") == session_id

    def liveness(self, locks: Locks) -> Liveness:
        return ClaudeCodeLiveness(locks.vantage, self._status_files, self._processes, self.default_homes())

    def writer(self, random: Random, cwd: str, created_ms: int) -> Writer:
        from cvp_exporter.sources.claude_code.writer import ClaudeCodeWriter

        return ClaudeCodeWriter(random, cwd)

    def check(self, home: Path) -> Iterator[Finding]:
        if os.path.isdir(home / "projects") and not os.path.isdir(home / STATUS_FOLDER):
            fact = f"Claude Code's folder {STATUS_FOLDER!r} is missing, so waits for approval and kills are not seen"
            yield Finding(Level.WARN, "home", fact, "Update Claude Code, or mount that folder beside 'projects'.")
