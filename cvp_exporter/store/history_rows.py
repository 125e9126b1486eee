"""Turn what a fold finishes into rows of history.

The live loop, the archive and any `report` write the same turns, from copies of a log that reach differently far and
in any order. So each statement keeps whichever row knows more.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from pathlib import PurePath

from msgspec import structs

from cvp_exporter.events import SessionInfo, Usage
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.turns.state import LooseCall, ModelCall, Step, Turn
from cvp_exporter.usage.prices import list_price, table_edition
from cvp_exporter.usage.time_spent import time_spent
from cvp_exporter.views.sessions import TurnRecord

Values = tuple[int | float | str | bytes | None, ...]
Statement = tuple[str, Values]

MAX_NUMBER = 1 << 48  # beyond any real time or count; SQLite refuses what a damaged log might hold
FIRST_ATTEMPT = "chat/1"

TURN_COLUMNS = (
    "number, origin, started_ms, last_ms, working_ms, waiting_ms, outcome, error_type, steps, tool_calls, "
    "tool_errors, model, soft_cuts, loops, unscored, first_total_s, coverage, underestimation, error_factor"
)
_CALL_COLUMNS = (
    "time_ms, reach_ms, model, steps, tool_calls, model_ms, tool_ms, subagent_ms, "
    "input, output, cache_read, cache_write, reasoning, cache_write_1h, list_usd, edition"
)
# Only the live loop has a verdict, and knows of sleep and of waits that a log does not show. Those shorten the work.
_TURN_RANK = (
    "({0}coverage NOTNULL, {0}last_ms, {0}outcome NOTNULL, {0}outcome IS NOT 'interrupted', {0}steps, "
    "-{0}working_ms, {0}unscored NOTNULL)"
)
_CALL_RANK = "({0}input + {0}output, {0}tool_calls, {0}time_ms + {0}reach_ms, -{0}model_ms - {0}tool_ms)"
_NO_USAGE = Usage()


def _upsert(table: str, fixed: str, columns: str, rank: str) -> str:
    names = columns.split(", ")
    return (
        f"INSERT INTO {table} ({fixed}, {columns}) VALUES ({', '.join('?' * (fixed.count(',') + 1 + len(names)))}) "
        f"ON CONFLICT DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names)} "
        f"WHERE {rank.format('excluded.')} > {rank.format('')}"
    )


PUT_SESSION = "INSERT OR IGNORE INTO history_sessions VALUES (?, ?, ?, ?, ?)"
PUT_TURN = _upsert("history_turns", "id, session", TURN_COLUMNS, _TURN_RANK)
PUT_CALL = _upsert("history_calls", "turn, id, session", _CALL_COLUMNS, _CALL_RANK)
PUT_LOG = "INSERT OR IGNORE INTO history_logs (id, within) VALUES (?, ?)"
PUT_HOLDING = "INSERT OR IGNORE INTO history_holdings VALUES (?, ?)"


def digest(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)


def session_id(agent: str, session_key: str) -> int:
    return digest(f"{agent}/{session_key}")


def path_digest(path: str | PurePath) -> bytes:
    return blake2b(os.fsencode(path), digest_size=10).digest()


def spellings(path: str | PurePath) -> set[str]:
    return {os.path.abspath(path), os.path.realpath(path)}


@lru_cache(2048)
def within(path: str) -> bytes:
    """By these a home finds its logs, also once they are gone."""
    files = [PurePath(each) for each in spellings(path)]
    return b"".join(sorted({path_digest(each) for file in files for each in (file, *file.parents)}))


def bounded(number: int) -> int:
    return number if -MAX_NUMBER < number < MAX_NUMBER else 0


@lru_cache(256)
def storable(name: str) -> str:
    """JSON can spell half a surrogate pair, which SQLite cannot take."""
    return name.encode(errors="replace").decode()


def of_call(finished: Step | LooseCall, log: LogFile | None) -> Iterator[Statement]:
    info = finished.turn.session if isinstance(finished, Step) else finished.session
    turn = digest(finished.turn.uid if finished.turn else f"{info.key}/0")
    session = session_id(info.agent, info.key)
    yield from _whose(turn, session, info, log)
    if isinstance(finished, Step):
        yield from ((PUT_CALL, values) for values in _step_rows(turn, session, finished))
    else:
        yield PUT_CALL, _loose_row(turn, session, finished)


def of_turn(turn: Turn, record: TurnRecord, log: LogFile | None) -> Iterator[Statement]:
    turn_id, session = digest(turn.uid), session_id(turn.session.agent, turn.session.key)
    yield from _whose(turn_id, session, turn.session, log)
    yield PUT_TURN, turn_row(turn_id, session, record, ended=turn.end_ms is not None)


def _whose(turn: int, session: int, info: SessionInfo, log: LogFile | None) -> Iterator[Statement]:
    parent = storable(info.parent_id) if info.subagent and info.parent_id else None
    yield PUT_SESSION, (session, storable(info.id), info.agent, storable(info.workspace), parent)
    if log is not None:
        yield PUT_LOG, (log_id := digest(log.path), within(log.path))
        yield PUT_HOLDING, (log_id, turn)


def turn_row(turn: int, session: int, record: TurnRecord, *, ended: bool) -> Values:
    return (
        turn,
        session,
        bounded(record.turn),
        str(record.origin),
        bounded(record.started_ms),
        bounded(record.ended_ms),
        bounded(round(record.working_s * 1000)),
        bounded(round(record.waiting_s * 1000)),
        str(record.outcome) if ended else None,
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


def _step_rows(turn: int, session: int, step: Step) -> Iterator[Values]:
    spent, end_ms = time_spent(step), step.end_ms or step.start_ms
    calls = list(zip(step.model_calls, spent.model_ms, strict=True))
    if not step.attempts:
        calls.append((ModelCall(step.start_ms, step.start_ms, step.turn.provider, step.turn.model, attempt=1), 0))
    for call, model_ms in calls:
        if (key := call.key) == FIRST_ATTEMPT:
            work = 1, len(step.calls), model_ms, spent.tool_ms, spent.subagent_ms
        else:
            work = 0, 0, model_ms, 0, 0
        yield _call_row((turn, digest(f"{step.key}/{key}"), session), call, end_ms, work)


def _loose_row(turn: int, session: int, loose: LooseCall) -> Values:
    call = loose.call
    work = 0, 0, bounded(call.end_ms - call.start_ms), 0, 0
    return _call_row((turn, digest(call.key), session), call, call.end_ms, work)


def _call_row(ids: tuple[int, int, int], call: ModelCall, end_ms: int, work: tuple[int, ...]) -> Values:
    model, usage = call.response_model or call.model, call.usage or _NO_USAGE
    tokens = structs.astuple(usage)
    if min(tokens) < 0 or max(tokens) >= MAX_NUMBER:
        usage = Usage(*(tokens := tuple(max(bounded(count), 0) for count in tokens)))
    list_usd = list_price(model, usage, call.start_ms) if usage.input or usage.output else 0
    times = bounded(call.start_ms), bounded(end_ms - call.start_ms)
    return (*ids, *times, storable(model), *work, *tokens, list_usd, table_edition())
