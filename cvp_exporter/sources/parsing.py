"""From a block of lines to rows, so that a bad line costs only itself."""

import io
import re
from collections.abc import Callable
from typing import TypeVar

from msgspec import json

from cvp_exporter.sources.lenient import BAD_JSON, mend_surrogates
from cvp_exporter.sources.problems import ProblemKind

_BLANK = re.compile(rb"\s*")

R = TypeVar("R")


def parse_each(lines: bytes, decoder: json.Decoder[R], look_closer: Callable[[bytes, list[R]], list[R]]) -> list[R]:
    """`look_closer` gets each line that does not fit the decoder, with the rows before it."""
    rows: list[R] = []
    stream = io.BytesIO(lines)
    while True:
        try:
            rows.extend(map(decoder.decode, stream))  # what it has taken stays when it fails
            return rows
        except BAD_JSON:
            end = stream.tell()
        line = mend_surrogates(lines[lines.rfind(b"\n", 0, end - 1) + 1 : end])
        try:
            rows += decoder.decode_lines(line)  # a kill between a row and its newline leaves two rows on one line
        except BAD_JSON:
            rows += look_closer(line, rows)
        stream.seek(blank.end() if (blank := _BLANK.match(lines, end)) else end)


def trouble_with(row: str, error: Exception) -> tuple[ProblemKind, str]:
    """For one of BAD_JSON."""
    if isinstance(error, RecursionError):
        return ProblemKind.TOO_DEEP, f"{row} is nested past the limit of about 900 levels"
    cause = "is not UTF-8" if isinstance(error, UnicodeDecodeError) else f"cannot be decoded ({error})"
    return ProblemKind.BAD_LINE, f"{row} {cause}"
