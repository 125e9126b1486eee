"""Tell a fork's or a subagent's own rows from those that it copied from its parent."""

import re

from cvp_exporter.sources.codex.rows import Row, Session

COPY_GAP_MS = 100  # rows are copied much quicker than this, and no model answers this soon

_UUID_V7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_ANSWERS = {"reasoning", "agent_reasoning", "agent_message", "function_call", "custom_tool_call", "turn_aborted"}


class CopiedHistory:
    """A copy comes right after the header. Only the newest format marks its end, and most give it new stamps."""

    def __init__(self, session: Session, created_ms: int, written_ms: int) -> None:
        self._id = session.id
        self._first_own_ordinal = session.subagent_history_start_ordinal
        self._created_ms = min(_born_ms(session.id) or created_ms, created_ms)
        self._last_ms = written_ms
        # A fork that names its base has copied nothing.
        self._copying = session.forked_from_id is not None and session.history_base is None
        self._in_task = False
        self._restamped_ms = 0  # of the last row, once a prompt has shown that the copy has new stamps
        self._prompt: Row | None = None

    def own_rows(self, row: Row, time_ms: int) -> list[Row]:
        """Empty as long as the copy lasts."""
        if self._first_own_ordinal is not None and row.ordinal is not None:
            return [row] if row.ordinal >= self._first_own_ordinal else []
        if row.type == "session_meta" and row.payload.id != self._id:
            self._copying = True
        if not self._copying:
            return [row]
        if (step_ms := self._restamped_ms - time_ms) > 0:  # the clock has been set back
            self._created_ms, self._last_ms = self._created_ms - step_ms, self._last_ms - step_ms
        if self._restamped_ms or (row.payload.type == "user_message" and time_ms >= self._created_ms):
            self._restamped_ms = time_ms
        paused = time_ms - max(self._last_ms, self._created_ms) >= COPY_GAP_MS
        if row.payload.type == "task_started":
            self._in_task, self._last_ms = True, time_ms
            return [row] if self._is_own_task(row, paused) else []
        return [] if self._in_task else self._untasked(row, time_ms, paused)

    def _is_own_task(self, row: Row, paused: bool) -> bool:
        if (born_ms := _born_ms(row.payload.turn_id or "")) is not None:
            return born_ms >= self._created_ms
        started_s = row.payload.started_at
        return paused if started_s is None else started_s >= self._created_ms // 1000

    def _untasked(self, row: Row, time_ms: int, paused: bool) -> list[Row]:
        """Where turns have no ids, the first own one is the first whose prompt or answer had to be waited for."""
        kind, prompt = row.payload.type, self._prompt
        if kind == "user_message":
            self._prompt, self._last_ms = row, time_ms
            return [row] if paused else []
        if prompt is not None and kind in _ANSWERS:
            self._prompt, self._last_ms = None, time_ms
            return [prompt, row] if paused else []
        if prompt is None and (kind in _ANSWERS or not paused):
            self._last_ms = time_ms
        return []


def _born_ms(identifier: str) -> int | None:
    return int(match[1] + match[2], 16) if (match := _UUID_V7.fullmatch(identifier)) else None
