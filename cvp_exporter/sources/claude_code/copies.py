"""Find the rows of a transcript that another one owns. Forks and some subagents start with a copy of history.

Many copies bear no mark, so files are compared. Those that share rows are put in one order, which is the same
whichever of them asks, and the first that holds a row owns it. A copy whose original is gone therefore counts.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from glob import escape, iglob
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from cvp_exporter.sources.claude_code import rows
from cvp_exporter.sources.claude_code.cursor import HELD_MS
from cvp_exporter.sources.claude_code.head import Head, blocks_of, lines_of, read_head
from cvp_exporter.sources.claude_code.tail import last_stamp_ms

UNIQUE_ID_CHARS = 20  # a gateway that gives every answer the same id gives a short one
LARGE_FAMILY = 4  # with fewer relatives, reading them again for each is cheaper than the memory
MAX_FAMILIES = 64

Stamp = tuple[int, int]  # a file's size and time

_PLAIN_AGENT = re.compile("[0-9a-f]+")  # helpers that start from the parent's history have a word in their ids
_mark, _row = rows.tolerant(rows.Mark), rows.tolerant(rows.Row)


class _Transcript(Struct, frozen=True):
    session_id: str
    order: tuple[int, bool, list[str], str]
    ids: list[str]  # of rows and messages
    origins: set[str]  # the sessions that its copied rows name


class _Family:
    """Transcripts that share rows, as they were at one time."""

    def __init__(self, heads: list[Head]) -> None:
        self._stamps = {head: _stamp(head.path) for head in heads}
        self.places: dict[str, int] = {}  # by session, so that its copies stand together
        self.owners: dict[str, int] = {}  # the first place that holds each id
        shared: dict[str, str] = {}
        transcripts = sorted((_read(head, shared) for head in heads), key=attrgetter("order"))
        for transcript in transcripts:
            self.places.setdefault(transcript.session_id, len(self.places))
        for transcript in sorted(transcripts, key=lambda each: -self.places[each.session_id]):
            self.owners.update(dict.fromkeys(transcript.ids, self.places[transcript.session_id]))

    def answers_for(self, head: Head) -> bool:
        """A file that has not changed since holds no row that its relatives lacked then."""
        return head in self._stamps and self._stamps[head] == _stamp(head.path)


class Copied(Struct, frozen=True):
    """What other files own. That is more than this one holds, since the copy may still be under way."""

    inherited: frozenset[str]  # a subagent's parent's ids
    owners: dict[str, int] = {}
    place: int = 0

    def leave_out(self, parsed: list[rows.Row]) -> list[rows.Row]:
        """Some copies get new rows and stamps, but an answer keeps its id."""
        if not (self.inherited or self.place):
            return parsed
        return [row for row in parsed if not (self._has(row.uuid) or (row.message and self._has(row.message.id)))]

    def _has(self, identifier: str) -> bool:
        return identifier in self.inherited or self.owners.get(identifier, self.place) < self.place


class _Folder:
    """What is known of a folder's transcripts. Each head is read once, and the rest when a file comes or goes."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._mtime_ns: int | None = None
        self._heads: dict[str, Head] = {}
        self._by_first_row: dict[str, list[Head]] = {}
        self._last_stamps_ms: dict[str, int] = {}

    def family_of(self, head: Head) -> _Family | None:
        """The sessions that hold this one's first row, if there are others."""
        self._refresh(head)
        key = self._path, head.uuid, head.parent_id
        if (known := _families.get(key)) is not None:
            listed_ns, family = known
            if listed_ns == self._mtime_ns and family.answers_for(head):
                return family
        heads = list(self._by_first_row.get(head.uuid, ()))
        if head.is_compacted:  # a fork copies only what follows the last compaction
            heads += [other for other in self._heads.values() if self._holds_midway(other, head)]
        heads = [other for other in heads if other.parent_id == head.parent_id and other.path != head.path]
        if all(other.id == head.id for other in heads):
            return None
        family = _Family([head, *heads])
        if len(heads) >= LARGE_FAMILY:
            if len(_families) >= MAX_FAMILIES:
                _families.clear()
            _families[key] = self._mtime_ns, family
        return family

    def _refresh(self, asking: Head) -> None:
        with suppress(OSError):
            mtime_ns = os.stat(self._path).st_mtime_ns
            if mtime_ns == self._mtime_ns and self._heads.get(asking.path) == asking:
                return
            known, heads = self._heads | {asking.path: asking}, {asking.path: asking}
            by_first_row: dict[str, list[Head]] = {}
            for entry in os.scandir(self._path):
                is_log = entry.name.endswith(".jsonl") and entry.is_file()
                if is_log and (head := known.get(entry.path) or read_head(entry.path)) is not None:
                    heads[entry.path] = head
                    by_first_row.setdefault(head.uuid, []).append(head)
            self._heads, self._by_first_row, self._mtime_ns, self._last_stamps_ms = heads, by_first_row, mtime_ns, {}

    def _holds_midway(self, other: Head, head: Head) -> bool:
        if other.time_ms >= head.time_ms:
            return False
        if (last_ms := self._last_stamps_ms.get(other.path)) is None:
            last_ms = self._last_stamps_ms[other.path] = last_stamp_ms(other.path)
        if 0 < last_ms < head.time_ms - HELD_MS:
            return False
        return any(head.uuid.encode() in block for block in blocks_of(other.path))


