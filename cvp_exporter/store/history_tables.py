"""The tables of stored history, and how format 1's records move into them."""

import sqlite3

from msgspec import convert, msgpack, structs

from cvp_exporter.store import history_rows as rows
from cvp_exporter.store.digests import row_id
from cvp_exporter.views.sessions import TurnRecord

# Ids are 64-bit digests of names that every reading of a log gives alike, so writers need not know of each other.
TABLES = """
CREATE TABLE history_sessions (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,  -- the agent's own id
    agent TEXT NOT NULL,
    workspace TEXT NOT NULL,
    parent TEXT
);
CREATE INDEX history_sessions_by_name ON history_sessions (name);

CREATE TABLE history_turns (
    id INTEGER PRIMARY KEY,
    session INTEGER NOT NULL,
    number INTEGER NOT NULL,
    origin TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    working_ms INTEGER NOT NULL,
    waiting_ms INTEGER NOT NULL,
    outcome TEXT,  -- NULL while it is open
    error_type TEXT,
    steps INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    tool_errors INTEGER NOT NULL,
    model TEXT NOT NULL,
    soft_cuts INTEGER NOT NULL,
    loops INTEGER NOT NULL,
    unscored TEXT,
    first_total_s REAL,
    coverage REAL,
    underestimation REAL,
    error_factor REAL
);
CREATE INDEX history_turns_by_start ON history_turns (started_ms);
CREATE INDEX history_open_turns ON history_turns (last_ms) WHERE outcome ISNULL;
CREATE INDEX history_turns_by_session ON history_turns (session);

-- One row for each model call. The row of a step's first attempt also carries the step and its tools.
CREATE TABLE history_calls (
    turn INTEGER NOT NULL,
    id INTEGER NOT NULL,
    session INTEGER NOT NULL,
    time_ms INTEGER NOT NULL,
    reach_ms INTEGER NOT NULL,  -- from then to the end of its step
    model TEXT NOT NULL,
    steps INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    model_ms INTEGER NOT NULL,
    tool_ms INTEGER NOT NULL,
    subagent_ms INTEGER NOT NULL,
    input INTEGER NOT NULL,  -- cache included
    output INTEGER NOT NULL,  -- reasoning included
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    tier TEXT NOT NULL,  -- of service, such as fast; empty for the standard one
    list_usd REAL,  -- NULL without a list price. A price file applies when history is read
    edition INTEGER NOT NULL,  -- of the price table
    answer INTEGER,  -- where the source can tell the same answer in another turn's or session's rows
    PRIMARY KEY (turn, id)
) WITHOUT ROWID;
CREATE UNIQUE INDEX history_answers ON history_calls (answer) WHERE answer NOTNULL;

-- Format 1 kept only these totals of a turn. They count as far as the turn's calls fall short of them.
CREATE TABLE history_totals (
    turn INTEGER PRIMARY KEY,
    steps INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL
);
CREATE VIEW history_remainders AS
SELECT totals.turn, turns.session, turns.started_ms AS time_ms, turns.model,
    max(totals.steps - coalesce(sum(calls.steps), 0), 0) AS steps,
    max(totals.tool_calls - coalesce(sum(calls.tool_calls), 0), 0) AS tool_calls,
    max(totals.input - coalesce(sum(calls.input), 0), 0) AS input,
    max(totals.output - coalesce(sum(calls.output), 0), 0) AS output
FROM history_totals totals JOIN history_turns turns ON turns.id = totals.turn
LEFT JOIN history_calls calls ON calls.turn = totals.turn GROUP BY totals.turn;

CREATE TABLE history_logs (
    id INTEGER PRIMARY KEY,
    within BLOB NOT NULL,  -- digests of its path and of each folder above it, one after the other
    size INTEGER,  -- with mtime_ns: as it was when it was last read to its end, if no turn was left open
    mtime_ns INTEGER,
    bookmark BLOB  -- where to take it up
);

CREATE TABLE history_tariffs (id INTEGER PRIMARY KEY, edition INTEGER NOT NULL, tariffs BLOB NOT NULL);  -- a cache

CREATE TABLE history_holdings (log INTEGER NOT NULL, turn INTEGER NOT NULL, PRIMARY KEY (log, turn)) WITHOUT ROWID;
"""

FORMAT_1_AGENT = "dsh"  # the only one that there was


def migrate(db: sqlite3.Connection) -> None:
    """Create the tables, and copy format 1's `turns` into them. The caller drops that table, and commits."""
    statement = ""
    for line in TABLES.splitlines(keepends=True):  # `executescript` would commit
        if sqlite3.complete_statement(statement := statement + line):
            db.execute(statement)
            statement = ""
    for name, created_ms, blob in db.execute("SELECT session, created_ms, record FROM turns").fetchall():
        _copy_turn(db, f"{name}@{created_ms}", _decode(blob))
    _note_only_home(db)


def _decode(blob: bytes) -> TurnRecord:
    record = convert(msgpack.decode(blob, type=dict) | {"agent": FORMAT_1_AGENT}, TurnRecord)
    return structs.replace(record, waiting_s=max((record.ended_ms - record.started_ms) / 1000 - record.working_s, 0))


def _copy_turn(db: sqlite3.Connection, session_key: str, record: TurnRecord) -> None:
    session = rows.session_id(FORMAT_1_AGENT, session_key)
    turn = row_id(f"{session_key}/{record.turn}@{record.started_ms}")
    db.execute(rows.PUT_SESSION, (session, record.session, record.agent, record.workspace, record.parent_id))
    db.execute(rows.PUT_TURN, rows.turn_row(turn, session, record, is_open=False))
    totals = record.steps, record.tool_calls, record.tokens.input, record.tokens.output
    db.execute("REPLACE INTO history_totals VALUES (?, ?, ?, ?, ?)", (turn, *map(rows.bounded, totals)))


def _note_only_home(db: sqlite3.Connection) -> None:
    """Format 1 noted the homes that it watched, but not which turn was in which. With one home, that is known."""
    for (blob,) in db.execute("SELECT value FROM settings WHERE name = 'bookmarks'").fetchall():
        if len(homes := list(msgpack.decode(blob, type=dict).get("learned_through_ms", ()))) == 1:
            db.execute("INSERT INTO history_logs (id, within) VALUES (0, ?)", (bytes.fromhex(homes[0]),))
            db.execute("INSERT INTO history_holdings SELECT 0, id FROM history_turns")
