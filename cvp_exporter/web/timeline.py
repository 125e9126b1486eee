"""Where a turn's time went. It holds no text from the log, and its size does not depend on the turn's length."""

import heapq
from collections.abc import Iterator
from copy import copy
from enum import StrEnum

from msgspec import Struct, structs

from cvp_exporter.events import OUTCOME_UNKNOWN, EndReason, ToolKind
from cvp_exporter.turns.state import ModelCall, Note, NoteKind, Phase, Step, ToolCall, Turn, Wait
from cvp_exporter.usage.time_spent import time_spent
from cvp_exporter.views.sessions import SessionView, Tokens

MAX_ENTRIES = 1000  # the longest are kept; the sums count all
MAX_TOOLS = 20
UNLOGGED_WAIT_MS = 1000  # a smaller difference between two readings of a turn is only the time between them


class Lane(StrEnum):
    MODEL = "model"
    TOOL = "tool"
    WAITING = "waiting"


class Entry(Struct, frozen=True, gc=False, omit_defaults=True):
    kind: Lane
    name: str  # of the model or the tool, or what was waited for
    start_ms: int
    end_ms: int
    running: bool = False
    error_type: str | None = None
    compaction: bool = False
    tokens: Tokens | None = None
    cost_usd: float | None = None


class ToolSum(Struct, frozen=True, gc=False):
    name: str
    calls: int = 0
    seconds: float = 0


class Spent(Struct, frozen=True):
    """No instant counts twice, so these add up to the turn's length on the wall clock."""

    model: float
    tool: float
    waiting: float
    asleep: float
    other: float


class Timeline(Struct, frozen=True, kw_only=True):
    session: str
    turn: int
    started_ms: int
    until_ms: int
    outcome: EndReason | None
    error_type: str | None
    steps: int
    tokens: Tokens
    cost_usd: float | None
    unpriced_tokens: int
    spent_s: Spent
    tools: list[ToolSum]
    entries: list[Entry]
    omitted: int


class Tally:
    """Of one turn's steps, as they are read."""

    def __init__(self) -> None:
        self._longest: list[tuple[int, int, Entry]] = []  # a heap, by length and then by arrival
        self._entries = self._model_ms = self._tool_ms = self._reached_ms = 0
        self._tools: dict[str, ToolSum] = {}

    def copy(self) -> "Tally":
        twin = copy(self)
        twin._longest, twin._tools = self._longest.copy(), self._tools.copy()
        return twin

    def add(self, entry: Entry) -> None:
        self._entries += 1
        self._reached_ms = max(self._reached_ms, entry.end_ms)
        push = heapq.heappush if len(self._longest) < MAX_ENTRIES else heapq.heappushpop
        push(self._longest, (entry.end_ms - entry.start_ms, self._entries, entry))
        if entry.kind is Lane.TOOL:
            known = self._tools.get(entry.name, ToolSum(entry.name))
            seconds = round(known.seconds + (entry.end_ms - entry.start_ms) / 1000, 3)
            self._tools[entry.name] = ToolSum(entry.name, known.calls + 1, seconds)

    def add_step(self, step: Step, goes_on: bool = False) -> None:
        """With `goes_on`, the step was ended only to look at it, and what that cut off is in truth running."""
        spent = time_spent(step)
        self._model_ms += sum(spent.model_ms)
        self._tool_ms += spent.tool_ms
        for entry in _entries_of(step, goes_on):
            self.add(entry)

    def add_loose(self, call: ModelCall) -> None:
        self._model_ms += call.end_ms - call.start_ms
        self.add(_of_model(call, running=False))

    def add_thinking(self, turn: Turn) -> None:
        """Some logs tell of a request only with its answer, so the one that is under way has no entry yet."""
        since_ms = max(self._reached_ms, turn.start_ms)
        if since_ms < turn.last_ms:
            unexplained_ms = max(turn.work_event_ms - self._model_ms - self._tool_ms, 0)
            self._model_ms += min(turn.last_ms - since_ms, unexplained_ms)
            self.add(Entry(Lane.MODEL, turn.model, since_ms, turn.last_ms, running=True))

    def timeline(self, turn: Turn, view: SessionView) -> Timeline:
        """`turn` is as its log tells it. `view` is what the exporter saw, which includes waits that no log shows."""
        unlogged_ms = turn.work_event_ms - round(1000 * view.elapsed_s)
        unlogged_ms = min(unlogged_ms, self._tool_ms) if unlogged_ms >= UNLOGGED_WAIT_MS else 0
        entries = [entry for _, _, entry in sorted(self._longest, key=lambda each: (each[2].start_ms, each[1]))]
        omitted = self._entries - len(entries)
        if view.phase is Phase.WAITING and not any(each.running and each.kind is Lane.WAITING for each in entries):
            since_ms = max(turn.last_ms - round(1000 * (view.waiting_s or 0)), turn.start_ms)
            entries = [_stopped_at(each, since_ms) if each.running else each for each in entries]
            entries.append(Entry(Lane.WAITING, view.waiting_for or Wait.APPROVAL, since_ms, turn.last_ms, running=True))
        return Timeline(
            session=view.id,
            turn=view.turn,
            started_ms=turn.start_ms,
            until_ms=turn.last_ms,
            outcome=view.outcome,
            error_type=view.error_type,
            steps=turn.steps,
            tokens=view.tokens,
            cost_usd=view.cost_usd,
            unpriced_tokens=view.unpriced_tokens,
            spent_s=Spent(
                model=self._model_ms / 1000,
                tool=(self._tool_ms - unlogged_ms) / 1000,
                waiting=(turn.waited_ms + unlogged_ms) / 1000,
                asleep=turn.slept_ms / 1000,
                other=max(turn.work_event_ms - self._model_ms - self._tool_ms, 0) / 1000,
            ),
            tools=heapq.nlargest(MAX_TOOLS, self._tools.values(), key=lambda tool: tool.seconds),
            entries=entries,
            omitted=omitted,
        )


