"""Codex as a source of logs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

from cvp_exporter.events import Detail
from cvp_exporter.sources.codex import files
from cvp_exporter.sources.codex.decoder import AGENT, CodexDecoder
from cvp_exporter.sources.codex.liveness import CodexLiveness
from cvp_exporter.sources.codex.parsing import parse_header, parse_rows
from cvp_exporter.sources.codex.rows import time_of
from cvp_exporter.sources.frames import bytes_before
from cvp_exporter.sources.locks import Locks
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import Decoder, Finding, Liveness, LogFile, LogName, Tail
from cvp_exporter.sources.writing import Writer

TAIL_BYTES = 16_384  # a turn's last row repeats its final answer

_ENDINGS = ("task_complete", "turn_complete", "turn_aborted")


class Codex:
    name = AGENT
    title = "Codex"
    log_folders = files.LOG_FOLDERS
    shares_text_unasked = False

    def default_homes(self) -> list[Path]:
        return [Path(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))]

    def log_name(self, file_name: str) -> LogName | None:
        return files.log_name(file_name)

    def recognises(self, start: bytes) -> bool:
        line, whole, _ = start.lstrip().partition(b"\n")
        # The header holds Codex's instructions, so it can be longer than what we are shown.
        return parse_header(line) is not None or (not whole and b'"type":"session_meta","payload":{' in line[:200])

    def decoder(self, log: LogFile, report: Report, detail: Detail) -> Decoder:
        return CodexDecoder(log.path, report, detail)

    def tail(self, log: LogFile) -> Tail:
        file_ms = log.mtime_ns // 1_000_000
        with suppress(OSError):
            tail = bytes_before(log.path, log.size, TAIL_BYTES)
            for row in parse_rows(tail[tail.rfind(b"\n", 0, -1) + 1 :], lambda kind, cause: None):
                return Tail(time_of(row.timestamp, file_ms), row.payload.type in _ENDINGS)
        return Tail(file_ms, False)

    def is_log_of(self, log: LogFile, session_id: str) -> bool:
        return session_id in log.name and files.thread_of(log.name) == session_id

    def liveness(self, locks: Locks) -> Liveness:
        return CodexLiveness(locks)

    def check(self, home: Path) -> Iterator[Finding]:
        yield from ()

    def writer(self, random: Random, cwd: str, created_ms: int) -> Writer:
        from cvp_exporter.sources.codex.writer import CodexWriter

        return CodexWriter(random, cwd, created_ms)
