"""From lines to rows, and from their raw parts to text."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Raw, json

from cvp_exporter.sources.codex.rows import Block, Header, Row
from cvp_exporter.sources.lenient import BAD_JSON, lenient, mend_surrogates, salvage
from cvp_exporter.sources.parsing import parse_each, trouble_with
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
    def look_closer(line: bytes, _: list[Row]) -> list[Row]:
        try:
            return [salvage(line, Row)]
        except BAD_JSON as error:
            problem(*trouble_with("a row", error))
            return []

    return parse_each(lines, _decoder, look_closer)


def text_of(raw: Raw) -> str:
    return joined(_content(raw))


def joined(content: str | list[Block] | None) -> str:
    return content if isinstance(content, str) else "".join([block.text for block in content or ()])