def _stopped_at(entry: Entry, time_ms: int) -> Entry:
    return structs.replace(entry, end_ms=max(time_ms, entry.start_ms), running=False)


def _entries_of(step: Step, goes_on: bool) -> Iterator[Entry]:
    end_ms = step.end_ms or step.start_ms
    for model_call in step.model_calls:
        yield _of_model(model_call, running=goes_on and model_call.was_cut_off)
    yield from _approvals(step.notes, end_ms, goes_on)
    for call in step.calls.values():
        approvals = list(_approvals(call.notes, end_ms, goes_on))
        yield from approvals
        if not any(each.running for each in approvals):  # until then it has not begun
            yield _of_tool(call, running=goes_on and call.error_type == OUTCOME_UNKNOWN)


def _of_model(call: ModelCall, running: bool) -> Entry:
    return Entry(
        Lane.MODEL,
        call.response_model or call.model,
        call.start_ms,
        call.end_ms,
        running=running,
        error_type=None if running else call.error_type,
        compaction=call.compaction_id is not None,
        tokens=Tokens(call.usage.input, call.usage.output) if call.usage else None,
        cost_usd=call.cost_usd,
    )


def _of_tool(call: ToolCall, running: bool) -> Entry:
    end_ms = call.end_ms or call.start_ms
    if call.started.kind is ToolKind.ASK:
        return Entry(Lane.WAITING, Wait.QUESTION, call.start_ms, end_ms, running)
    start_ms = end_ms - (call.work_end_ms - call.work_start_ms)  # it could not run before it was approved
    return Entry(Lane.TOOL, call.name, start_ms, end_ms, running, None if running else call.error_type)


def _approvals(notes: list[Note], end_ms: int, goes_on: bool) -> Iterator[Entry]:
    decided = (note.time_ms for note in notes if note.kind is NoteKind.APPROVAL_DECIDED)
    for note in notes:
        if note.kind is NoteKind.APPROVAL_ASKED:
            until_ms = next(decided, None)
            yield Entry(Lane.WAITING, Wait.APPROVAL, note.time_ms, until_ms or end_ms, goes_on and until_ms is None)
