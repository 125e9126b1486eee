"""Find the rows of a transcript that another one owns. Forks and some subagents start with a copy of history.

Many copies bear no mark, so files are compared. Those that share rows are put in one order, which is the same
whichever of them asks, and the first that holds a row owns it. A copy whose original is gone therefore counts.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from glob import escape, iglob
from itertools import chain

from msgspec import Struct

from cvp_exporter.sources.claude_code import rows
from cvp_exporter.sources.claude_code.cursor import HELD_MS
from cvp_exporter.sources.claude_code.head import Head, blocks_of, lines_of, read_head
from cvp_exporter.sources.claude_code.tail import last_stamp_ms

UNIQUE_ID_CHARS = 20  # a gateway that gives every answer the same id gives a short one

_PLAIN_AGENT = re.compile("[0-9a-f]+")  # helpers that start from the parent's history have a word in their ids
_mark, _row = rows.tolerant(rows.Mark), rows.tolerant(rows.Row)


class _Transcript(Struct, frozen=True):
    order: tuple[int, bool, list[tuple[int, str]], str]
    ids: set[str]  # of rows and messages
    origins: set[str]  # the sessions that its copied rows name


class _Folder:
    """The heads of a folder's transcripts, each read once."""

    def __init__(self, path: str) -> None:
        self.heads: dict[str, Head] = {}
        self.by_first_row: dict[str, list[Head]] = {}
        self._path = path
        self._mtime_ns: int | None = None

    def refresh(self, asking: Head) -> None:
        with suppress(OSError):
            mtime_ns = os.stat(self._path).st_mtime_ns
            if mtime_ns == self._mtime_ns and self.heads.get(asking.path) == asking:
                return
            known, heads = self.heads | {asking.path: asking}, {asking.path: asking}
            by_first_row: dict[str, list[Head]] = {}
            for entry in os.scandir(self._path):
                is_log = entry.name.endswith(".jsonl") and entry.is_file()
                if is_log and (head := known.get(entry.path) or read_head(entry.path)) is not None:
                    heads[entry.path] = head
                    by_first_row.setdefault(head.uuid, []).append(head)
            self.heads, self.by_first_row, self._mtime_ns = heads, by_first_row, mtime_ns


_folder = lru_cache(256)(_Folder)


def copied_ids(head: Head, first_rows: Iterable[rows.Row]) -> set[str]:
    """The ids of the rows and messages that other files own, among them any that this one holds."""
    copied = _parents_ids(head) if head.parent_id is not None else set()
    relatives = _relatives(head)
    if not (relatives or head.is_fork or _names_origin(head, first_rows)):
        return copied
    own = _read(head)
    for other in map(_read, relatives or _elsewhere(head, own.origins)):
        if other.order < own.order:
            copied |= other.ids  # all of them, since the copy may still be under way
    return copied


def own_rows(parsed: Iterable[rows.Row], copied: set[str]) -> Iterator[rows.Row]:
    """Some copies get new rows and stamps, but an answer keeps its id."""
    return (row for row in parsed if row.uuid not in copied and not (row.message and row.message.id in copied))


def _names_origin(head: Head, first_rows: Iterable[rows.Row]) -> bool:
    """Whether the first answer says that it was given in another session. A request's row is never copied."""
    for row in chain(first_rows, map(_row, lines_of(head.path))):  # those in hand mostly save a reading
        if row is not None and row.type in ("assistant", "api-request"):
            return row.request_session_id not in ("", head.parent_id or head.id)
    return False


def _elsewhere(head: Head, session_ids: set[str]) -> list[Head]:
    """A session can be forked into another project's folder, such as a worktree's."""
    projects = escape(os.path.dirname(os.path.dirname(head.path)))
    patterns = [os.path.join(projects, "*", escape(os.path.basename(f"{each}.jsonl"))) for each in session_ids]
    heads = (read_head(path) for pattern in patterns for path in iglob(pattern))
    return [other for other in heads if other is not None and other.id != head.id]


def _parent_path(head: Head) -> str | None:
    """A subagent's log lies in its session's folder or, in early versions, beside that session's log."""
    folder = head.path
    while folder != (folder := os.path.dirname(folder)):
        if os.path.isfile(path := os.path.join(folder, os.path.basename(f"{head.parent_id}.jsonl"))):
            return path
    return None


def _parents_ids(head: Head) -> set[str]:
    if (path := _parent_path(head)) is None or (parent := read_head(path)) is None:
        return set()
    starts_afresh = not (head.has_predecessor or head.is_compacted or head.uuid == parent.uuid)
    return set() if starts_afresh and _PLAIN_AGENT.fullmatch(head.id) else _read(parent).ids


def _relatives(head: Head) -> list[Head]:
    """The other sessions in the folder that hold this one's first row."""
    folder = _folder(os.path.dirname(head.path))
    folder.refresh(head)

    def others(heads: Iterable[Head]) -> list[Head]:
        return [other for other in heads if other.id != head.id and other.parent_id == head.parent_id]

    found = others(folder.by_first_row.get(head.uuid, ()))
    if head.is_compacted:  # a fork copies only what follows the last compaction
        found += [other for other in others(folder.heads.values()) if _holds_midway(other, head)]
    return found


def _holds_midway(other: Head, head: Head) -> bool:
    if other.time_ms >= head.time_ms or 0 < last_stamp_ms(other.path) < head.time_ms - HELD_MS:
        return False
    return any(head.uuid.encode() in block for block in blocks_of(other.path))


def _read(head: Head) -> _Transcript:
    messages: list[tuple[int, str]] = []
    ids: set[str] = set()
    origins: set[str] = set()
    first_answered_in = ""
    for row in map(_mark, lines_of(head.path)):
        if row is None or not row.uuid:
            continue
        ids.add(row.uuid)
        if row.message is not None:
            messages.append((rows.time_ms(row.timestamp), row.uuid))
            if row.message.id:
                ids.update([row.message.id] if len(row.message.id) >= UNIQUE_ID_CHARS else ())
                origins.add(origin := row.request_session_id or row.session_id)
                first_answered_in = first_answered_in or origin
    session_id = head.parent_id or head.id
    is_fork = head.is_fork or first_answered_in not in ("", session_id)
    # Of two files without marks, the one that stops, or goes its own way first, is taken for the original.
    return _Transcript((head.time_ms, is_fork, messages, head.id), ids, origins - {session_id})
