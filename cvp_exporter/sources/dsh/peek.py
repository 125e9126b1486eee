"""A look at a log's last rows, so that start-up need not read every recent log to find the running turns."""

import os
from contextlib import suppress

import zstandard
from msgspec import Struct, json

from cvp_exporter.sources.dsh.homes import LogFile
from cvp_exporter.sources.dsh.rows import AnyRow
from cvp_exporter.sources.frames import MAGIC, inflate
from cvp_exporter.sources.lenient import BAD_JSON

TAIL_BYTES = 16_384  # the last frame often holds the final answer as well

_row = json.Decoder(AnyRow).decode


class Ending(Struct, frozen=True, gc=False):
    last_ms: int
    between_turns: bool  # False also where the last rows do not tell


def peek(log: LogFile) -> Ending:
    """Never wrong about `between_turns` being true. Where the tail cannot be read, the file's time stands in."""
    with suppress(OSError, zstandard.ZstdError, *BAD_JSON):
        descriptor = os.open(log.path, os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0))
        try:
            os.lseek(descriptor, max(0, log.size - TAIL_BYTES), os.SEEK_SET)
            tail = os.read(descriptor, TAIL_BYTES)
        finally:
            os.close(descriptor)
        if (at := tail.rfind(MAGIC)) >= 0:
            tail = inflate(tail[at:]) or b""
        if line := tail.rstrip().rsplit(b"\n", 1)[-1]:
            row = _row(line)
            if row.time is not None:
                return Ending(row.time, row.type == "turn/end")
    return Ending(log.mtime_ns // 1_000_000, False)
