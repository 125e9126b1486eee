"""Open the state database: privately, and without ever destroying what is there."""

import errno
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from cvp_exporter.errors import UserError
from cvp_exporter.store import migrations

FILE_NAME = "state.sqlite3"
LOCK_NAME = "exporter.lock"
BUSY_TIMEOUT_S = 2

T = TypeVar("T")

log = logging.getLogger(__name__)


class DamagedStateError(Exception):
    pass


FAILURES = sqlite3.Error, DamagedStateError, msgspec.DecodeError


def read_setting(db: sqlite3.Connection, name: str, kind: type[T]) -> T | None:
    row = db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
    return None if row is None else msgspec.msgpack.decode(row[0], type=kind)


@contextmanager
def exclusive(path: Path, refusal: str) -> Iterator[None]:
    """The operating system releases this lock however the process ends."""
    from filelock import FileLock, Timeout  # it brings asyncio, which `report` has no time for

    lock = FileLock(path, timeout=0, mode=0o600, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(refusal) from None
    try:
        yield
    finally:
        lock.release()


def connect(folder: Path, read_only: bool = False) -> sqlite3.Connection:
    """Open state that exists, in whichever format it has."""
    path = folder / FILE_NAME
    if not path.exists():
        raise UserError(f"There is no state in {folder}. `cvp-exporter run` creates it.")
    uri = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rw'}"
    with ExitStack() as on_failure:
        db = sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_S, check_same_thread=False)
        on_failure.callback(db.close)
        if (version := migrations.version_of(db)) > migrations.VERSION:
            raise UserError(
                f"The state in {folder} has version {version}, and this release knows only up to {migrations.VERSION}. "
                "It was left untouched. Upgrade cvp-exporter, or name another --state-dir."
            )
        on_failure.pop_all()
    return db


def is_damage(error: Exception) -> bool:
    """As opposed to a full disk, a lock or a missing permission."""
    name = getattr(error, "sqlite_errorname", "")
    return isinstance(error, DamagedStateError | msgspec.DecodeError) or name.startswith(
        ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
    )


def is_full_disk(error: Exception) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_FULL", "SQLITE_IOERR")) or getattr(error, "errno", 0) in (
        errno.ENOSPC,
        errno.EDQUOT,
    )


def check(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise DamagedStateError("it fails SQLite's own check")


def create_or_open(folder: Path, locked: bool) -> sqlite3.Connection:
    """In today's format. `locked` says that the caller is the exporter, and so that no older one is running."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (path := folder / FILE_NAME).exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))  # SQLite gives its side files the same mode
    with ExitStack() as on_failure, ExitStack() as lock:
        on_failure.callback((db := connect(folder)).close)
        if not locked and 0 < migrations.version_of(db) < migrations.VERSION:
            refusal = f"An older cvp-exporter is using the state in {folder}. Restart it with this release first."
            lock.enter_context(exclusive(folder / LOCK_NAME, refusal))
        # In WAL mode a power cut may undo the last commits but never half of one.
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=8000000")
        migrations.migrate(db)
        on_failure.pop_all()
    return db


def in_memory(copy_of: sqlite3.Connection | None = None) -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", check_same_thread=False)
    if copy_of is not None:
        copy_of.backup(db)
    migrations.migrate(db)
    return db


def set_aside(folder: Path, cause: Exception) -> None:
    name = f"damaged-{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}"
    (folder / name).mkdir(mode=0o700, exist_ok=True)
    for path in sorted(folder.glob(f"{FILE_NAME}*"), reverse=True):
        path.rename(folder / name / path.name)
    log.error(
        "The state was damaged (%s). It is kept in the folder %s, and learning starts again from the logs. "
        "Run `cvp-exporter backfill` to send any spans that were still waiting",
        cause,
        name,
    )


@contextmanager
def opened(folder: Path, read_only: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
    """For commands that work beside a running exporter. Reading leaves state of an older format as it is."""
    try:
        with ExitStack() as stack:
            if read_only or not create:
                db = stack.enter_context(closing(connect(folder, read_only=True)))
            if not read_only:
                db = stack.enter_context(closing(create_or_open(folder, locked=False)))
            elif migrations.version_of(db) < migrations.VERSION:
                db = stack.enter_context(closing(in_memory(db)))
            yield db
    except FAILURES as error:
        fix = " `cvp-exporter run` sets it aside and rebuilds it." if is_damage(error) else ""
        raise UserError(f"The state in {folder} cannot be used: {error}.{fix}") from error
