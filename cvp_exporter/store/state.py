"""The running exporter's state. Writes are gathered and committed together, and survive a spell of full disk."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, msgpack, structs

from cvp_exporter.errors import UserError
from cvp_exporter.events import Origin, SessionInfo
from cvp_exporter.forecast.history import USER_TURNS, Summary
from cvp_exporter.learning.learner import KEPT_EXAMPLES, LearnerState
from cvp_exporter.learning.outcome import Example
from cvp_exporter.store import database
from cvp_exporter.views.sessions import TurnRecord

MAX_TURN_RECORDS = 50_000
MAX_PENDING = 20_000  # writes held while the disk is full
KEEP_GONE_MS = 90 * 24 * 3_600_000  # a log may be on a disk that is not mounted today

CURRENT_MODEL = "current_model"

T = TypeVar("T")

log = logging.getLogger(__name__)


class SentMark(Struct, frozen=True, gc=False):
    turn: int = 0  # the last turn whose own span is covered
    step: tuple[int, int, int] = (0, 0, 0)  # turn, step, and compactions since that step


class Bookmarks(Struct, frozen=True):
    first_start_ms: int | None = None
    baseline_taken: bool = False  # the sessions that were there at the first start have been noted
    learned_through_ms: dict[str, int] = {}  # by a digest of each home


def digest(path: str) -> str:
    """State names files without holding their paths."""
    return blake2b(os.fsencode(path), digest_size=10).hexdigest()


def decode(blob: bytes, kind: type[T]) -> T:
    try:
        return msgpack.decode(blob, type=kind)
    except msgspec.DecodeError as error:
        raise database.DamagedStateError(f"a stored {kind.__name__} cannot be decoded") from error


def read_setting(db: sqlite3.Connection, name: str, kind: type[T]) -> T | None:
    row = db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
    return None if row is None else decode(row[0], kind)


def read_examples(db: sqlite3.Connection, base: str) -> list[Example]:
    """Word scores are among the features, so examples fit only the base model that they were made with."""
    return [decode(blob, Example) for (blob,) in db.execute("SELECT example FROM examples WHERE base = ?", (base,))]


class State:
    """Use from one thread, apart from `turns`. Reads of marks see writes that are not yet committed."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.on_error: Callable[[], None] = lambda: None
        self.failing = False
        self._pending: dict[Hashable, tuple[str, tuple[Any, ...]]] = {}
        self._order = count()
        self._transaction = threading.Lock()
        # All that start-up needs is decoded here, so that damage shows while the state can still be set aside.
        self.learner = read_setting(db, "learner", LearnerState)
        self.bookmarks = read_setting(db, "bookmarks", Bookmarks) or Bookmarks()
        read_setting(db, CURRENT_MODEL, str)
        for (blob,) in db.execute("SELECT example FROM examples"):
            decode(blob, Example)
        self.history = [decode(blob, Summary) for (blob,) in db.execute("SELECT summary FROM lessons")]
        newest = db.execute("SELECT record FROM turns ORDER BY end_ms DESC LIMIT 500").fetchall()
        self.recent_turns = [decode(blob, TurnRecord) for (blob,) in reversed(newest)]

    def set_bookmarks(self, **changes: object) -> None:
        self.bookmarks = structs.replace(self.bookmarks, **changes)
        self._set("bookmarks", self.bookmarks)

    def _set(self, name: str, value: object) -> None:
        self._pending["setting", name] = "REPLACE INTO settings VALUES (?, ?)", (name, msgpack.encode(value))

    def sent_mark(self, session_key: str) -> SentMark:
        row = self._mark("sent", session_key, "sent_turn, sent_step_turn, sent_step, sent_compactions")
        return SentMark(row[0], (row[1], row[2], row[3])) if row else SentMark()

    def set_sent_mark(self, session_key: str, mark: SentMark, place: str, now_ms: int) -> None:
        columns = "sent_turn, sent_step_turn, sent_step, sent_compactions, place, touched_ms"
        self._set_mark("sent", session_key, columns, (mark.turn, *mark.step, digest(place), now_ms))

    def learned_turn(self, session_key: str) -> int:
        row = self._mark("learned", session_key, "learned_turn")
        return int(row[0]) if row else 0

    def add_lesson(
        self, session_key: str, turn: int, summary: Summary | None, example: Example | None, base: str, now_ms: int
    ) -> None:
        """Set the learner's state too before the next commit: the mark and what was learned belong together."""
        turn = max(turn, self.learned_turn(session_key))
        self._set_mark("learned", session_key, "learned_turn, touched_ms", (turn, now_ms))
        if summary is not None:
            self._append("INSERT INTO lessons VALUES (NULL, ?, ?)", str(summary.origin), msgpack.encode(summary))
        if example is not None:
            self._append("INSERT INTO examples VALUES (NULL, ?, ?)", base, msgpack.encode(example))

    def add_turn(self, session: SessionInfo, record: TurnRecord) -> None:
        """A record that says how the forecast did replaces one that does not, and never the reverse."""
        verb = "REPLACE" if record.forecast or record.unscored else "INSERT OR IGNORE"
        values = session.id, session.created_ms, record.turn, record.ended_ms, msgpack.encode(record)
        self._append(f"{verb} INTO turns VALUES (?, ?, ?, ?, ?)", *values)

    def turns(self, session_id: str, limit: int) -> list[TurnRecord]:
        """Newest first. Any thread may call this."""
        query = "SELECT record FROM turns WHERE session = ? ORDER BY created_ms DESC, turn DESC LIMIT ?"
        with self._transaction:
            return [decode(blob, TurnRecord) for (blob,) in self.db.execute(query, (session_id, limit)).fetchall()]

    def settled_logs(self) -> dict[str, tuple[int, int]]:
        return {place: (size, mtime_ns) for place, size, mtime_ns, _ in self.db.execute("SELECT * FROM logs")}

    def settle_log(self, place: str, size: int, mtime_ns: int, now_ms: int) -> None:
        self._pending["log", place] = "REPLACE INTO logs VALUES (?, ?, ?, ?)", (digest(place), size, mtime_ns, now_ms)

    def add_preexisting(self, name: str) -> None:
        self._pending["preexisting", name] = "REPLACE INTO preexisting VALUES (?)", (digest(name),)

    def is_preexisting(self, name: str) -> bool:
        query = "SELECT 1 FROM preexisting WHERE name = ?"
        return ("preexisting", name) in self._pending or bool(self.db.execute(query, (digest(name),)).fetchone())

    def trim(self, places: Iterable[str], now_ms: int) -> None:
        """Forget old turns, and logs that have long been gone."""
        present, old = {digest(place) for place in places}, now_ms - KEEP_GONE_MS
        for table, key in ("logs", "place"), ("marks", "session"):
            for name, place in self.db.execute(f"SELECT {key}, place FROM {table} WHERE touched_ms < ?", (old,)):
                if place not in present:
                    self._append(f"DELETE FROM {table} WHERE {key} = ? AND touched_ms < ?", name, old)
        oldest_kept = f"SELECT end_ms FROM turns ORDER BY end_ms DESC LIMIT 1 OFFSET {MAX_TURN_RECORDS}"
        self._append(f"DELETE FROM turns WHERE end_ms <= ({oldest_kept})")

    def set_learner(self, learner: LearnerState) -> None:
        self._set("learner", learner)
        self._pending.pop("trim examples", None)
        self._pending["trim examples"] = (
            "DELETE FROM examples WHERE id <= (SELECT max(id) FROM examples) - ?",
            (KEPT_EXAMPLES,),
        )
        for origin in Origin:
            self._pending.pop(origin, None)
            oldest_kept = "SELECT id FROM lessons WHERE origin = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2"
            sql = f"DELETE FROM lessons WHERE origin = ?1 AND id <= ({oldest_kept})"
            self._pending[origin] = sql, (str(origin), USER_TURNS)

    def commit(self) -> None:
        if not self._pending:
            return
        try:
            with self._transaction, self.db:
                for statement in self._pending.values():
                    self.db.execute(*statement)
        except sqlite3.Error as error:
            if not self.failing:
                log.error("The state cannot be written (%s). Gauges and spans go on, and it is tried again", error)
            self.failing = True
            self.on_error()
            # Marks and settings replace themselves, so only history can pile up.
            for key in [key for key in self._pending if isinstance(key, int)][:-MAX_PENDING]:
                del self._pending[key]
            return
        if self.failing:
            log.info("The state is being written again")
        self.failing = False
        self._pending.clear()

    def _append(self, sql: str, *values: object) -> None:
        self._pending[next(self._order)] = sql, values

    def _mark(self, kind: str, session_key: str, columns: str) -> tuple[Any, ...] | None:
        if (statement := self._pending.get((kind, session_key))) is not None:
            return statement[1][1:]
        row = self.db.execute(f"SELECT {columns} FROM marks WHERE session = ?", (session_key,)).fetchone()
        return tuple(row) if row else None

    def _set_mark(self, kind: str, session_key: str, columns: str, values: tuple[Any, ...]) -> None:
        slots = ", ".join(f"?{n + 2}" for n in range(len(values)))
        sql = f"INSERT INTO marks (session, {columns}) VALUES (?1, {slots}) "
        sql += f"ON CONFLICT (session) DO UPDATE SET ({columns}) = ({slots})"
        self._pending[kind, session_key] = sql, (session_key, *values)


