"""A look at a log's last rows, so that start-up need not read every recent log to find the running turns."""

from contextlib import suppress

import zstandard
from msgspec import json

from cvp_exporter.sources.dsh.rows import AnyRow
from cvp_exporter.sources.frames import MAGIC, bytes_before, inflate
from cvp_exporter.sources.lenient import BAD_JSON
from cvp_exporter.sources.protocol import LogFile, Tail

TAIL_BYTES = 16_384  # the last frame often holds the final answer as well

_row = json.Decoder(AnyRow).decode


def read_tail(log: LogFile) -> Tail:
    """Never wrong about `between_turns` being true. Where the tail cannot be read, the file's time stands in."""
    with suppress(OSError, zstandard.ZstdError, *BAD_JSON):
        tail = bytes_before(log.path, log.size, TAIL_BYTES)
        if (at := tail.rfind(MAGIC)) >= 0:
            tail = inflate(tail[at:]) or b""
        if line := tail.rstrip().rsplit(b"\n", 1)[-1]:
            row = _row(line)
            if row.time is not None:
                return Tail(row.time, row.type == "turn/end")
    return Tail(log.mtime_ns // 1_000_000, False)
