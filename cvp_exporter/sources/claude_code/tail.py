"""A look at a transcript's last rows, so that start-up need not read every recent one to find the running turns."""

import codecs
import os
from collections.abc import Iterator
from contextlib import suppress

from cvp_exporter.sources.claude_code import rows
from cvp_exporter.sources.claude_code import vocabulary as words
from cvp_exporter.sources.claude_code.vocabulary import Said
from cvp_exporter.sources.frames import bytes_before
from cvp_exporter.sources.protocol import LogFile, Tail

WINDOWS_BYTES = (4096, 65_536, 1 << 20)

_row = rows.tolerant(rows.Row)


def last_lines(path: str, size: int) -> Iterator[bytes]:
    """Those before `size`, last first, as far back as the largest window reaches."""
    for window_bytes in WINDOWS_BYTES:
        end = len(block := bytes_before(path, size, window_bytes))
        while (at := block.rfind(b"\n", 0, end)) >= 0:
            if end - at > 2:
                yield block[at + 1 : end]
            end = at
        if size <= window_bytes:
            yield block[:end].removeprefix(codecs.BOM_UTF8)
            return
        size -= window_bytes - end


def last_stamp_ms(path: str) -> int:
    """Of an answer, or 0."""
    with suppress(OSError):
        for row in map(_row, last_lines(path, os.path.getsize(path))):
            if row is not None and row.type == "assistant" and (stamp_ms := rows.time_ms(row.timestamp)):
                return stamp_ms
    return 0


def read_tail(log: LogFile) -> Tail:
    last_ms, between_turns = 0, None
    with suppress(OSError):
        for row in map(_row, last_lines(log.path, log.size)):
            if row is not None:
                last_ms = last_ms or rows.time_ms(row.timestamp)
                if (between_turns := _ends_turn(row)) is not None:
                    break
    return Tail(last_ms or log.mtime_ns // 1_000_000, bool(between_turns))


def _ends_turn(row: rows.Row) -> bool | None:
    """None for a row that neither ends a turn nor shows one to be open."""
    if (message := row.message) is None:
        return False if row.type == "api-request" else None
    if message.model == words.SYNTHETIC:
        return row.is_api_error_message or None
    content = message.content
    kinds = [block.type for block in rows.blocks_of(content)]
    if row.type == "assistant":
        return kinds[-1:] == ["text"] and "tool_use" not in kinds and message.stop_reason in words.LAST_ANSWERS
    if "tool_result" in kinds:
        return False
    said = words.said(row, rows.text_of(content))
    return True if said is Said.INTERRUPT else False if said in (Said.PROMPT, Said.WAKING) else None
