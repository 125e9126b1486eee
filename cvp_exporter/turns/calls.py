"""What happens within a step: model requests, tool calls and approvals."""

import re
from collections.abc import Callable

from cvp_exporter import events as ev
from cvp_exporter.turns.state import (
    LOOP_CALLS,
    UNKNOWN_TOOL,
    ModelCall,
    Note,
    NoteKind,
    Pause,
    Step,
    ToolCall,
    Turn,
    Wait,
)

MAX_NOTES = 128  # per span, as in the OpenTelemetry SDK
MAX_TOOL_NAMES = 1000  # remembered for a session
QUEUED_RESULT_MS = 50  # a result logged this soon after an earlier call's may have been waiting for it

Price = Callable[[str, ev.Usage, int], float | None]  # of a model's tokens at an instant, in US dollars

_SLEEPS = re.compile(r"\s*(sleep|start-sleep)\b", re.IGNORECASE)
_ASK, _POLL = ev.ToolKind.ASK, ev.ToolKind.POLL  # an enum's members are slow to look up


def note(turn: Turn, kind: NoteKind, on: list[Note] | None = None, **details: str | int | float) -> None:
    notes = on if on is not None else turn.notes if turn.step is None else turn.step.notes
    if len(notes) < MAX_NOTES:
        notes.append(Note(turn.last_ms, kind, details))


def earlier(turn: Turn, stamp_ms: int, floor_ms: int) -> int:
    """A time that a later row reports, on the turn's clock."""
    return min(max(stamp_ms + turn.shift_ms, floor_ms), turn.last_ms)


class ModelCalls:
    def __init__(self, price: Price | None) -> None:
        self._price = price

    def end(self, step: Step, finish: str | None, first_chunk_ms: int | None) -> ModelCall:
        turn, start_ms = step.turn, step.request_start_ms
        if start_ms is None:  # a plugin asked again without logging a retry
            start_ms = step.model_calls[-1].end_ms if step.model_calls else step.start_ms
        if (
            first_chunk_ms is not None
            and not start_ms <= (first_chunk_ms := first_chunk_ms + turn.shift_ms) <= turn.last_ms
        ):
            first_chunk_ms = None
        step.request_start_ms = None
        step.attempts += 1
        call = ModelCall(
            start_ms, turn.last_ms, turn.provider, turn.model, step.attempts, None, first_chunk_ms, None, finish
        )
        step.model_calls.append(call)
        return call

    def replied(self, event: ev.Replied, step: Step) -> None:
        turn = step.turn
        if (call := self._known(step, event.id) if event.id else None) is None:
            call = self.end(step, event.finish, event.first_chunk_ms)
        else:
            call.end_ms, call.finish = turn.last_ms, event.finish
        call.id, call.response_model, call.identity = event.id, event.response_model, event.identity
        call.text = turn.answer = event.text
        step.reply, step.work_reply_ms = event, turn.work_event_ms
        if event.ended_ms is not None:
            call.end_ms = earlier(turn, event.ended_ms, call.start_ms)
            step.work_reply_ms = max(step.work_reply_ms - (turn.last_ms - call.end_ms), step.work_start_ms)
        self.bill(call, event.usage, turn)

    def failed(self, event: ev.RequestFailed, step: Step) -> None:
        call = self.end(step, "error" if event.error_type else "cancelled", event.first_chunk_ms)
        call.error_type = event.error_type
        self.bill(call, event.usage, step.turn)

    def aside(self, event: ev.AskedAside, turn: Turn | None) -> ModelCall:
        step = turn.step if turn else None
        if (call := self._known(step, event.id) if step else None) is None:
            start_ms, end_ms = min(event.began_ms or event.time_ms, event.time_ms), event.time_ms
            if turn is not None:
                start_ms, end_ms = earlier(turn, start_ms, (step or turn).start_ms), turn.last_ms
            call = ModelCall(start_ms, end_ms, event.provider, event.model, finish="stop", id=event.id)
            if step is not None:
                step.model_calls.append(call)
        call.identity = event.identity
        self.bill(call, event.usage, turn)
        return call

    def bill(self, call: ModelCall, usage: ev.Usage | None, turn: Turn | None) -> None:
        """Give a call its tokens and cost, in place of any that it had."""
        if usage is None or usage == call.usage:
            return
        if turn is not None and call.usage is not None:
            _add(turn, call.usage, call.cost_usd, -1)
        call.usage = usage
        if self._price is not None:
            call.cost_usd = self._price(call.response_model or call.model, usage, call.start_ms)
        if turn is not None:
            _add(turn, usage, call.cost_usd, 1)

    def _known(self, step: Step, call_id: str) -> ModelCall | None:
        for call in step.model_calls:
            if call.id == call_id:
                return call
        return None


