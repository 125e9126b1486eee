"""Turn one log's rows into events."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol, TypeVar
from zlib import crc32

import msgspec
from msgspec import Raw, json

from cvp_exporter import events as ev
from cvp_exporter.events import CAPTURE_CHARS, EXCERPT_CHARS, PROMPT_CHARS
from cvp_exporter.sources.dsh import rows, vocabulary
from cvp_exporter.sources.dsh.vocabulary import TOOL_KINDS, clean_provider
from cvp_exporter.sources.lenient import lenient
from cvp_exporter.sources.names import call_id as _call_id
from cvp_exporter.sources.names import clean, error_code

# An enum's members are slow to look up.
_SHELL, _DELEGATE, _OTHER, _ERROR = ev.ToolKind.SHELL, ev.ToolKind.DELEGATE, ev.ToolKind.OTHER, ev.EndReason.ERROR
_STARTED_CHILD = re.compile(r"started subagent ([\w.~-]{1,128})")
_arguments = lenient(rows.Arguments, rows.Arguments())
_NO_USAGE = ev.Usage()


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
        self.offered: set[int] = set()  # checksums of the names of tools that plugins added
        self.unanswered: ev.StepEnded | None = None  # held back until the next row tells why
        self._prompt_chars = (0, PROMPT_CHARS, CAPTURE_CHARS)[detail]
        self._excerpt_chars = (0, EXCERPT_CHARS, EXCERPT_CHARS)[detail]
        self._text_chars = (0, EXCERPT_CHARS, CAPTURE_CHARS)[detail]
        self._argument_chars = (0, 0, CAPTURE_CHARS)[detail]
        self._asking = self._answered = False
        self._first_chunk_ms: int | None = None  # v0 and v1 log a stream as rows of its own
        self._finish: str | None = None
        self._tokens: rows.Tokens | None = None
        self._delegations: set[str] = set()

    def explain(self, row: Row) -> list[ev.Event]:
        """The end of a step whose request got no answer. v0 logs a crash, a failure and a cancellation alike."""
        ended, self.unanswered = self.unanswered, None
        assert ended is not None
        event = self._turn_end(row) if TRANSLATIONS[type(row)] is Translator._turn_end else None
        error_type = event.error_type if isinstance(event, ev.TurnEnded) else None
        if isinstance(event, ev.TurnEnded) and event.reason is ev.EndReason.INTERRUPTED:
            if self._tokens is None:
                return [ended]
            error_type = str(event.reason)
        return [self._failed(ended.time_ms, error_type), ended]

    @reads(rows.Place, "turn/start")
    def _turn_start(self, row: Row) -> ev.Event:
        self._asking, self._tokens = False, None
        return ev.TurnStarted(row.time, row.data.turn)

    @reads(rows.Place, "turn/end")
    def _turn_end(self, row: Row) -> ev.Event:
        reason: rows.Reason = row.data.reason or rows.Reason()
        ended = vocabulary.END_REASONS.get(reason.kind, ev.EndReason.OTHER)
        failure = reason.error or reason.failure or rows.Failure(reason.code)
        return ev.TurnEnded(row.time, row.data.turn, ended, _error_type(failure) if ended is _ERROR else None)

    @reads(rows.Place, "step/start")
    def _step_start(self, row: Row) -> ev.Event:
        self._first_chunk_ms = self._finish = self._tokens = None
        self._asking, self._answered = True, False
        if self._delegations:
            self._delegations.clear()
        return ev.StepStarted(row.time, row.data.turn, row.data.step)

    @reads(rows.Place, "step/end")
    def _step_end(self, row: Row) -> ev.Event | None:
        ended = ev.StepEnded(row.time, row.data.turn, row.data.step)
        if not self._asking:
            return ended
        self.unanswered, self._asking = ended, False
        return None

    @reads(rows.Steering, "user/message", "steering/message")
    def _message(self, row: Row) -> ev.Event | None:
        message: rows.Message = row.data.message or row.data
        if type(row.surface_op) is dict or (source := message.source) is None:
            return None
        text = "\n".join([block.text for block in message.content if block.type == "text"])
        if source.kind in vocabulary.PERSONS_MESSAGES:
            return ev.Prompted(row.time, text[: self._prompt_chars], len(text))
        if (source.plugin or source.kind.removeprefix("plugin:")) == vocabulary.ANCHOR_PLUGIN:
            return ev.SoftCut(row.time, message.id)
        return ev.Notified(row.time, text[: self._excerpt_chars] if source.kind == vocabulary.SKILL_MESSAGE else "")

    @reads(rows.Route, "request/context")
    def _route(self, row: Row) -> ev.Event:
        return ev.ModelSelected(row.time, clean_provider(row.data.provider), clean(row.data.model))

    @reads(rows.RequestHeader, "request/header")
    def _request_header(self, row: Row) -> None:
        if (header := row.data.header) is not None:
            self.offered = {crc32(tool.name.encode()) for tool in header.tools if tool.name not in TOOL_KINDS}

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
        elif chunk.usage is not None:
            self._tokens = chunk.usage
        elif self._first_chunk_ms is None and chunk.type.endswith("-delta"):
            self._first_chunk_ms = row.time
        return None

    def _read_stream(self, answer: rows.Answer) -> rows.Reason | None:
        stream = answer.stream
        for entry in stream:
            if entry.chunk is None or entry.chunk.type.endswith("-delta"):
                self._first_chunk_ms = entry.time0 or entry.time
                break
        if answer.usage is not None:
            self._tokens = answer.usage
        else:
            self._tokens = next((e.chunk.usage for e in reversed(stream) if e.chunk and e.chunk.usage), self._tokens)
        return stream[-1].chunk.reason if stream and stream[-1].chunk else None

    def _failed(self, time_ms: int, error_type: str | None) -> ev.Event:
        usage = _usage(self._tokens)
        event = ev.RequestFailed(time_ms, error_type, self._first_chunk_ms, None if usage == _NO_USAGE else usage)
        self._first_chunk_ms, self._tokens, self._asking = None, None, False
        return event

    @reads(rows.Answer, "assistant/attempt")
    def _attempt(self, row: Row) -> ev.Event:
        reason = self._read_stream(row.data)
        return self._failed(row.time, _error_type(reason.failure) if reason and reason.kind == "error" else None)

    @reads(rows.Answer, "assistant/message")
    def _reply(self, row: Row) -> ev.Event | None:
        if type(row.surface_op) is dict:  # an old answer, logged again by compaction
            return None
        answer: rows.Answer = row.data
        message = answer.message or rows.Message("", answer.content or [], answer.provenance)
        reason = self._read_stream(answer)
        finish = "aborted" if answer.interrupted else reason.kind if reason else self._finish
        text, thinking, calls = "", "", 0
        for block in message.content:
            if (kind := block.type) == "tool-call":
                calls += 1
            elif kind == "text":
                text += block.text
            elif kind == "reasoning" and not thinking:
                thinking = block.text[: self._excerpt_chars]
        source = message.source or rows.Source()
        state = source.replay_state
        served = (state.response or state).response_model if type(state) is rows.ReplayState else None
        event = ev.Replied(
            row.time,
            vocabulary.FINISH_REASONS.get(finish or ""),
            _usage(self._tokens),
            self._first_chunk_ms,
            clean_provider(source.provider),
            clean(source.model),
            text[: self._text_chars],
            len(text),
            calls,
            clean(served) if served else "",
            thinking,
        )
        self._first_chunk_ms = self._tokens = None
        self._asking, self._answered = False, True
        return event

    @reads(rows.Retry, "llm/retry")
    def _retry(self, row: Row) -> ev.Event:
        self._asking = False
        return ev.RetryScheduled(row.time, row.data.retry, row.data.delay_ms, _error_type(row.data.failure))

    @reads(Raw, "llm/retry-started")
    def _retry_started(self, row: Row) -> ev.Event:
        self._asking = True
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
        kind = TOOL_KINDS.get(name)
        subject = label = ""
        if kind is _SHELL:
            given = _arguments(arguments)
            subject, label = given.command, given.description[: self._excerpt_chars]
        elif kind is _DELEGATE:
            subject = _arguments(arguments).description
            label = subject[: self._excerpt_chars]
            self._delegations.add(call_id)
        return ev.ToolStarted(
            time_ms,
            _call_id(call_id),
            name if kind else clean(name),
            kind or _OTHER,
            # A model words the description of one command differently each time.
            hash((name, subject if subject and kind is _SHELL else arguments)),
            len(arguments),
            subject[:EXCERPT_CHARS],
            parent_id,
            arguments[: self._argument_chars],
            kind is not None or crc32(name.encode()) in self.offered,
            label,
        )

    @reads(rows.Result, "tool/result")
    def _result(self, row: Row) -> ev.Event | None:
        if type(row.surface_op) is dict:  # an old result, logged again by compaction
            return None
        message: rows.ResultMessage = row.data.message or row.data
        call_id = (message.source and message.source.call_id) or message.tool_call_id or row.data.call_id
        failed = message.is_error or (bool(message.content) and message.content[0].is_error)
        return self._ended(row, call_id, failed, message.content)

    @reads(rows.NestedResult, "tool/ptc-dispatch", "tool/code-dispatch")
    def _nested_result(self, row: Row) -> ev.Event:
        return self._ended(row, row.data.sub_call_id, row.data.is_error, row.data.content)

    def _ended(self, row: Row, call_id: str, failed: bool, content: Sequence[rows.ResultBlock]) -> ev.Event:
        error_type = _error_type(row.data.error) if failed else None
        output = ""
        for block in content:
            output += block.text
            for nested in block.content:
                output += nested.text
        started = _STARTED_CHILD.match(output) if call_id in self._delegations else None
        return ev.ToolEnded(
            row.time,
            _call_id(call_id),
            error_type,
            started[1] if started else None,
            output[: self._text_chars],
            len(output),
            error_type not in vocabulary.ERRORS_OF_ANY_NAME,
        )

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
        failed = row.data.error != rows.NOTHING
        self._first_chunk_ms, self._asking = None, self._asking or not (failed or self._answered)
        return ev.CompactionEnded(row.time, clean(row.data.compaction_id), failed)

    @reads(rows.Descriptor, "subagent/descriptor")
    def _descriptor(self, row: Row) -> ev.Event:
        return ev.Labelled(row.time, (row.data.label or "")[:EXCERPT_CHARS])

    @reads(rows.SeedEnd, "session/end-seed")
    def _seed_end(self, row: Row) -> None:
        self.seed_ended |= row.data.inherited

    @reads(Raw, *vocabulary.IGNORED_ROWS)
    def _ignored(self, row: Row) -> None:
        return None


ROW_TYPES: dict[str, Callable[..., Row]] = {row.__struct_config__.tag: row for row in TRANSLATIONS}  # type: ignore[attr-defined]
SkippedRow = ROW_TYPES[vocabulary.IGNORED_ROWS[0]]
row_decoder: json.Decoder[Row] = json.Decoder(reduce(operator.or_, TRANSLATIONS))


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
