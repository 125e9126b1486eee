"""What was on disk when an agent was first watched is history, which only `backfill` sends."""

from collections.abc import Callable

from cvp_exporter.turns.clock import JITTER_MS
from cvp_exporter.turns.state import Finished, LooseCall, Step, Turn

NEAR_MS = 60_000


class HistoryFilter:
    """Holds back a log's records up to its last stamp of that time. A turn that was running then is sent whole.

    Our clock plays no part, since it may have been wrong.
    """

    def __init__(self, last_ms: int | None, was_seen_alive: Callable[[Turn], bool]) -> None:
        self._last_ms, self._was_seen_alive = last_ms, was_seen_alive
        self._reached_ms = 0
        self._held: list[Finished] = []

    def let_through(self, record: Finished) -> list[Finished]:
        if self._last_ms is None:
            return [record]
        if self._is_new(record, self._last_ms):
            released, self._held, self._last_ms = [*self._held, record], [], None
            return released
        if isinstance(record, Turn):
            self._held.clear()
            self._reached_ms = record.last_ms
        elif isinstance(record, Step) or self._held:
            self._held.append(record)
        return []

    def _is_new(self, record: Finished, last_ms: int) -> bool:
        if isinstance(record, LooseCall):
            return record.call.end_ms > last_ms
        turn = record.turn if isinstance(record, Step) else record
        reached_ms = max(self._reached_ms, turn.session.created_ms)
        clock_was_set_back = last_ms - NEAR_MS <= reached_ms > turn.start_ms + JITTER_MS
        return (record.end_ms or 0) > last_ms or clock_was_set_back or self._was_seen_alive(turn)
