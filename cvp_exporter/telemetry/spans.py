"""Finished steps and turns as OpenTelemetry spans."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import json
from opentelemetry.proto.trace.v1 import trace_pb2 as pb

from cvp_exporter.events import SessionInfo
from cvp_exporter.telemetry import attributes as a
from cvp_exporter.telemetry import encoding, ids
from cvp_exporter.telemetry.encoding import Span, attribute, attributes, content, nanoseconds
from cvp_exporter.turns.lineage import CallRef
from cvp_exporter.turns.state import UNKNOWN_TOOL, Finished, LooseCall, ModelCall, Note, Step, ToolCall, Turn

if TYPE_CHECKING:  # they are slow to import, and a backfill has no use for them
    from opentelemetry.trace import SpanContext

    from cvp_exporter.forecast.forecast import Forecast

# Some models write their calls' ids themselves, so one that could hold their words stays in the process.
_PLAIN_ID = re.compile(r"[\w.:|-]{1,128}", re.ASCII)
_CHAT = attributes({a.OPERATION: "chat", a.REQUEST_STREAM: True})
_TOOL = attributes({a.OPERATION: "execute_tool", a.TOOL_TYPE: "function"})
_CLIENT, _INTERNAL = pb.Span.SPAN_KIND_CLIENT, pb.Span.SPAN_KIND_INTERNAL


class SpanBuilder:
    """Text from an agent's log reaches a span only if `capture` says so for that agent.

    Each turn is a trace of its own or, with `parent`, a child of that span.
    """

    def __init__(self, capture: Callable[[str], bool] = lambda agent: False, parent: SpanContext | None = None) -> None:
        self.capture = capture
        self._parent = parent

    def build(
        self, finished: Finished, forecast: Forecast | None = None, started_by: CallRef | None = None
    ) -> list[Span]:
        if isinstance(finished, Step):
            trace = self._trace(finished.turn.session, finished.turn.key)
            return [trace.step(finished, forecast), *trace.calls(finished)]
        if isinstance(finished, Turn):
            return [self._trace(finished.session, finished.key).turn(finished, forecast, started_by)]
        return [self._trace(finished.session, finished.turn_key).loose_call(finished)]

    def _trace(self, session: SessionInfo, turn_key: str) -> _Trace:
        return _trace(session, turn_key, self.capture(session.agent), self._parent and _ids_of(self._parent))


def _ids_of(parent: SpanContext) -> tuple[int, int]:
    return parent.trace_id, parent.span_id


class _Trace:
    """Makes the spans of one turn. Their ids derive from its own trace's id, also where they join another trace."""

    def __init__(self, session: SessionInfo, turn_key: str, capture: bool, parent: tuple[int, int] | None) -> None:
        self._session, self._capture = session, capture
        self._own_id = ids.trace_id(turn_key)
        self._joined_id, self._root_parent = parent or (0, 0)
        self._id = self._joined_id or self._own_id
        self._turn_span = ids.turn_span_id(self._own_id)
        common = {a.CONVERSATION: session.id, a.WORKSPACE: session.workspace, a.AGENT_NAME: session.agent}
        self._common = pb.Span(trace_id=self._id.to_bytes(16)).SerializeToString() + attributes(common)

    def turn(self, turn: Turn, forecast: Forecast | None, started_by: CallRef | None) -> Span:
        values: dict[str, encoding.Value] = {
            a.OPERATION: "invoke_agent",
            a.TURN_NUMBER: turn.number,
            a.TURN_ORIGIN: str(turn.origin),
            a.TURN_END_REASON: str(turn.reason),
            a.TURN_STEPS: turn.steps,
            a.TURN_TOOL_CALLS: turn.tool_calls,
            a.TURN_WORKING_SECONDS: turn.work_event_ms / 1000,
            a.TURN_INPUT_TOKENS: turn.input_tokens,
            a.TURN_OUTPUT_TOKENS: turn.output_tokens,
            a.TURN_SOFT_CUTS: turn.soft_cuts,
            a.TURN_LOOPS: turn.loops,
        }
        if self._session.parent_id:
            values[a.PARENT_SESSION] = self._session.parent_id
        if turn.cost_usd:
            values[a.TURN_COST] = round(turn.cost_usd, 9)
        if turn.unpriced_tokens:
            values[a.TURN_UNPRICED_TOKENS] = turn.unpriced_tokens
        parts = [attributes(values), _forecast(forecast), _events(turn.notes), self._links(turn, started_by)]
        if self._capture and turn.prompt is not None:
            parts.append(_message(a.INPUT_MESSAGES, "user", turn.prompt.text))
        if self._capture and turn.answer:
            finish = "stop" if turn.error_type is None else "error"
            parts.append(_message(a.OUTPUT_MESSAGES, "assistant", turn.answer, finish_reason=finish))
        name = f"invoke_agent {self._session.agent}"
        return self._span(name, self._turn_span, self._root_parent, turn, turn.error_type, parts)

    def step(self, step: Step, forecast: Forecast | None) -> Span:
        error_type = step.model_calls[-1].error_type if step.model_calls else None
        parts = [attribute(a.STEP_NUMBER, step.number), _forecast(forecast), _events(step.notes)]
        return self._span("step", ids.step_span_id(self._own_id, step.key), self._turn_span, step, error_type, parts)

    def calls(self, step: Step) -> list[Span]:
        step_span, turn = ids.step_span_id(self._own_id, step.key), step.turn
        prompt = turn.prompt.text if self._capture and step.number == 1 and turn.prompt else ""
        spans = [self._chat(call, step.key, step_span, prompt) for call in step.model_calls]
        by_call_id: dict[str | None, int] = {}
        for key, call in step.calls.items():
            own = ids.tool_span_id(self._own_id, step.key, key)
            spans.append(self._tool(call, own, by_call_id.get(call.started.parent_id, step_span)))
            by_call_id[call.started.call_id] = own
        return spans

    def loose_call(self, loose: LooseCall) -> Span:
        return self._chat(loose.call, "", self._turn_span if loose.turn else self._root_parent, "")

    def _chat(self, call: ModelCall, step_key: str, parent: int, prompt: str) -> Span:
        parts = [_CHAT, attribute(a.PROVIDER, call.provider or "unknown")]
        if call.model:
            parts.append(attribute(a.REQUEST_MODEL, call.model))
        if call.response_model:
            parts.append(attribute(a.RESPONSE_MODEL, call.response_model))
        if call.compaction_id is not None:
            parts.append(attribute(a.COMPACTION_ID, call.compaction_id))
        elif call.attempt:
            parts.append(attribute(a.ATTEMPT, call.attempt))
        if call.finish is not None:
            parts.append(attribute(a.FINISH_REASONS, (call.finish,)))
        if call.first_chunk_ms is not None:
            parts.append(attribute(a.TIME_TO_FIRST_CHUNK, (call.first_chunk_ms - call.start_ms) / 1000))
        if (usage := call.usage) is not None:
            parts += attribute(a.INPUT_TOKENS, usage.input), attribute(a.OUTPUT_TOKENS, usage.output)
            if usage.cache_read:
                parts.append(attribute(a.CACHE_READ_TOKENS, usage.cache_read))
            if usage.cache_write:
                parts.append(attribute(a.CACHE_WRITE_TOKENS, usage.cache_write))
            if usage.reasoning:
                parts.append(attribute(a.REASONING_TOKENS, usage.reasoning))
        if call.cost_usd is not None:
            parts.append(attribute(a.COST, float(call.cost_usd)))
        if prompt and call.attempt:
            parts.append(_message(a.INPUT_MESSAGES, "user", prompt))
        if self._capture and call.text:
            parts.append(_message(a.OUTPUT_MESSAGES, "assistant", call.text, finish_reason=call.finish or "stop"))
        own = ids.chat_span_id(self._own_id, step_key, call)
        return self._span(f"chat {call.model}".rstrip(), own, parent, call, call.error_type, parts)

    def _tool(self, call: ToolCall, own: int, parent: int) -> Span:
        started = call.started
        parts = [_TOOL, attribute(a.TOOL_NAME, call.name), _events(call.notes)]
        # The agent makes up a nested call's id, and the conventions want only the model's. An id may repeat the name.
        if started.parent_id is None and call.name != UNKNOWN_TOOL and _PLAIN_ID.fullmatch(started.call_id):
            parts.append(attribute(a.TOOL_CALL_ID, started.call_id))
        if call.end_is_upper_bound:
            parts.append(attribute(a.END_IS_UPPER_BOUND, True))
        if call.job_running and call.error_type is None:
            parts.append(attribute(a.BACKGROUND, True))
        if self._capture:
            parts += content(a.TOOL_ARGUMENTS, started.arguments), content(a.TOOL_RESULT, call.output)
        return self._span(f"execute_tool {call.name}", own, parent, call, call.error_type, parts)

    def _links(self, turn: Turn, started_by: CallRef | None) -> bytes:
        targets = []
        if started_by is not None:
            theirs = ids.trace_id(started_by.turn_key)
            targets.append((theirs, ids.tool_span_id(theirs, started_by.step_key, started_by.call_key)))
        if turn.continues is not None:
            theirs = ids.trace_id(turn.continues)
            targets.append((theirs, ids.turn_span_id(theirs)))
        return encoding.links((self._joined_id or trace, span) for trace, span in targets) if targets else b""

    def _span(
        self,
        name: str,
        own: int,
        parent: int,
        timed: Turn | Step | ModelCall | ToolCall,
        error_type: str | None,
        parts: list[bytes],
    ) -> Span:
        if error_type is not None:
            parts += attribute(a.ERROR_TYPE, error_type), encoding.FAILED
        head = pb.Span(
            span_id=own.to_bytes(8),
            parent_span_id=parent.to_bytes(8) if parent else b"",
            name=encoding.utf8(name[: encoding.MAX_NAME_CHARS]),
            kind=_CLIENT if type(timed) is ModelCall else _INTERNAL,
            start_time_unix_nano=nanoseconds(timed.start_ms),
            end_time_unix_nano=nanoseconds(timed.end_ms or timed.start_ms),
        )
        return Span(self._id, own, b"".join([head.SerializeToString(), self._common, *parts]))


_trace = lru_cache(maxsize=256)(_Trace)


def _events(notes: Sequence[Note]) -> bytes:
    return b"".join(map(_event, notes)) if notes else b""


def _event(note: Note) -> bytes:
    name = f"cvp.{note.kind}"
    return encoding.event(name, note.time_ms, {f"{name}.{key}": value for key, value in note.details.items()})


def _forecast(forecast: Forecast | None) -> bytes:
    if forecast is None:
        return b""
    return attributes(
        {
            a.FORECAST_REMAINING: float(forecast.remaining_s),
            a.FORECAST_LOWER: float(forecast.lower_s),
            a.FORECAST_UPPER: float(forecast.upper_s),
            a.FORECAST_CONFIDENCE: str(forecast.confidence),
        }
    )


def _message(key: str, role: str, text: str, **more: str) -> bytes:
    parts = [{"type": "text", "content": encoding.utf8(text)}]
    return content(key, json.encode([{"role": role, "parts": parts, **more}]).decode())
