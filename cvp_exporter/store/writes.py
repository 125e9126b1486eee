"""Writes that are gathered and committed together, and that survive a spell of full disk."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Hashable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

MAX_PENDING = 100_000  # held while the disk is full

log = logging.getLogger(__name__)


class Writes:
    """One thread writes. Any thread may `read`, and sees what has been committed."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.on_error: Callable[[], None] = lambda: None
        self.failing = False
        self._pending: dict[Hashable, tuple[str, tuple[Any, ...]]] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._pending)

    def put(self, key: Hashable, sql: str, *values: object) -> None:
        """It takes the place of an uncommitted statement with the same key, and runs after those put before it."""
        self._pending.pop(key, None)
        self._pending[key] = sql, values

    def pending(self, key: Hashable) -> tuple[Any, ...] | None:
        """The values of an uncommitted statement."""
        return statement[1] if (statement := self._pending.get(key)) else None

    def read(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self.db.execute(sql, values).fetchall()

    def read_apart(self, sql: str, *values: object) -> list[Any]:
        """For a slow query. On a connection of its own, where there is a file, it holds up no other thread."""
        with suppress(sqlite3.OperationalError):
            if path := self.read("SELECT CAST(file AS BLOB) FROM pragma_database_list")[0][0]:
                with closing(sqlite3.connect(f"{Path(os.fsdecode(path)).as_uri()}?mode=ro", uri=True)) as db:
                    return db.execute(sql, values).fetchall()
        return self.read(sql, *values)

    def replace_db(self, db: sqlite3.Connection) -> None:
        with self._lock:
            self.db.close()
            self.db = db

    def commit(self) -> bool:
        if not self._pending:
            return True
        try:
            with self._lock, self.db:
                for statement in self._pending.values():
                    self.db.execute(*statement)
        except sqlite3.Error as error:
            if not self.failing:
                log.error("The state cannot be written (%s)", error)
            self.failing = True
            self.on_error()
            # The newest go, since those include the marks that would keep their logs from being read again.
            while len(self._pending) > MAX_PENDING:
                self._pending.popitem()
            return False
        if self.failing:
            log.info("The state is being written again")
        self.failing = False
        self._pending.clear()
        return True
