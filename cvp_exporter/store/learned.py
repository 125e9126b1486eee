"""What has been learned. It is a cache: under other features or another base model, the logs are read again."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from msgspec import DecodeError, Struct, msgpack

from cvp_exporter.learning.outcome import Example
from cvp_exporter.store.database import read_setting
from cvp_exporter.store.digests import row_id
from cvp_exporter.store.marks import Settled
from cvp_exporter.store.writes import Writes


class Saved(Struct, frozen=True):
    key: str
    learner: bytes
    call_lengths: bytes


class Lesson(Struct, frozen=True):
    uid: str
    ended_ms: int
    example: Example | None


def read_examples(db: sqlite3.Connection, base_id: str) -> list[Example]:
    """Oldest first."""
    rows = db.execute("SELECT example FROM examples WHERE base = ? ORDER BY id", (base_id,))
    return [msgpack.decode(blob, type=Example) for (blob,) in rows.fetchall()]


class Learned:
    def __init__(self, writes: Writes, layout: str, base_id: str) -> None:
        self.logs = Settled(writes, "learning")
        self._writes, self._key, self._base_id = writes, f"{layout} {base_id}", base_id

    def load(self) -> tuple[Saved, list[Example]] | None:
        with suppress(DecodeError):
            if (saved := read_setting(self._writes.db, "learned", Saved)) is not None and saved.key == self._key:
                return saved, read_examples(self._writes.db, self._base_id)
        return None

    def clear(self) -> None:
        for table in "examples", "learned_turns":
            self._writes.put(("clear", table), f"DELETE FROM {table}")
        self._writes.put("learned", "DELETE FROM settings WHERE name = 'learned'")
        self.logs.clear()
        self._writes.commit()

    def has(self, uid: str) -> bool:
        turn = row_id(uid)
        return bool(
            self._writes.pending(("learned", turn))
            or self._writes.read("SELECT 1 FROM learned_turns WHERE turn = ?", turn)
        )

    def newest(self, limit: int, until_ms: int) -> list[int]:
        """When the latest turns that were learned from ended."""
        query = "SELECT ended_ms FROM learned_turns WHERE ended_ms <= ? ORDER BY ended_ms DESC LIMIT ?"
        return [ended_ms for (ended_ms,) in self._writes.read(query, until_ms, limit)]

    def save(self, learner: bytes, call_lengths: bytes, lessons: Iterable[Lesson], kept_examples: int) -> None:
        """The marks and what was learned from those turns are committed together."""
        put = self._writes.put
        put(
            "learned",
            "REPLACE INTO settings VALUES ('learned', ?)",
            msgpack.encode(Saved(self._key, learner, call_lengths)),
        )
        for lesson in lessons:
            turn = row_id(lesson.uid)
            put(("learned", turn), "REPLACE INTO learned_turns VALUES (?, ?)", turn, lesson.ended_ms)
            if lesson.example is not None:
                example = msgpack.encode(lesson.example)
                put(("example", turn), "INSERT INTO examples VALUES (NULL, ?, ?)", self._base_id, example)
        put("trim examples", "DELETE FROM examples WHERE id <= (SELECT max(id) FROM examples) - ?", kept_examples)