@contextmanager
def open_state(folder: Path | None) -> Iterator[State]:
    """With no folder, or no room on its disk, the state lives in memory."""
    with ExitStack() as stack:
        state = None
        try:
            if folder is not None:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                refusal = f"Another cvp-exporter is using the state in {folder}. Stop it, or name another --state-dir."
                stack.enter_context(database.exclusive(folder / "exporter.lock", refusal))
                state = _load(folder)
        except (OSError, sqlite3.Error) as error:
            if not database.is_full_disk(error):
                raise UserError(
                    f"The state folder {folder} cannot be used: {error}. Name another --state-dir."
                ) from error
            log.error("The state cannot be opened (%s). Until the next start it is kept in memory only", error)
        state = state or State(database.in_memory())
        stack.callback(state.db.close)
        try:
            yield state
        except (sqlite3.Error, database.DamagedStateError) as error:
            raise UserError(f"The state failed ({error}). Start again: damaged state is then set aside.") from error


def copy_of_state(folder: Path) -> State:
    """What has been learned, in memory, for a command that must not disturb a running exporter."""
    db = database.in_memory()
    with suppress(UserError), database.opened(folder, read_only=True) as stored, db:
        for table in "settings", "models", "lessons":
            for row in stored.execute(f"SELECT * FROM {table}"):
                db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        return State(db)
    db.close()
    return State(database.in_memory())


def _load(folder: Path) -> State:
    try:
        with ExitStack() as on_failure:
            on_failure.callback((db := database.create_or_open(folder)).close)
            state = State(db)
            on_failure.pop_all()
            return state
    except (sqlite3.Error, database.DamagedStateError) as error:
        if not database.is_damage(error):
            raise
        database.set_aside(folder, error)
        return State(database.create_or_open(folder))
