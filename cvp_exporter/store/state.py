"""The state folder, as the exporter owns it and as other commands share it."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from cvp_exporter.errors import UserError
from cvp_exporter.store import database
from cvp_exporter.store.marks import PUT_TURN_MARK
from cvp_exporter.store.writes import Writes

_HELD_FILES = database.FILE_NAME, f"{database.FILE_NAME}-wal", f"{database.FILE_NAME}-shm", database.LOCK_NAME
_LEARNED_TABLES = "settings", "models"

log = logging.getLogger(__name__)


class State:
    """The exporter's database and its lock on the folder. With no folder, the state lives in memory."""

    def __init__(self, db: sqlite3.Connection, folder: Path | None = None, lock: ExitStack | None = None) -> None:
        self.writes = Writes(db)
        self._folder, self._lock = folder, lock or ExitStack()
        self._files: list[int | None] | None = _inodes(folder)  # None while they are being restored

    def restore_if_deleted(self) -> bool:
        """True if the files had been deleted or replaced under us, and are there again with all that they held."""
        if self._folder is None or _inodes(self._folder) == self._files:
            return False
        if self._files is not None:
            log.warning("The state was deleted or replaced. It is written again from the copy that is still open")
            self._files = None
            # Closed before there are new files, which SQLite might otherwise take for this connection's.
            self.writes.replace_db(database.in_memory(self.writes.db))
        with suppress(OSError, *database.FAILURES), ExitStack() as on_failure:  # it is tried again
            self._lock.close()
            self._lock = _take(self._folder)
            on_failure.callback((db := _load(self._folder)).close)
            self.writes.db.backup(db)
            on_failure.pop_all()
            self.writes.replace_db(db)
            self._files = _inodes(self._folder)
            return True
        self.writes.on_error()
        return False

    def close(self) -> None:
        self.writes.db.close()
        self._lock.close()


@contextmanager
def open_state(folder: Path | None) -> Iterator[State]:
    """With no room on the folder's disk, the state lives in memory."""
    state = None
    try:
        if folder is not None:
            with _take(folder) as lock:
                state = State(_load(folder), folder, lock.pop_all())
    except (OSError, sqlite3.Error) as error:
        if not database.is_full_disk(error):
            raise UserError(f"The state folder {folder} cannot be used: {error}. Name another --state-dir.") from error
        log.error("The state cannot be opened (%s). Until the next start it is kept in memory only", error)
    try:
        with closing(state or State(database.in_memory())) as state:
            yield state
    except database.FAILURES as error:
        raise UserError(f"The state failed ({error}). Start again: damaged state is then set aside.") from error


@contextmanager
def open_shared(folder: Path) -> Iterator[Writes]:
    """For a command that adds to the history, whether or not an exporter is running."""
    with database.opened(folder, create=True) as db:
        yield Writes(db)


def copy_of_learned(folder: Path | None) -> State:
    """What has been learned, in memory, for a command that must not disturb an exporter."""
    db = database.in_memory()
    if folder is not None:
        with suppress(UserError), database.opened(folder, read_only=True) as stored, db:
            for table in _LEARNED_TABLES:
                for row in stored.execute(f"SELECT * FROM {table}"):
                    db.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            db.executemany(PUT_TURN_MARK, stored.execute("SELECT * FROM turn_marks WHERE holder IS NOT NULL"))
            db.executemany("INSERT INTO sleeps VALUES (?, ?)", stored.execute("SELECT * FROM sleeps"))
    return State(db)


def _take(folder: Path) -> ExitStack:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    refusal = f"Another cvp-exporter is using the state in {folder}. Stop it, or name another --state-dir."
    (lock := ExitStack()).enter_context(database.exclusive(folder / database.LOCK_NAME, refusal))
    return lock


def _load(folder: Path) -> sqlite3.Connection:
    try:
        if (folder / database.FILE_NAME).exists():
            with closing(database.connect(folder)) as db:
                database.check(db)
        return database.create_or_open(folder, locked=True)
    except database.FAILURES as error:
        if not database.is_damage(error):
            raise
        database.set_aside(folder, error)
        return database.create_or_open(folder, locked=True)


def _inodes(folder: Path | None) -> list[int | None]:
    return [_inode(folder / name) for name in _HELD_FILES] if folder else []


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None
