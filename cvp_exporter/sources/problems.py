"""What can be wrong with a log, and the limits that input must stay under."""

import logging
import re
from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

MAX_LINE_BYTES = 64 << 20  # real lines reach a few MB, when they hold an image
MAX_FRAME_BYTES = 1 << 30  # decompressed; a whole log recompressed as one frame still fits
MAX_REMEMBERED = 20_000

_SPELLED_PATH = re.compile(r"^(?:-|[A-Za-z]--).*(?=-[^-]+-*$)")  # as in -home-ann-shop, or C--Users-ann-shop

log = logging.getLogger(__name__)


class ProblemKind(StrEnum):
    UNREADABLE = "unreadable"
    BAD_HEADER = "bad_header"
    BAD_LINE = "bad_line"
    CORRUPT_FRAME = "corrupt_frame"
    NEWER_VERSION = "newer_version"
    LINE_TOO_LONG = "line_too_long"
    FRAME_TOO_LARGE = "frame_too_large"
    TOO_DEEP = "too_deep"
    TOO_MANY_TURNS = "too_many_live_turns"
    INTERNAL = "internal"  # a fault of ours, which costs that session alone


class Problem(Struct, frozen=True):
    path: str
    kind: ProblemKind
    cause: str  # never quotes the log

    def __str__(self) -> str:
        """Name the file by its own folder, and of one that spells out the workspace's path keep only the last word."""
        name = "/".join(_SPELLED_PATH.sub("…", part) for part in self.path.replace("\\", "/").split("/")[-2:])
        return f"{name!r}: {self.cause}"


Report = Callable[[Problem], None]


class ProblemLog:
    """Tells about each problem once, however often the log is read."""

    def __init__(self, count: Callable[[ProblemKind], None] = lambda _: None) -> None:
        self.seen: dict[tuple[str, ProblemKind], Problem] = {}
        self._count = count

    def __call__(self, problem: Problem) -> None:
        if (problem.path, problem.kind) in self.seen:
            return
        if len(self.seen) >= MAX_REMEMBERED:
            del self.seen[next(iter(self.seen))]
        self.seen[problem.path, problem.kind] = problem
        self._count(problem.kind)
        log.warning("%s", problem)
