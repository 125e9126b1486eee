"""What the exporter needs to know about an agent. Each agent's package provides one `Source`."""

import os
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from random import Random
from typing import Protocol

from msgspec import Struct

from cvp_exporter.events import Detail, Event, SessionInfo
from cvp_exporter.sources.locks import Locks
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.writing import Writer
from cvp_exporter.turns.state import Wait


class LogName(Struct, frozen=True, gc=False):
    """Of the files in one folder that share a `stem`, only the one of highest `rank` is read."""

    stem: str  # empty where a folder holds one session, and so names it
    rank: int = 0
    superseded_in_place: bool = False  # a file of higher rank may appear beside it while it stays unchanged


class LogFile(Struct, frozen=True, gc=False):
    """A log as it was when it was last looked at."""

    agent: str
    place: str  # its folder joined with its stem, or its own path if its name says nothing
    path: str
    size: int
    mtime_ns: int
    rank: int = -1  # -1 if it was recognised by its content

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @property
    def name(self) -> str:
        """It stays the same when a log is moved, archived, compressed or migrated."""
        return os.path.basename(self.place)


class Tail(Struct, frozen=True, gc=False):
    last_ms: int  # the last stamp or, where none can be read, the file's time
    between_turns: bool  # False also where the last rows do not tell


class Holder(Struct, frozen=True, gc=False):
    """The living lock or process behind a session."""

    token: str  # names it to `Source.is_gone`, also after a restart. It is stored, so it holds no path
    wait: Wait | None = None  # it says that it waits for a person, which the log does not show
    wait_since_ms: int = 0


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"


class Finding(Struct, frozen=True):
    level: Level
    topic: str
    fact: str
    fix: str = ""


class Decoder(Protocol):
    """Turns one file's lines into its session's own events, the same however the lines are split into calls."""

    @property
    def session(self) -> SessionInfo | None:
        """Known before the first event is given, and then fixed."""

    @property
    def version(self) -> str:
        """Of the format or the program, for `doctor`."""

    @property
    def last_ms(self) -> int:
        """Where an open turn would end if nothing followed; 0 for at its last event."""

    @property
    def refused(self) -> bool:
        """The file is none of this agent's logs, which has been reported."""

    def decode(self, lines: bytes) -> list[Event]:
        """Whole lines, without a byte order mark. A bad line is reported, and costs only itself."""

    def memory(self) -> bytes | None:
        """A few bytes, free of text, for `recall`; None if the log cannot be taken up here. Called for each block."""

    def recall(self, memory: bytes) -> None:
        """Called once `session` is known. The lines that follow are those that followed when `memory` was taken.

        From the next turn's start on, the events must be those of a reading from the top. Earlier ones are ignored.
        """


class Liveness(Protocol):
    """One look at the locks and processes. It may cache what it sees, since a new one is made for each look."""

    def has_holders(self, log: LogFile, version: str) -> bool:
        """Whether a living writer of this format always has a lock or a process entry."""

    def sees_all(self, log: LogFile) -> bool:
        """Whether a holder would be visible from here, if the log were written on this machine."""

    def holder(self, log: LogFile, session: SessionInfo) -> Holder | None: ...

    def is_gone(self, token: str) -> bool:
        """True only with proof: from where that holder was seen, it would still be visible, and it is not."""


class Source(Protocol):
    @property
    def name(self) -> str:
        """As in `--agents`, labels and span names."""

    @property
    def title(self) -> str:
        """As its makers write it."""

    @property
    def log_folders(self) -> Sequence[str]:
        """The folders of a home that hold logs."""

    @property
    def shares_text_unasked(self) -> bool:
        """Whether content capture and the LLM estimate reach this agent even if the user did not name it."""

    def default_homes(self) -> list[Path]: ...

    def log_name(self, file_name: str) -> LogName | None:
        """None unless the name is one that only this agent gives."""

    def recognises(self, start: bytes) -> bool:
        """By a file's first lines, the last of which may be cut."""

    def decoder(self, log: LogFile, report: Report, detail: Detail) -> Decoder: ...

    def tail(self, log: LogFile) -> Tail:
        """A quick look at the rows before `log.size`. Never wrong about `between_turns` being true."""

    def is_log_of(self, log: LogFile, session_id: str) -> bool:
        """By its name alone. This finds a subagent's parent, and a session that the API asks for."""

    def liveness(self, locks: Locks) -> Liveness: ...

    def writer(self, random: Random, cwd: str, created_ms: int) -> Writer:
        """A simulated session in this agent's format, for the demo."""

    def check(self, home: Path) -> Iterable[Finding]:
        """What `doctor` should say about this agent's home in particular."""