def _add(turn: Turn, usage: ev.Usage, cost_usd: float | None, sign: int) -> None:
    turn.input_tokens += sign * usage.input
    turn.output_tokens += sign * usage.output
    if cost_usd is None:
        turn.unpriced_tokens += sign * (usage.input + usage.output)
    else:
        turn.cost_usd += sign * cost_usd


class ToolCalls:
    def __init__(self) -> None:
        self._existing: set[str] = set()  # tools that have run
        self._fingerprint: int | None = None

    def started(self, event: ev.ToolStarted, step: Step) -> None:
        turn = step.turn
        # Some providers give every call of a step the same id.
        key = event.call_id if event.call_id not in step.calls else f"{event.call_id}#{len(step.calls)}"
        name = event.name if event.known or event.name in self._existing else UNKNOWN_TOOL
        call = step.calls[key] = step.running[key] = ToolCall(event, name, turn.last_ms, turn.work_event_ms)
        if event.began_ms is not None:
            call.start_ms = earlier(turn, event.began_ms, step.start_ms)
            call.work_start_ms = max(call.work_start_ms - (turn.last_ms - call.start_ms), step.work_start_ms)
        turn.tool_calls += 1
        if event.kind is _ASK:
            turn.waiting_for[key] = Pause(turn.last_ms, wait=Wait.QUESTION)
        if event.parent_id is not None:
            return
        if event.fingerprint != self._fingerprint or not turn.repeats:
            self._fingerprint, turn.repeats = event.fingerprint, 1
        elif event.kind is not _POLL and not _SLEEPS.match(event.subject):
            turn.repeats += 1
            if turn.repeats == LOOP_CALLS:
                turn.loops += 1
                note(turn, NoteKind.LOOP, tool=name, calls=LOOP_CALLS)

    def ended(self, event: ev.ToolEnded, step: Step) -> None:
        if (call := step.running.pop(key := event.call_id, None)) is None:
            key = next((key for key, each in step.running.items() if each.started.call_id == event.call_id), "")
            if (call := step.running.pop(key, None)) is None:
                return
        turn = step.turn
        call.end_ms, call.work_end_ms = turn.last_ms, turn.work_event_ms
        call.error_type, call.output, call.output_chars = event.error_type, event.output, event.output_chars
        if event.ended_ms is not None:
            call.end_ms = earlier(turn, event.ended_ms, call.start_ms)
            call.work_end_ms = max(call.work_end_ms - (turn.last_ms - call.end_ms), call.work_start_ms)
        elif (before := step.last_ended) is not None and before.end_ms is not None:
            call.end_is_upper_bound = (
                before.start_ms <= call.start_ms < before.end_ms
                and turn.last_ms - before.end_ms <= QUEUED_RESULT_MS
                and before.started.parent_id == call.started.parent_id
                and event.error_type != ev.OUTCOME_UNKNOWN
            )
        if call.name is UNKNOWN_TOOL and event.exists and event.error_type != ev.OUTCOME_UNKNOWN:
            call.name = call.started.name
            if len(self._existing) < MAX_TOOL_NAMES:
                self._existing.add(call.name)
        step.last_ended = call
        turn.tool_errors += event.error_type is not None
        if turn.waiting_for:
            turn.waiting_for.pop(key, None)
