"""Turn what a fold finishes into rows of history.

The live loop, the archive and any `report` write the same turns, from copies of a log that reach differently far and
in any order. So each statement keeps whichever row knows more.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from msgspec import structs

from cvp_exporter.events import SessionInfo, Usage
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.store.digests import row_id
from cvp_exporter.store.history_homes import within
from cvp_exporter.turns.state import Finished, ModelCall, Step, Turn
from cvp_exporter.usage.prices import ListPrices, table_edition
from cvp_exporter.usage.time_spent import time_spent
from cvp_exporter.views.sessions import TurnRecord, turn_record

Values = tuple[int | float | str | bytes | None, ...]
Statement = tuple[str, Values]

MAX_NUMBER = 1 << 48  # beyond any real time or count; SQLite refuses what a damaged log might hold


class _Work(NamedTuple):
    model_ms: int
    steps: int = 0
    tool_calls: int = 0
    tool_ms: int = 0
    subagent_ms: int = 0


TURN_COLUMNS = (
    "number, origin, started_ms, last_ms, working_ms, waiting_ms, outcome, error_type, steps, tool_calls, "
    "tool_errors, model, soft_cuts, loops, unscored, first_total_s, coverage, underestimation, error_factor"
)
TOKEN_COLUMNS = "input", "output", "cache_read", "cache_write", "reasoning", "cache_write_1h"
_CALL_COLUMNS = (
    *("turn", "session", "id", "answer", "time_ms", "reach_ms"),
    *_Work._fields,
    *TOKEN_COLUMNS,
    *("model", "tier", "list_usd", "edition"),
)
# Only the live loop has a verdict, and knows of sleep and of waits that a log does not show. Those shorten the work.
_TURN_RANK = (
    "({0}coverage NOTNULL, {0}last_ms, {0}outcome NOTNULL, {0}outcome IS NOT 'interrupted', {0}steps, "
    "-{0}working_ms, {0}unscored NOTNULL)"
)
_ANSWER_RANK = "{input} + {output}, {steps}, {tool_calls}"  # copies may bear new stamps
_CALL_RANK = _ANSWER_RANK + ", {time_ms} + {reach_ms}, -{model_ms} - {tool_ms}"
_NO_USAGE = Usage()
_tokens_of = attrgetter(*TOKEN_COLUMNS)


def _upsert(table: str, fixed: str, columns: str, rank: str) -> str:
    names = columns.split(", ")
    return (
        f"INSERT INTO {table} ({fixed}, {columns}) VALUES ({', '.join('?' * (fixed.count(',') + 1 + len(names)))}) "
        f"ON CONFLICT DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names)} "
        f"WHERE {rank.format('excluded.')} > {rank.format('')}"
    )


def _put_call() -> str:
    """It replaces the row in its place, and that of the same answer elsewhere, unless one of them knows as much.

    An answer turns up elsewhere when a log that repeats it is read while the log that owns it is away.
    """
    new = {name: f"?{number}" for number, name in enumerate(_CALL_COLUMNS, 1)}

    def beats(rows: str, rank: str) -> str:
        stored = rank.format_map({name: name for name in new})
        return f"NOT EXISTS (SELECT 1 FROM history_calls WHERE {rows} AND ({stored}) >= ({rank}))".format_map(new)

    return (
        f"REPLACE INTO history_calls ({', '.join(new)}) SELECT {', '.join(new.values())} "
        f"WHERE {beats('turn = {turn} AND id = {id}', _CALL_RANK)} "
        f"AND {beats('answer = {answer} AND (turn, id) != ({turn}, {id})', _ANSWER_RANK)}"
    )


PUT_SESSION = "INSERT OR IGNORE INTO history_sessions VALUES (?, ?, ?, ?, ?)"
PUT_TURN = _upsert("history_turns", "id, session", TURN_COLUMNS, _TURN_RANK)
_PUT_CALL = _put_call()
_PUT_LOG = "INSERT OR IGNORE INTO history_logs (id, within) VALUES (?, ?)"
_SETTLE_LOG = "UPDATE history_logs SET size = ?, mtime_ns = ?, bookmark = ? WHERE id = ?"
_PUT_HOLDING = "INSERT OR IGNORE INTO history_holdings VALUES (?, ?)"


class Statements:
    """For what is folded from one log, if that is known."""

    def __init__(self, log: LogFile | None, list_prices: ListPrices) -> None:
        self._log, self._list_prices = log, list_prices
        self._uid, self._ids = "", (0, 0)  # of the turn that was last seen, and its and its session's row

    def of(self, records: Iterable[Finished], record: TurnRecord | None = None) -> Iterator[Statement]:
        """`record` stands in for the plain record of a turn."""
        for each in records:
            turn = each if isinstance(each, Turn) else each.turn
            info = each.turn.session if isinstance(each, Step) else each.session
            if (uid := turn.uid if turn else info.key) != self._uid:
                yield from self._enter(uid, info)
            if isinstance(each, Step):
                yield from self._of_step(each)
            elif isinstance(each, Turn):
                yield PUT_TURN, turn_row(*self._ids, record or turn_record(each), is_open=each.end_ms is None)
            else:
                call = each.call
                yield self._of_call(call, call.step_key, call.end_ms, _Work(call.end_ms - call.start_ms))

    def of_log(self, settled: bool, bookmark: bytes | None) -> Iterator[Statement]:
        if (log := self._log) is not None:
            size, mtime_ns = (log.size, log.mtime_ns) if settled else (None, None)
            yield _PUT_LOG, (row_id(log.path), within(log.path))
            yield _SETTLE_LOG, (size, mtime_ns, bookmark, row_id(log.path))

    def _enter(self, uid: str, info: SessionInfo) -> Iterator[Statement]:
        turn, session = row_id(uid), session_id(info.agent, info.key)
        self._uid, self._ids = uid, (turn, session)
        parent = storable(info.parent_id) if info.subagent and info.parent_id else None
        yield PUT_SESSION, (session, storable(info.id), info.agent, storable(info.workspace), parent)
        if (log := self._log) is not None:
            yield _PUT_LOG, (row_id(log.path), within(log.path))
            yield _PUT_HOLDING, (row_id(log.path), turn)

    def _of_step(self, step: Step) -> Iterator[Statement]:
        spent = time_spent(step)
        calls = list(zip(step.model_calls, spent.model_ms, strict=True))
        if not step.attempts:  # its answer was lost, but the step needs a row
            calls.append((ModelCall(step.start_ms, step.start_ms, step.turn.provider, step.turn.model, attempt=1), 0))
        tool_calls = sum(not call.started.incidental for call in step.calls.values())
        for call, model_ms in calls:
            first = call.attempt == 1
            work = _Work(model_ms, 1, tool_calls, spent.tool_ms, spent.subagent_ms) if first else _Work(model_ms)
            yield self._of_call(call, step.key, step.end_ms or step.start_ms, work)

    def _of_call(self, call: ModelCall, step_key: str, reached_ms: int, work: _Work) -> Statement:
        model, usage = call.response_model or call.model, call.usage or _NO_USAGE
        numbers = (call.start_ms, reached_ms - call.start_ms, *work, *_tokens_of(usage))
        if min(numbers) < 0 or max(numbers) >= MAX_NUMBER:
            numbers = tuple(map(bounded, numbers))
            usage = usage_of(numbers[-len(TOKEN_COLUMNS) :], usage.tier)
        list_usd = self._list_prices(model, usage, call.start_ms) if usage.input or usage.output else 0
        ids = *self._ids, row_id(_name_of(call, step_key)), row_id(call.identity) if call.identity else None
        return _PUT_CALL, (*ids, *numbers, storable(model), usage.tier, list_usd, table_edition())


def session_id(agent: str, session_key: str) -> int:
    return row_id(f"{agent}/{session_key}")


def _name_of(call: ModelCall, step_key: str) -> str:
    """Unique in its turn, and the same where a reading that stops short finds the call outside any step."""
    if call.attempt:
        return f"{step_key.removesuffix('/')}/{call.attempt}"
    return call.key if call.compaction_id is None else f"{call.key}@{call.start_ms}"


def usage_of(tokens: Iterable[float], tier: str = "") -> Usage:
    return Usage(**dict(zip(TOKEN_COLUMNS, map(int, tokens), strict=True)), tier=tier)


def bounded(number: int) -> int:
    return number if 0 <= number < MAX_NUMBER else 0


@lru_cache(256)
def storable(name: str) -> str:
    """JSON can spell half a surrogate pair, which SQLite cannot take."""
    return name.encode(errors="replace").decode()


def turn_row(turn: int, session: int, record: TurnRecord, *, is_open: bool) -> Values:
    return (
        turn,
        session,
        bounded(record.turn),
        str(record.origin),
        bounded(record.started_ms),
        bounded(record.ended_ms),
        bounded(round(record.working_s * 1000)),
        bounded(round(record.waiting_s * 1000)),
        None if is_open else str(record.outcome),
        record.error_type and storable(record.error_type),
        record.steps,
        record.tool_calls,
        record.tool_errors,
        storable(record.model),
        record.soft_cuts,
        record.loops,
        record.unscored and str(record.unscored),
        *(structs.astuple(record.forecast) if record.forecast else (None,) * 4),
    )
