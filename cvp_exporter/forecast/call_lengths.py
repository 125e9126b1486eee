"""How long a user's like tool calls have taken, which tells a hung test from a long build. It holds no text."""

import re
from functools import lru_cache
from statistics import median
from zlib import crc32

from msgspec import Struct, msgpack

from cvp_exporter.events import OUTCOME_UNKNOWN, ToolKind, ToolStarted
from cvp_exporter.turns.state import Step

MIN_CALLS = 5  # before one can be overdue
MIN_OVERDUE_MS = 60_000
OVERDUE_FACTOR = 3  # times the longest like call
KEPT_CALLS = 20
KEPT_KINDS = 4000
COMMAND_WORDS = 3

_UNTIMED = {ToolKind.ASK, ToolKind.DELEGATE, ToolKind.POLL}  # these last as long as someone else does
_BY_SUBJECT = {ToolKind.SHELL, ToolKind.CODE}
_PREAMBLE = re.compile(r"""\s*(?:cd\s+(?:"[^"]*"|'[^']*'|\S+)\s*(?:&&|;|\n)\s*|\w+=\S*\s+)*""")


class Usual(Struct, frozen=True, gc=False):
    median_ms: float
    limit_ms: float  # up to here a call is like the others
    calls: int

    def is_overdue(self, running_ms: float) -> bool:
        return self.calls >= MIN_CALLS and running_ms > self.limit_ms


class CallLengths:
    def __init__(self, state: bytes | None = None) -> None:
        self._lengths = msgpack.decode(state, type=dict[int, list[int]]) if state else {}

    def state(self) -> bytes:
        return msgpack.encode(self._lengths)

    def add(self, step: Step) -> None:
        for call in step.calls.values():
            if call.error_type != OUTCOME_UNKNOWN and (likeness := _likeness(call.started)) is not None:
                earlier = self._lengths.pop(likeness, [])
                self._lengths[likeness] = [*earlier[1 - KEPT_CALLS :], call.work_end_ms - call.work_start_ms]
                if len(self._lengths) > KEPT_KINDS:
                    del self._lengths[next(iter(self._lengths))]

    def usual(self, call: ToolStarted) -> Usual | None:
        if (likeness := _likeness(call)) is None or not (lengths := self._lengths.get(likeness)):
            return None
        return Usual(median(lengths), max(MIN_OVERDUE_MS, OVERDUE_FACTOR * max(lengths)), len(lengths))


def _likeness(call: ToolStarted) -> int | None:
    """Like calls are those of one tool or, for a shell, those whose commands begin with the same words."""
    if call.kind in _UNTIMED or (call.kind in _BY_SUBJECT and not call.subject):
        return None
    return _digest("", call.subject) if call.kind in _BY_SUBJECT else _digest(call.name, "")


@lru_cache(256)
def _digest(tool: str, command: str) -> int:
    words = _PREAMBLE.sub("", command, count=1).split(maxsplit=COMMAND_WORDS)[:COMMAND_WORDS]
    return crc32(" ".join([tool, *words]).encode(errors="replace"))
