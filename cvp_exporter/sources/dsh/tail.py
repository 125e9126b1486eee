"""A look at a log's last rows, so that start-up need not read every recent log to find the running turns."""

import os
from contextlib import suppress

import zstandard
from msgspec import json

from cvp_exporter.sources.dsh.rows import AnyRow
from cvp_exporter.sources.frames import MAGIC, inflate
from cvp_exporter.sources.lenient import BAD_JSON
from cvp_exporter.sources.protocol import LogFile, Tail

TAIL_BYTES = 16_384  # the last frame often holds the final answer as well

_row = json.Decoder(AnyRow).decode


def read_tail(log: LogFile) -> Tail:
    """Never wrong about `between_turns` being true. Where the tail cannot be read, the file's time stands in."""
    with suppress(OSError, zstandard.ZstdError, *BAD_JSON):
        descriptor = os.open(log.path, os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0))
        try:
            os.lseek(descriptor, max(0, log.size - TAIL_BYTES), os.SEEK_SET)
            tail = os.read(descriptor, min(log.size, TAIL_BYTES))
        finally:
            os.close(descriptor)
        if (at := tail.rfind(MAGIC)) >= 0:
            tail = inflate(tail[at:]) or b""
        if line := tail.rstrip().rsplit(b"\n", 1)[-1]:
            row = _row(line)
            if row.time is not None:
                return Tail(row.time, row.type == "turn/end")
    return Tail(log.mtime_ns // 1_000_000, False)
