"""Stored history: every turn and model call that was ever read. It outlives the logs, and holds no text or path."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, msgpack

from cvp_exporter.errors import UserError
from cvp_exporter.events import EndReason, Origin
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.store import history_rows as rows
from cvp_exporter.store import history_sums as sums
from cvp_exporter.store.history_homes import logs_within
from cvp_exporter.store.writes import Writes
from cvp_exporter.turns.clock import ABANDONED_MS
from cvp_exporter.turns.state import LooseCall, Step, Turn
from cvp_exporter.usage.prices import Prices, Tariffs, table_edition
from cvp_exporter.usage.sums import Grouping, Report, Row, Scope
from cvp_exporter.views.sessions import Tokens, TurnRecord, Verdict

EVERYTHING = Scope()
REPRICE_BATCH = 500

_CURSOR = struct.Struct(">qq")  # a turn's start and id


class TurnPage(Struct, frozen=True):
    turns: list[TurnRecord]
    next: str | None  # the cursor for older ones


class History:
    """Write from the thread that commits `writes`. Any thread may read, and sees what has been committed."""

    def __init__(self, writes: Writes, prices: Prices | None = None) -> None:
        self.writes = writes
        self.prices = prices or Prices()

    def add(self, finished: Step | LooseCall, log: LogFile | None = None) -> None:
        """Without `log`, a report on a named home has the turn only once the archive has read it."""
        turn = finished.turn
        self.put(
            rows.Statements(log, self.prices.listed).of(
                [finished, turn] if turn and turn.end_ms is None else [finished]
            )
        )

    def add_turn(self, turn: Turn, record: TurnRecord, log: LogFile | None = None) -> None:
        self.put(rows.Statements(log, self.prices.listed).of([turn], record))

    def end_abandoned(self, now_ms: int) -> None:
        """For turns whose logs went while they were open. The others were judged as they were read."""
        before_ms = now_ms - ABANDONED_MS
        if self.writes.read("SELECT 1 FROM history_turns WHERE outcome ISNULL AND last_ms < ? LIMIT 1", before_ms):
            sql = "UPDATE history_turns SET outcome = ?1, error_type = ?1 WHERE outcome ISNULL AND last_ms < ?2"
            self.put([(sql, (str(EndReason.INTERRUPTED), before_ms))])

    def put(self, statements: Iterable[rows.Statement]) -> None:
        for sql, values in statements:
            # Rows of one id must all reach SQLite, which knows which to keep. So only equal ones replace each other.
            self.writes.put((sql, values), sql, *values)

    def recent(self, limit: int) -> list[TurnRecord]:
        """The turns that ended last, oldest first."""
        return [record for _, record in reversed(self._records("1", [], "x.last_ms DESC", limit))]

    def turns(self, scope: Scope = EVERYTHING, limit: int = 100, cursor: str | None = None) -> TurnPage:
        """Those that have ended, latest start first. Turns that are added meanwhile shift no page."""
        where, values = sums.conditions(scope, time="x.started_ms", turn="x.id")
        if cursor is not None:
            where, values = f"{where} AND (x.started_ms, x.id) < (?, ?)", [*values, *_position(cursor)]
        found = self._records(where, values, "x.started_ms DESC, x.id DESC", limit + 1)
        page = found[:limit]
        more = _CURSOR.pack(page[-1][1].started_ms, page[-1][0]).hex() if page and len(found) > limit else None
        return TurnPage([record for _, record in page], more)

    def session_ids(self, part: str, limit: int) -> list[str]:
        """Those that contain `part`, an exact match first."""
        sql = "SELECT DISTINCT name FROM history_sessions WHERE instr(name, ?1) ORDER BY name != ?1, name LIMIT ?2"
        return [name for (name,) in self.writes.read(sql, rows.storable(part), limit)]

    def report(self, scope: Scope = EVERYTHING, by: Sequence[Grouping] = (Grouping.DAY,)) -> Report:
        return sums.report(self.writes, self.prices, scope, by)

    def knows(self, home: Path) -> bool:
        """Whether any log was ever read from there."""
        sql, values = logs_within([home])
        return bool(self.writes.read(f"{sql} LIMIT 1", *values))

    def tariffs(self) -> Tariffs:
        """Those that an earlier command took from this price table, which saves loading it."""
        found = self.writes.read("SELECT tariffs FROM history_tariffs WHERE edition = ?", table_edition())
        return msgpack.decode(found[0][0], type=Tariffs) if found else {}

    def keep_tariffs(self, tariffs: Tariffs) -> None:
        self.put([("REPLACE INTO history_tariffs VALUES (0, ?, ?)", (table_edition(), msgpack.encode(tariffs)))])

    def reprice(self) -> Iterator[None]:
        """Bring calls that another price table priced up to this one, a few at a time."""
        edition, after = table_edition(), (-(1 << 63), -(1 << 63))
        select = (
            f"SELECT turn, id, model, tier, time_ms, {', '.join(rows.TOKEN_COLUMNS)} "
            "FROM history_calls WHERE (turn, id) > (?, ?) AND edition != ? ORDER BY turn, id LIMIT ?"
        )
        update = "UPDATE history_calls SET list_usd = ?, edition = ? WHERE (turn, id, input, output) = (?, ?, ?, ?)"
        while found := self.writes.read(select, *after, edition, REPRICE_BATCH):
            for turn, call, model, tier, time_ms, *tokens in found:
                usage, after = rows.usage_of(tokens, tier), (turn, call)
                values = self.prices.listed(model, usage, time_ms), edition, turn, call, usage.input, usage.output
                self.put([(update, values)])
            yield None

    def _records(self, where: str, values: list[object], order: str, limit: int) -> list[tuple[int, TurnRecord]]:
        found = self.writes.read(
            f"SELECT x.id, s.name, s.agent, s.workspace, s.parent, {rows.TURN_COLUMNS} "
            "FROM history_turns x JOIN history_sessions s ON s.id = x.session "
            f"WHERE outcome NOTNULL AND {where} ORDER BY {order} LIMIT ?",
            *values,
            limit,
        )
        used = sums.of_each_turn(self.writes, self.prices, [turn for turn, *_ in found])
        return [(turn, _record(columns, used[turn])) for turn, *columns in found]


def _position(cursor: str) -> tuple[int, ...]:
    try:
        return _CURSOR.unpack(bytes.fromhex(cursor))
    except (ValueError, struct.error):
        raise UserError("The cursor is not one that an earlier page gave.") from None


def _record(columns: list[Any], used: Row) -> TurnRecord:
    session, agent, workspace, parent, number, origin, started_ms, last_ms, working_ms, waiting_ms = columns[:10]
    outcome, error_type, steps, tool_calls, tool_errors, model, soft_cuts, loops, unscored, *verdict = columns[10:]
    priced = used.cost_usd is not None and used.input_tokens + used.output_tokens > 0
    return TurnRecord(
        session=session,
        agent=agent,
        workspace=workspace,
        parent_id=parent,
        origin=Origin(origin),
        turn=number,
        started_ms=started_ms,
        ended_ms=last_ms,
        working_s=working_ms / 1000,
        waiting_s=waiting_ms / 1000,
        outcome=EndReason(outcome),
        error_type=error_type,
        steps=steps,
        tool_calls=tool_calls,
        tool_errors=tool_errors,
        model=model,
        tokens=Tokens(used.input_tokens, used.output_tokens),
        cost_usd=round(used.cost_usd or 0, 6) if priced else None,
        unpriced_tokens=used.unpriced_tokens,
        soft_cuts=soft_cuts,
        loops=loops,
        forecast=None if None in verdict else Verdict(*verdict),
        unscored=unscored,
    )
