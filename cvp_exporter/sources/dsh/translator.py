"""Turn one log's rows into events."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Raw, json

from cvp_exporter import events as ev
from cvp_exporter.events import CAPTURE_CHARS, EXCERPT_CHARS, PROMPT_CHARS
from cvp_exporter.sources.dsh import rows, vocabulary
from cvp_exporter.sources.dsh.vocabulary import clean_provider
from cvp_exporter.sources.lenient import lenient
from cvp_exporter.sources.names import call_id as _call_id
from cvp_exporter.sources.names import clean, error_code

_SHELL, _DELEGATE, _OTHER = ev.ToolKind.SHELL, ev.ToolKind.DELEGATE, ev.ToolKind.OTHER  # an enum's members are slow
_STARTED_CHILD = re.compile(r"started subagent ([\w.~-]{1,128})")
_arguments = lenient(rows.Arguments, rows.Arguments())
_text = lenient(str, "")
_nested_blocks = lenient(tuple[rows.ResultBlock, ...], ())


class Row(Protocol):
    seq: int
    time: int
    data: Any
    surface_op: object


Translate = Callable[["Translator", Any], ev.Event | None]
TRANSLATIONS: dict[type, Translate] = {}
T = TypeVar("T", bound=Translate)


def reads(data: object, *types: str, packed: bool = False) -> Callable[[T], T]:
    """Declare which types of row a method translates, and the shape of their data."""
    fields: list[Any] = [("time", rows.TimeMs), ("data", data), ("seq", int, 0), ("surface_op", Any, None)]
    rename = {"surface_op": "surfaceOp"} | ({"time": "time0", "seq": "seq0"} if packed else {})

    def register(method: T) -> T:
        for tag in types:
            TRANSLATIONS[msgspec.defstruct("Row", fields, tag=tag, rename=rename, gc=False)] = method
        return method

    return register


class Translator:
    """Holds the little that one row must remember for a later one."""

    def __init__(self, detail: ev.Detail) -> None:
        self.seed_ended = False
        self._capture = detail is ev.Detail.CONTENT
        self._first_chunk_ms: int | None = None  # v0 and v1 log a stream as rows of its own
        self._finish: str | None = None
        self._delegations: set[str] = set()

    @reads(rows.Place, "turn/start")
    def _turn_start(self, row: Row) -> ev.Event:
        return ev.TurnStarted(row.time, row.data.turn)

    @reads(rows.Place, "turn/end")
    def _turn_end(self, row: Row) -> ev.Event:
        reason: rows.Reason = row.data.reason or rows.Reason()
        ended = vocabulary.END_REASONS.get(reason.kind, ev.EndReason.OTHER)
        error_type = _error_type(reason.error or reason.failure) if ended is ev.EndReason.ERROR else None
        return ev.TurnEnded(row.time, row.data.turn, ended, error_type)

    @reads(rows.Place, "step/start")
    def _step_start(self, row: Row) -> ev.Event:
        self._first_chunk_ms = self._finish = None
        self._delegations.clear()
        return ev.StepStarted(row.time, row.data.turn, row.data.step)

    @reads(rows.Place, "step/end")
    def _step_end(self, row: Row) -> ev.Event:
        return ev.StepEnded(row.time, row.data.turn, row.data.step)

    @reads(rows.Message, "user/message")
    def _message(self, row: Row) -> ev.Event | None:
        message: rows.Message = row.data
        if isinstance(row.surface_op, dict) or message.source is None:
            return None
        if message.source.kind == "user":
            text = "\n".join([_text(block.text) for block in message.content if block.type == "text"])
            return ev.Prompted(row.time, text[: CAPTURE_CHARS if self._capture else PROMPT_CHARS], len(text))
        if (message.source.plugin or message.source.kind.removeprefix("plugin:")) == vocabulary.ANCHOR_PLUGIN:
            return ev.SoftCut(row.time, message.id)
        return ev.Notified(row.time)

    @reads(rows.Route, "request/context")
    def _route(self, row: Row) -> ev.Event:
        return ev.ModelSelected(row.time, clean_provider(row.data.provider), clean(row.data.model))

    @reads(Raw, "text-chunks", "reasoning-chunks", "tool-call-chunks", packed=True)
    def _packed_chunks(self, row: Row) -> None:
        if self._first_chunk_ms is None:
            self._first_chunk_ms = row.time

    @reads(rows.ChunkData, "assistant/chunk")
    def _chunk_row(self, row: Row) -> ev.Event | None:
        chunk: rows.Chunk = row.data.chunk
        if chunk.reason is not None:
            if chunk.reason.kind == "error":
                return self._failed(row.time, _error_type(chunk.reason.failure))
            self._finish = chunk.reason.kind
        elif self._first_chunk_ms is None and chunk.type.endswith("-delta"):
            self._first_chunk_ms = row.time
        return None

    def _read_stream(self, stream: Sequence[rows.StreamEntry]) -> rows.Reason | None:
        for entry in stream:
            if entry.chunk is None or entry.chunk.type.endswith("-delta"):
                self._first_chunk_ms = entry.time0 or entry.time
                break
        return stream[-1].chunk.reason if stream and stream[-1].chunk else None

    def _failed(self, time_ms: int, error_type: str | None) -> ev.Event:
        first_chunk_ms, self._first_chunk_ms = self._first_chunk_ms, None
        return ev.RequestFailed(time_ms, error_type, first_chunk_ms)

    @reads(rows.Answer, "assistant/attempt")
    def _attempt(self, row: Row) -> ev.Event:
        reason = self._read_stream(row.data.stream)
        return self._failed(row.time, _error_type(reason.failure) if reason and reason.kind == "error" else None)

    @reads(rows.Answer, "assistant/message")
    def _reply(self, row: Row) -> ev.Event | None:
        answer: rows.Answer = row.data
        if isinstance(row.surface_op, dict) or answer.message is None:
            return None
        reason = self._read_stream(answer.stream)
        finish = "aborted" if answer.interrupted else reason.kind if reason else self._finish
        text, calls = "", 0
        for block in answer.message.content:
            if block.type == "tool-call":
                calls += 1
            elif block.type == "text":
                text += _text(block.text)
        source = answer.message.source or rows.Source()
        first_chunk_ms, self._first_chunk_ms = self._first_chunk_ms, None
        return ev.Replied(
            row.time,
            vocabulary.FINISH_REASONS.get(finish or ""),
            _usage(answer.usage),
            first_chunk_ms,
            clean_provider(source.provider),
            clean(source.model),
            text[: CAPTURE_CHARS if self._capture else EXCERPT_CHARS],
            len(text),
            calls,
        )

    @reads(rows.Retry, "llm/retry")
    def _retry(self, row: Row) -> ev.Event:
        return ev.RetryScheduled(row.time, row.data.retry, row.data.delay_ms, _error_type(row.data.failure))

    @reads(Raw, "llm/retry-started")
    def _retry_started(self, row: Row) -> ev.Event:
        return ev.RetryStarted(row.time)

    @reads(rows.Call, "tool/call")
    def _call(self, row: Row) -> ev.Event:
        call: rows.Call = row.data
        return self._started(row.time, call.call_id, call.name, call.arguments, None)

    @reads(rows.NestedCall, "tool/ptc-dispatch-start", "tool/code-dispatch-start")
    def _nested_call(self, row: Row) -> ev.Event:
        call: rows.NestedCall = row.data
        arguments = json.encode(call.arguments, order="sorted").decode()
        return self._started(row.time, call.sub_call_id, call.name, arguments, _call_id(call.parent_call_id))

    def _started(self, time_ms: int, call_id: str, name: str, arguments: str, parent_id: str | None) -> ev.Event:
        kind = vocabulary.TOOL_KINDS.get(name, _OTHER)
        subject = ""
        if kind is _SHELL:
            subject = _arguments(arguments).command
        elif kind is _DELEGATE:
            subject = _arguments(arguments).description
            self._delegations.add(call_id)
        # A model words the description of one command differently each time.
        fingerprint = hash((name, subject if subject and kind is _SHELL else arguments))
        return ev.ToolStarted(
            time_ms,
            _call_id(call_id),
            clean(name),
            kind,
            fingerprint,
            len(arguments),
            subject[:EXCERPT_CHARS],
            parent_id,
            arguments[:CAPTURE_CHARS] if self._capture else "",
        )

    @reads(rows.Result, "tool/result")
    def _result(self, row: Row) -> ev.Event | None:
        if isinstance(row.surface_op, dict):  # an old result, logged again by compaction
            return None
        message: rows.ResultMessage = row.data.message
        failed = message.is_error or (bool(message.content) and message.content[0].is_error)
        return self._ended(row, message.source.call_id, failed, message.content)

    @reads(rows.NestedResult, "tool/ptc-dispatch", "tool/code-dispatch")
    def _nested_result(self, row: Row) -> ev.Event:
        return self._ended(row, row.data.sub_call_id, row.data.is_error, row.data.content)

    def _ended(self, row: Row, call_id: str, failed: bool, content: Sequence[rows.ResultBlock]) -> ev.Event:
        error_type = _error_type(row.data.error) if failed else None
        started = _STARTED_CHILD.match(_output(content)) if call_id in self._delegations else None
        output = _output(content)[:CAPTURE_CHARS] if self._capture else ""
        return ev.ToolEnded(row.time, _call_id(call_id), error_type, started[1] if started else None, output)

    @reads(rows.Job, "job/registered")
    def _job_registered(self, row: Row) -> ev.Event | None:
        return ev.JobChanged(row.time, _call_id(row.data.tool_call.call_id), True) if row.data.tool_call else None

    @reads(rows.Job, "job/settled")
    def _job_settled(self, row: Row) -> ev.Event | None:
        return ev.JobChanged(row.time, _call_id(row.data.tool_call.call_id), False) if row.data.tool_call else None

    @reads(rows.Plan, "todo/write")
    def _plan(self, row: Row) -> ev.Event:
        states = [todo.status for todo in row.data.todos]
        return ev.PlanChanged(row.time, len(states), states.count("completed"))

    @reads(rows.Approval, "approval/asked")
    def _approval_asked(self, row: Row) -> ev.Event:
        return ev.ApprovalAsked(row.time, row.data.id, row.data.call_id and _call_id(row.data.call_id))

    @reads(rows.Approval, "approval/decided")
    def _approval_decided(self, row: Row) -> ev.Event:
        return ev.ApprovalDecided(row.time, row.data.id, error_code(row.data.outcome))

    @reads(rows.Compaction, "compaction/start", "compact/start")
    def _compaction_start(self, row: Row) -> ev.Event:
        return ev.CompactionStarted(row.time, clean(row.data.compaction_id))

    @reads(rows.Compaction, "compaction/summary", "compact/summary")
    def _compaction_summary(self, row: Row) -> ev.Event:
        data: rows.Compaction = row.data
        return ev.CompactionAnswered(
            row.time, clean(data.compaction_id), _usage(data.usage), clean_provider(data.provider), clean(data.model)
        )

    @reads(rows.Compaction, "compaction/end", "compact/end")
    def _compaction_end(self, row: Row) -> ev.Event:
        self._first_chunk_ms = None
        return ev.CompactionEnded(row.time, clean(row.data.compaction_id), row.data.error != rows.NOTHING)

    @reads(rows.Descriptor, "subagent/descriptor")
    def _descriptor(self, row: Row) -> ev.Event:
        return ev.Labelled(row.time, (row.data.label or "")[:EXCERPT_CHARS])

    @reads(rows.SeedEnd, "session/end-seed")
    def _seed_end(self, row: Row) -> None:
        self.seed_ended |= row.data.inherited

    # Declared only because skipping a common row this way is quicker than failing on its unknown type.
    @reads(Raw, "agent/inbox/spliced", "request/header", "system/message", "session-log-deepseek/delivery-accepted")
    def _ignored(self, row: Row) -> None:
        return None


SkippedRow: Callable[..., Row] = next(
    row for row, translate in TRANSLATIONS.items() if translate is Translator._ignored
)
KNOWN_TYPES = {row.__struct_config__.tag for row in TRANSLATIONS}  # type: ignore[attr-defined]
decode_row: Callable[[bytes], Row] = json.Decoder(reduce(operator.or_, TRANSLATIONS)).decode


def _error_type(failure: rows.Failure | str | None) -> str:
    if not isinstance(failure, rows.Failure):
        failure = rows.Failure(message=failure)
    if isinstance(failure.message, str) and vocabulary.ANCHOR_HARD_STOP in failure.message:
        return "COT_ANCHOR_HARD_STOP"
    return error_code(failure.code)


def _usage(tokens: rows.Tokens | None) -> ev.Usage | None:
    if tokens is None:
        return None
    read, written = tokens.cache_read_tokens or 0, tokens.cache_write_tokens or 0
    whole_prompt = (tokens.input_tokens or 0) + read + written
    return ev.Usage(whole_prompt, tokens.output_tokens or 0, read, written, tokens.reasoning_tokens or 0)


def _output(content: Sequence[rows.ResultBlock]) -> str:
    return "".join(_text(block.text) or _output(_nested_blocks(block.content)) for block in content)
