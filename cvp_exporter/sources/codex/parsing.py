"""From lines to rows, and from their raw parts to text."""

import io
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Raw, json

from cvp_exporter.sources.codex.rows import Block, Header, Row
from cvp_exporter.sources.lenient import BAD_JSON, lenient, mend_surrogates, salvage
from cvp_exporter.sources.problems import ProblemKind

_decoder = json.Decoder(Row)
_content: Callable[[Raw], str | list[Block] | None] = lenient(str | list[Block] | None, None)  # type: ignore[arg-type]


def parse_header(line: bytes) -> Header | None:
    with suppress(*BAD_JSON):
        header: Header = salvage(mend_surrogates(line), Header)
        if header.type == "session_meta" and header.payload is not None and header.payload.id:
            return header
    return None


def parse_rows(lines: bytes, problem: Callable[[ProblemKind, str], None]) -> list[Row]:
    rows: list[Row] = []
    stream = io.BytesIO(lines)
    while True:
        try:
            rows.extend(map(_decoder.decode, stream))  # what it has taken stays when it fails
            return rows
        except BAD_JSON:
            end = stream.tell()
        try:
            if line := lines[lines.rfind(b"\n", 0, end - 1) + 1 : end].strip():
                rows += _look_closer(line)
        except RecursionError:
            problem(ProblemKind.TOO_DEEP, "a row is nested past the limit of about 900 levels")
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            problem(ProblemKind.BAD_LINE, f"a row cannot be decoded ({error})")


def _look_closer(line: bytes) -> list[Row]:
    """A kill between a row and its newline leaves two rows on one line."""
    with suppress(*BAD_JSON):
        return _decoder.decode_lines(line)
    return [salvage(mend_surrogates(line), Row)]


def text_of(raw: Raw) -> str:
    return joined(_content(raw))


def joined(content: str | list[Block] | None) -> str:
    return content if isinstance(content, str) else "".join([block.text for block in content or ()])
