"""Where dsh keeps its logs: `sessions/<project>/<session>/session[.vN].jsonl[.zstd]`."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from random import Random

from cvp_exporter.events import Detail
from cvp_exporter.sources.dsh.decoder import DshDecoder, parse_header
from cvp_exporter.sources.dsh.liveness import DshLiveness
from cvp_exporter.sources.dsh.tail import read_tail
from cvp_exporter.sources.dsh.vocabulary import AGENT, NEWEST_VERSION
from cvp_exporter.sources.locks import Locks
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import Decoder, Finding, Level, Liveness, LogFile, LogName, Tail
from cvp_exporter.sources.writing import Writer

SQLITE_STORE = Path("sessions", ".segments", "sessions.sqlite")

_UNSAFE = re.compile("[^A-Za-z0-9._-]")
_LOG_NAME = re.compile(r"session(?:\.v([1-9][0-9]{0,5}))?\.jsonl(\.zstd)?")


class Dsh:
    name = AGENT
    title = "dsh"
    log_folders = ("sessions",)
    shares_text_unasked = True

    def default_homes(self) -> list[Path]:
        return [Path(os.path.expanduser(os.environ.get("DSH_HOME", "").strip() or "~/.dsh"))]

    def log_name(self, file_name: str) -> LogName | None:
        if (match := _LOG_NAME.fullmatch(file_name)) is None:
            return None
        version = int(match[1] or 0)
        # Of one generation, dsh writes to the compressed file; a plain one was unpacked from it.
        return LogName("", 2 * version + bool(match[2]), superseded_in_place=version < NEWEST_VERSION)

    def recognises(self, start: bytes) -> bool:
        return parse_header(start.lstrip().partition(b"\n")[0]) is not None

    def decoder(self, log: LogFile, report: Report, detail: Detail) -> Decoder:
        return DshDecoder(log.path, report, detail)

    def tail(self, log: LogFile) -> Tail:
        return read_tail(log)

    def is_log_of(self, log: LogFile, session_id: str) -> bool:
        return log.name == folder_for(session_id)

    def liveness(self, locks: Locks) -> Liveness:
        return DshLiveness(locks)

    def writer(self, random: Random, cwd: str, created_ms: int) -> Writer:
        from cvp_exporter.sources.dsh.writer import DshWriter

        return DshWriter(random, cwd, created_ms)

    def check(self, home: Path) -> Iterator[Finding]:
        if os.path.exists(home / SQLITE_STORE) or os.path.exists(home.parent / SQLITE_STORE):
            fact = f"dsh's SQLite store ({SQLITE_STORE.as_posix()}) is not read, so its sessions are not seen"
            yield Finding(Level.WARN, "home", fact, "Take `storage: sqlite` out of dsh's session persistence settings.")


@lru_cache(64)
def folder_for(session_id: str) -> str:
    """The name that dsh gives a session's folder."""
    return _UNSAFE.sub(
        lambda found: "~" + found[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper(), session_id
    )
