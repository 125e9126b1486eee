"""The layout of the state database, as the steps that lead to it. A released step never changes: add another."""

import sqlite3
from collections.abc import Callable

from msgspec import Struct, msgpack

from cvp_exporter.store import history_tables


def _run(db: sqlite3.Connection, script: str) -> None:
    """Unlike `executescript`, this stays within the transaction."""
    for statement in script.split(";\n"):
        db.execute(statement)


def _format_1(db: sqlite3.Connection) -> None:
    _run(
        db,
        """
        CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
        CREATE TABLE marks (
            session TEXT PRIMARY KEY, sent_turn INTEGER, sent_step_turn INTEGER, sent_step INTEGER,
            sent_compactions INTEGER, learned_turn INTEGER, place TEXT, touched_ms INTEGER
        );
        CREATE TABLE logs (place TEXT PRIMARY KEY, size INTEGER, mtime_ns INTEGER, touched_ms INTEGER);
        CREATE TABLE preexisting (name TEXT PRIMARY KEY);
        CREATE TABLE turns (session TEXT, created_ms INTEGER, turn INTEGER, end_ms INTEGER, record BLOB);
        CREATE TABLE lessons (id INTEGER PRIMARY KEY, origin TEXT, summary BLOB);
        CREATE TABLE examples (id INTEGER PRIMARY KEY, base TEXT NOT NULL, example BLOB NOT NULL);
        CREATE TABLE models (
            id TEXT PRIMARY KEY, base TEXT NOT NULL, replaces TEXT NOT NULL, promoted_ms INTEGER NOT NULL,
            turns INTEGER NOT NULL, gain REAL NOT NULL
        )""",
    )


class _Bookmarks1(Struct):
    first_start_ms: int | None = None
    baseline_taken: bool = False


class _Record1(Struct):
    started_ms: int


def _format_2(db: sqlite3.Connection) -> None:
    _run(
        db,
        """
        -- The start of the first turn that bore each number. A later one with that number gets another trace id.
        CREATE TABLE turn_keys (key TEXT PRIMARY KEY, start_ms INTEGER NOT NULL) WITHOUT ROWID;
        -- What live serving knows of each turn, by a digest of its uid.
        CREATE TABLE turn_marks (
            turn INTEGER PRIMARY KEY, seen_ms INTEGER, ended_ms INTEGER, holder TEXT, progress REAL NOT NULL,
            waited_ms INTEGER NOT NULL, told_ms INTEGER NOT NULL
        );
        -- Each step and ending that has been given its ids.
        CREATE TABLE sent (
            turn INTEGER NOT NULL, number INTEGER NOT NULL, entry BLOB NOT NULL, PRIMARY KEY (turn, number)
        ) WITHOUT ROWID;
        -- Their spans, by trace and span id, until the backend accepts them.
        CREATE TABLE unaccepted (id BLOB PRIMARY KEY, span BLOB NOT NULL);
        -- How far format 1 had sent each session: the last turn's own span, and the last step.
        CREATE TABLE sent_by_number (
            session TEXT PRIMARY KEY, turn INTEGER, step_turn INTEGER, step INTEGER, time_ms INTEGER
        ) WITHOUT ROWID;
        INSERT INTO sent_by_number SELECT session, sent_turn, sent_step_turn, sent_step, touched_ms FROM marks
            WHERE sent_turn OR sent_step_turn OR sent_compactions;
        -- Logs that a reader has finished with while their size and time stay the same, by a digest of their place.
        CREATE TABLE settled (
            reader TEXT NOT NULL, place TEXT NOT NULL, stamp TEXT NOT NULL, PRIMARY KEY (reader, place)
        ) WITHOUT ROWID;
        INSERT INTO settled SELECT 'delivery', place, size || ' ' || mtime_ns FROM logs;
        -- How far each log reached when its agent was first watched, by a digest of its name.
        CREATE TABLE baseline (
            name TEXT PRIMARY KEY, last_ms INTEGER NOT NULL, size INTEGER NOT NULL, fingerprint BLOB NOT NULL
        ) WITHOUT ROWID;
        -- Where a reader can take up a large log, by its name and a digest of the path.
        CREATE TABLE bookmarks (place TEXT PRIMARY KEY, bookmark BLOB NOT NULL) WITHOUT ROWID;
        CREATE TABLE sleeps (start_ms INTEGER NOT NULL, end_ms INTEGER NOT NULL);
        -- With `examples` and the setting `learned`, this is a cache.
        CREATE TABLE learned_turns (turn INTEGER PRIMARY KEY, ended_ms INTEGER NOT NULL);
        CREATE TABLE trials (
            id INTEGER PRIMARY KEY,
            time_ms INTEGER NOT NULL,
            cause TEXT NOT NULL,
            model TEXT,  -- the one that it promoted
            finding TEXT NOT NULL,
            turns INTEGER NOT NULL,
            judged_turns INTEGER NOT NULL,
            model_gain REAL NOT NULL,
            published_gain REAL NOT NULL
        )""",
    )
    for session, created_ms, turn, record in db.execute(
        "SELECT session, created_ms, turn, record FROM turns"
    ).fetchall():
        start_ms = msgpack.decode(record, type=_Record1).started_ms
        db.execute("REPLACE INTO turn_keys VALUES (?, ?)", (f"{session}@{created_ms}/{turn}", start_ms))
    for (value,) in db.execute("SELECT value FROM settings WHERE name = 'bookmarks'").fetchall():
        if (old := msgpack.decode(value, type=_Bookmarks1)).baseline_taken and old.first_start_ms is not None:
            db.execute("INSERT INTO baseline SELECT name, ?, 0, x'' FROM preexisting", (old.first_start_ms - 1,))
            db.execute("INSERT INTO settings VALUES ('watched_agents', ?)", (msgpack.encode(["dsh"]),))
    history_tables.migrate(db)
    _run(
        db,
        """
        DELETE FROM settings WHERE name IN ('bookmarks', 'learner');
        DELETE FROM examples;
        DROP TABLE turns;
        DROP TABLE marks;
        DROP TABLE logs;
        DROP TABLE preexisting;
        DROP TABLE lessons""",
    )


STEPS: list[Callable[[sqlite3.Connection], None]] = [_format_1, _format_2]
VERSION = len(STEPS)


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection) -> None:
    """All steps are one transaction, so a failure leaves the state as it was."""
    if version_of(db) < VERSION:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for step in STEPS[version_of(db) :]:  # another process may have been quicker
                step(db)
            db.execute(f"PRAGMA user_version={VERSION}")
