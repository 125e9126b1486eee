"""How a simulated session is written in an agent's own format, for the demo, the tests and the benchmarks."""

import json
import uuid
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Protocol

from msgspec import Struct

from cvp_exporter.events import ToolKind, Usage


class Write(Struct, frozen=True):
    """Bytes for one file, whose path is relative to the agent's home."""

    path: str
    data: bytes
    replaces: bool = False  # the file's content, as for a status file; otherwise they are appended

    def to(self, home: Path) -> None:
        (path := home / self.path).parent.mkdir(parents=True, exist_ok=True)
        if self.replaces:
            (draft := path.with_suffix(".tmp")).write_bytes(self.data)
            draft.replace(path)
        else:
            with path.open("ab") as file:
                file.write(self.data)


class Call(Struct, frozen=True):
    """A tool call, which a writer makes with its agent's own tool of that kind."""

    kind: ToolKind  # SHELL, READ, SEARCH, EDIT, PLAN or DELEGATE
    subject: str = ""  # the command, the file's path, the pattern, or the subagent's label
    body: str = ""  # the command's description, the new code, or the subagent's prompt
    plan: tuple[int, int] = (0, 0)  # items done, and in all


class Reply(Struct, frozen=True):
    first_chunk_ms: int
    thinking: str
    text: str
    usage: Usage
    call: Call | None = None


class Writer(Protocol):
    """One session. Each method gives what the agent would write at that instant, and touches no file.

    A turn is `prompt` or `wake`, steps, and `end`. A step is `request`, any `retry` and `request` again, `reply` and,
    if that made a call, `result` or `delegate`. `ask` and `allow` may come before the `result` of a shell command.
    """

    @property
    def id(self) -> str:
        """As `SessionInfo.id` will be."""

    @property
    def path(self) -> str:
        """Of the log, relative to the home."""

    def prompt(self, at_ms: int, text: str) -> list[Write]: ...

    def wake(self, at_ms: int, subagent_id: str) -> list[Write]:
        """Start a turn without a person, since a subagent has finished."""

    def request(self, at_ms: int) -> list[Write]: ...

    def retry(self, at_ms: int, delay_ms: int) -> list[Write]:
        """The request met a rate limit, and used no tokens."""

    def reply(self, at_ms: int, reply: Reply) -> list[Write]: ...

    def ask(self, at_ms: int) -> list[Write]:
        """For a person's approval of the open call."""

    def allow(self, at_ms: int) -> list[Write]: ...

    def result(self, at_ms: int, output: str, failed: bool = False) -> list[Write]: ...

    def delegate(self, at_ms: int) -> tuple[list[Write], "Writer"]:
        """End the open call by starting a subagent in the background. Its first turn begins with `prompt`."""

    def end(self, at_ms: int, aborted: bool = False) -> list[Write]:
        """A turn completes after a reply without a call. A person aborts it after a result."""


def new_uuid(random: Random) -> str:
    return str(uuid.UUID(int=random.getrandbits(128), version=4))


def json_lines(rows: Iterable[object]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows).encode()