_folder = lru_cache(4096)(_Folder)  # each session with subagents has a folder, and logs are read in any order
_families: dict[tuple[str, str, str | None], tuple[int | None, _Family]] = {}  # with their folder's time


def find_copied(head: Head, first_rows: Iterable[rows.Row]) -> Copied:
    inherited = _parents_ids(head) if head.parent_id is not None else frozenset()
    family = _folder(os.path.dirname(head.path)).family_of(head)
    if family is None and (head.is_fork or _names_origin(head, first_rows)):
        originals = _elsewhere(head, _read(head, {}).origins)
        family = _Family([head, *originals]) if originals else None
    return Copied(inherited) if family is None else Copied(inherited, family.owners, family.places[head.id])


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


def _parents_ids(head: Head) -> frozenset[str]:
    if (path := _parent_path(head)) is None or (parent := read_head(path)) is None:
        return frozenset()
    starts_afresh = not (head.has_predecessor or head.is_compacted or head.uuid == parent.uuid)
    return frozenset() if starts_afresh and _PLAIN_AGENT.fullmatch(head.id) else _ids_of(parent, _stamp(path))


@lru_cache(8)
def _ids_of(head: Head, _as_of: Stamp | None) -> frozenset[str]:
    return frozenset(_read(head, {}).ids)


def _stamp(path: str) -> Stamp | None:
    with suppress(OSError):
        return (stat := os.stat(path)).st_size, stat.st_mtime_ns
    return None


def _read(head: Head, shared: dict[str, str]) -> _Transcript:
    """Through `shared`, all relatives hold one string for the same row."""
    messages: list[str] = []
    ids: list[str] = []
    origins: set[str] = set()
    first_answered_in = ""
    for row in map(_mark, lines_of(head.path)):
        if row is None or not row.uuid:
            continue
        ids.append(shared.setdefault(row.uuid, row.uuid))
        if row.message is not None:
            messages.append(shared.setdefault(stamped := f"{rows.time_ms(row.timestamp):013} {row.uuid}", stamped))
            if message_id := row.message.id:
                if len(message_id) >= UNIQUE_ID_CHARS:
                    ids.append(shared.setdefault(message_id, message_id))
                origins.add(origin := row.request_session_id or row.session_id)
                first_answered_in = first_answered_in or origin
    session_id = head.parent_id or head.id
    is_fork = head.is_fork or first_answered_in not in ("", session_id)
    # Of two files without marks, the one that stops, or goes its own way first, is taken for the original.
    return _Transcript(head.id, (head.time_ms, is_fork, messages, head.id), ids, origins - {session_id})
