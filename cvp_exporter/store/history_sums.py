"""Sum stored history. SQL sums for each model, and a price file is applied to those sums."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from cvp_exporter.store.history_homes import logs_within
from cvp_exporter.store.history_rows import TOKEN_COLUMNS, storable, usage_of
from cvp_exporter.store.writes import Writes
from cvp_exporter.usage.prices import Prices
from cvp_exporter.usage.sums import FIGURES, Grouping, Report, Row, Scope

_KEYS = {
    Grouping.DAY: "coalesce(date({time} / 1000, 'unixepoch', 'localtime'), '')",
    Grouping.AGENT: "s.agent",
    Grouping.WORKSPACE: "s.workspace",
    Grouping.MODEL: "x.model",
    Grouping.SESSION: "s.name",
}
_CALL_SUMS = (
    "total(steps), total(tool_calls), total(model_ms), total(tool_ms), total(subagent_ms), total(list_usd), "
    "total(input + output) FILTER (WHERE list_usd ISNULL), " + ", ".join(f"total({column})" for column in TOKEN_COLUMNS)
)
_REMAINDER_SUMS = "total(steps), total(tool_calls), total(input), total(output)"
_TURN_SUMS = "count(outcome), count(*) - count(outcome), total(waiting_ms)"


def conditions(scope: Scope, *, time: str, turn: str) -> tuple[str, list[object]]:
    """For a query that joins `history_sessions s`, and has the given columns."""
    clauses: list[str] = ["1"]
    values: list[object] = []
    for clause, value in (
        (f"{time} >= ?", scope.since_ms),
        (f"{time} < ?", scope.until_ms),
        ("s.workspace = ?", scope.workspace and storable(scope.workspace)),
        ("s.name = ?", scope.session and storable(scope.session)),
    ):
        if value is not None:
            clauses.append(clause)
            values.append(value)
    if scope.agents:
        clauses.append(f"s.agent IN ({', '.join('?' * len(scope.agents))})")
        values += scope.agents
    if scope.homes:
        logs, digests = logs_within(scope.homes)
        clauses.append(f"+{turn} IN (SELECT turn FROM history_holdings WHERE log IN ({logs}))")
        values += digests
    return " AND ".join(clauses), values


class Sums:
    """Rows for each key and model, since a model is what has a price."""

    def __init__(self, writes: Writes, prices: Prices, scope: Scope, keys: Sequence[str], only: str = "1") -> None:
        self.open_turns = 0
        self._writes, self._prices, self._scope, self._keys = writes, prices, scope, keys
        self._only = only

    def of_calls(self) -> Iterator[tuple[tuple[Any, ...], str, Row]]:
        for key, model, sums in self._select("history_calls", _CALL_SUMS):
            steps, tool_calls, model_ms, tool_ms, subagent_ms, cost_usd, unpriced, *tokens = sums
            usage = usage_of(tokens)
            if (rates := self._prices.own_rates(model)) is not None:
                cost_usd, unpriced = rates.cost(usage), 0
            row = Row(
                steps=int(steps),
                tool_calls=int(tool_calls),
                input_tokens=usage.input,
                cache_read_tokens=usage.cache_read,
                cache_write_tokens=usage.cache_write,
                output_tokens=usage.output,
                cost_usd=cost_usd,
                unpriced_tokens=int(unpriced),
                model_s=model_ms / 1000,
                tool_s=tool_ms / 1000,
                subagent_s=subagent_ms / 1000,
            )
            yield key, model, row

    def of_remainders(self) -> Iterator[tuple[tuple[Any, ...], str, Row]]:
        """Most input is read from a cache at a tenth of the price or less. Without that share there is no price."""
        for key, model, sums in self._select("history_remainders", _REMAINDER_SUMS):
            steps, tool_calls, input_tokens, output_tokens = map(int, sums)
            row = Row(steps=steps, tool_calls=tool_calls, input_tokens=input_tokens, output_tokens=output_tokens)
            row.unpriced_tokens = input_tokens + output_tokens
            yield key, model, row

    def of_turns(self) -> Iterator[tuple[tuple[Any, ...], str, Row]]:
        for key, model, sums in self._select("history_turns", _TURN_SUMS, time="x.started_ms", turn="x.id"):
            ended, still_open, waiting_ms = sums
            self.open_turns += still_open
            yield key, model, Row(turns=ended, waiting_s=waiting_ms / 1000)

    def _select(
        self, table: str, sums: str, time: str = "x.time_ms", turn: str = "x.turn"
    ) -> Iterator[tuple[tuple[Any, ...], str, Sequence[Any]]]:
        where, values = conditions(self._scope, time=time, turn=turn)
        keys, count = ", ".join([*self._keys, "x.model"]).format(time=time), len(self._keys)
        sql = (
            f"SELECT {keys}, {sums} FROM {table} x JOIN history_sessions s ON s.id = x.session "
            f"WHERE {where} AND {self._only} GROUP BY {keys}"
        )
        for found in self._writes.read_apart(sql, *values):
            yield found[:count], found[count], found[count + 1 :]


def report(writes: Writes, prices: Prices, scope: Scope, by: Sequence[Grouping]) -> Report:
    sums = Sums(writes, prices, scope, [_KEYS[each] for each in by])
    calls = list(sums.of_calls())
    groups: dict[tuple[str, ...], list[Row]] = {}
    for key, _, row in (*calls, *sums.of_remainders(), *sums.of_turns()):
        groups.setdefault(key, []).append(row)
    rows = [
        structs.replace(add_up(groups[key]), **{str(name): value for name, value in zip(by, key, strict=True)})
        for key in sorted(groups)
    ]
    rows = [row for row in rows if any(getattr(row, name) for name in FIGURES)]
    rows.sort(key=lambda row: (row.day or "", -(row.cost_usd or 0), -row.input_tokens))
    total = add_up([row for group in groups.values() for row in group])
    return Report(rows, total, sums.open_turns, sorted({model for _, model, row in calls if row.unpriced_tokens}))


def of_each_turn(writes: Writes, prices: Prices, turns: Sequence[int]) -> dict[int, Row]:
    sums = Sums(writes, prices, Scope(), ["x.turn"], only=f"x.turn IN ({', '.join(map(str, turns))})")
    groups: dict[int, list[Row]] = {turn: [] for turn in turns}
    for (turn,), _, row in (*sums.of_calls(), *sums.of_remainders()):
        groups[turn].append(row)
    return {turn: add_up(rows) for turn, rows in groups.items()}


def add_up(rows: Sequence[Row]) -> Row:
    figures: dict[str, Any] = {name: round(sum(getattr(row, name) for row in rows), 9) for name in FIGURES}
    total = Row(**figures)
    if 0 < total.unpriced_tokens == total.input_tokens + total.output_tokens:
        total.cost_usd = None
    return total
