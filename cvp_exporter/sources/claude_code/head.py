"""Whose transcript a file is. It has no header, so its first message stands in for one."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from msgspec import Struct

from cvp_exporter.sources.claude_code import rows
from cvp_exporter.sources.claude_code.tail import last_lines
from cvp_exporter.sources.frames import WINDOW_BYTES, FileRewrittenError
from cvp_exporter.sources.lines import LineReader

HEAD_WINDOW_BYTES = 4096
QUEUED_MS = 1000  # a prompt is stamped after it was queued; a fork's copied rows are older than its queue

_identity = rows.tolerant(rows.Identity)


class Head(Struct, frozen=True, gc=False):
    path: str
    id: str  # of the session, or of the subagent
    parent_id: str | None
    uuid: str
    time_ms: int
    is_fork: bool  # by its own marks, which not every version leaves
    has_predecessor: bool  # its first row follows one that is elsewhere
    is_compacted: bool


class HeadFinder:
    def __init__(self, path: str) -> None:
        self.row = rows.Identity()
        self._path = path
        self._opened_ms = 0
        self._opened_by = ""

    def look_at(self, line: bytes) -> Head | None:
        row = _identity(line)
        if row is None or not row.session_id or not (time_ms := rows.time_ms(row.timestamp)):
            return None
        if row.type == "queue-operation" and not self._opened_ms:
            self._opened_ms, self._opened_by = time_ms, row.session_id
        if row.type not in ("user", "assistant") and row.subtype != "compact_boundary":  # a fork may not copy others
            return None
        self.row, is_subagent = row, row.is_sidechain and bool(row.agent_id)
        own_id = row.agent_id if is_subagent else self._opened_by or self._session_id(row.session_id)
        is_fork = self._opened_ms > time_ms + QUEUED_MS or row.forked_from != rows.NULL
        return Head(
            path=self._path,
            id=own_id,
            parent_id=row.session_id if is_subagent else None,
            uuid=row.uuid,
            time_ms=time_ms,
            is_fork=is_fork or (not is_subagent and own_id != row.session_id),
            has_predecessor=row.parent_uuid is not None,
            is_compacted=row.subtype == "compact_boundary",
        )

    def _session_id(self, logged: str) -> str:
        """In early forks the copied rows keep their old session's id, and only the last rows bear the new one."""
        if os.path.basename(self._path) == f"{logged}.jsonl":
            return logged
        with suppress(OSError):
            for line in last_lines(self._path, os.path.getsize(self._path)):
                if (row := _identity(line)) is not None and row.uuid and row.session_id:
                    return row.session_id
        return logged


def blocks_of(path: str, window_bytes: int = WINDOW_BYTES) -> Iterator[bytes]:
    """Of a neighbouring file, whose problems are reported when it is read for its own sake."""
    with suppress(OSError, FileRewrittenError):
        yield from LineReader(path, lambda _: None, window_bytes)


def lines_of(path: str, window_bytes: int = WINDOW_BYTES) -> Iterator[bytes]:
    return chain.from_iterable(map(io.BytesIO, blocks_of(path, window_bytes)))


def read_head(path: str) -> Head | None:
    return next(filter(None, map(HeadFinder(path).look_at, lines_of(path, HEAD_WINDOW_BYTES))), None)
