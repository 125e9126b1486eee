"""Make steps of a turn's rows. No row starts a request, and where an answer's tokens come differs by version."""

from msgspec import Struct, field

from cvp_exporter import events as ev
from cvp_exporter.sources import names
from cvp_exporter.sources.codex import tools
from cvp_exporter.sources.codex.parsing import text_of
from cvp_exporter.sources.codex.rows import NOTHING, Item, Payload
from cvp_exporter.sources.codex.settings import Settings

ACTIVITY_MS = 5000  # parts of an answer give a sign of life at most this often
MIN_WAIT_MS = 1500  # a command's own duration leaves out its start-up, so less than this is no sign of a wait

_TEXT_CHARS = {ev.Detail.FACTS: 0, ev.Detail.WORDS: ev.EXCERPT_CHARS, ev.Detail.CONTENT: ev.CAPTURE_CHARS}


class Step(Struct, gc=False):
    number: int
    start_ms: int
    signalled_ms: int
    answer_ms: int | None = None  # of the latest part of the answer
    first_chunk_ms: int | None = None
    text: str = ""
    thinking: str = ""
    phase: str | None = None  # of the latest message
    calls: int = 0
    escalated: bool = False  # a call asked to run outside the sandbox
    awaited: dict[str, int] = field(default_factory=dict)  # calls without an output, and when each was made
    twins: list[str] = field(default_factory=list)  # further calls that the provider gave an awaited id
    ended: set[str] = field(default_factory=set)  # awaited calls whose end an item has told
    returned: bool = False  # an output has been logged, so the answer is over
    billed: bool = False


class Steps:
    """A step is presumed to begin with a prompt, or when the step before it has its outputs and its tokens."""

    def __init__(self, events: list[ev.Event], detail: ev.Detail, settings: Settings, turn: int) -> None:
        self.settings = settings
        self.step: Step | None = None
        self.turn = turn
        self.last_ms = 0  # of the last event
        self.final: Step | None = None  # the last step, if it gave an answer that calls for no other
        self._emit, self._detail, self._chars = events.append, detail, _TEXT_CHARS[detail]
        self._count = 0
        self._script_id = ""  # the latest call that runs a script, or waits for one

    def begin_turn(self, turn: int, time_ms: int) -> None:
        self.turn, self.last_ms, self._count = turn, time_ms, 0
        self.step = self.final = None

    def request(self, time_ms: int) -> Step:
        self._count += 1
        self.step, self.final, self.last_ms = Step(self._count, time_ms, time_ms), None, time_ms
        self._emit(ev.StepStarted(time_ms, self.turn, self._count, "", True))
        return self.step

    def answering(self, time_ms: int) -> Step:
        """The step that a part of an answer belongs to."""
        step = self.step
        if step is None or step.billed or (step.returned and not step.awaited):
            step = self.request(min(self.last_ms, time_ms))
        step.answer_ms = self.last_ms = time_ms
        return step

    def thought(self, payload: Payload, time_ms: int) -> None:
        step = self.answering(time_ms)
        # Most reasoning is logged only in encrypted form.
        if self._chars and not step.thinking and len(payload.summary) + len(payload.content) > 2 * len(NOTHING):
            step.thinking = (text_of(payload.summary) or text_of(payload.content))[: ev.EXCERPT_CHARS]
        self._signal(step, time_ms)

    def said(self, payload: Payload, time_ms: int) -> None:
        step = self.answering(time_ms)
        step.text += text_of(payload.content)
        step.phase = payload.phase or ""
        self._signal(step, time_ms)

    def _signal(self, step: Step, time_ms: int) -> None:
        if not 0 <= time_ms - step.signalled_ms < ACTIVITY_MS:
            step.signalled_ms = time_ms
            self._emit(ev.Activity(time_ms))

    def called(self, call: Payload, time_ms: int) -> None:
        step, arguments = self.answering(time_ms), tools.arguments_of(call)
        call_id = names.call_id(call.call_id or call.id or f"call-{step.number}-{step.calls}")
        step.calls += 1
        if call_id in step.awaited:
            step.twins.append(call_id)
        step.awaited[call_id] = time_ms
        if step.calls == 1:
            self._reply(step, None, time_ms)
        self._emit(tools.started(call, call_id, arguments, time_ms, self._detail))
        if self.settings.asks and "require_escalated" in arguments:
            step.escalated = True
        if (name := call.name) in ("exec", "wait"):
            self._script_id = call_id
        if name in ("exec", "update_plan") and (plan := tools.plan(name, arguments, time_ms)):
            self._emit(plan)

    def hosted(self, call: Payload, time_ms: int) -> None:
        """A tool that the provider ran while it answered. Only its end is logged."""
        call_id = names.call_id(call.id or f"{call.type}@{time_ms}")
        self.answering(time_ms)
        self._emit(tools.started(call, call_id, tools.arguments_of(call), time_ms, self._detail))
        self._emit(ev.ToolEnded(time_ms, call_id, tools.item_error(call), exists=False))

    def returned(self, payload: Payload, time_ms: int) -> None:
        step, call_id = self.step, names.call_id(payload.call_id or "")
        if step is None or (asked_ms := step.awaited.pop(call_id, None)) is None:
            return
        if call_id not in step.ended:
            result = tools.result(payload.output, self._chars)
            if step.escalated and step.calls == 1 and call_id != self._script_id:
                ran_ms = 0 if result.error_type is tools.DECLINED else result.wall_ms
                self._waited(asked_ms, asked_ms if ran_ms is None else time_ms - ran_ms)
            if result.goes_on:
                self._emit(ev.JobChanged(time_ms, call_id, True))
            error = result.error_type
            exists = error is not tools.UNSUPPORTED and error is not tools.ABORTED
            self._emit(ev.ToolEnded(time_ms, call_id, error, result.child_id, result.output, result.chars, exists))
        if call_id in step.twins:
            step.twins.remove(call_id)
            step.awaited[call_id] = asked_ms
            step.ended.discard(call_id)
        step.returned, self.last_ms = True, time_ms
        if step.billed and not step.awaited:
            self.request(time_ms)

    def completed(self, item: Item, payload: Payload, time_ms: int) -> None:
        """A call has ended. A direct one's output is logged only with that of the slowest call beside it."""
        step, call_id = self.step, names.call_id(item.call_id or item.event_id or item.id or "")
        if step is None:
            return
        ran_ms = item.duration.secs * 1000 + item.duration.nanos // 1_000_000 if item.duration else 0
        if (began_ms := step.awaited.get(call_id)) is None:
            # Nothing links an inner call to its script, so one that ends while no script runs has no place.
            if self._script_id not in step.awaited or not call_id.startswith("exec-"):
                return
            began_ms = time_ms - ran_ms
        error = tools.item_error(item)
        if self.settings.asks and (error is tools.DECLINED or (item.duration and item.command is not NOTHING)):
            asked_ms = payload.started_at_ms or (began_ms if step.escalated and step.calls == 1 else time_ms)
            self._waited(asked_ms, time_ms - ran_ms)
        if call_id in step.awaited:
            step.ended.add(call_id)
        else:
            began_ms = payload.started_at_ms or began_ms
            self._emit(tools.nested(item, call_id, self._script_id, time_ms, began_ms, self._detail))
        output, child_id = text_of(item.aggregated_output), tools.child_of(item)
        exists = error is None  # a model can make up the server of an MCP call, which then fails
        self._emit(ev.ToolEnded(time_ms, call_id, error, child_id, output[: self._chars], len(output), exists))
        self.last_ms = time_ms

    def bill(self, usage: ev.Usage | None, time_ms: int, model: str = "") -> None:
        step = self.step
        if step is None or step.billed:
            step = self.request(min(self.last_ms, time_ms))
        if not step.returned:
            step.answer_ms = time_ms
        self._reply(step, usage, time_ms, model)
        step.billed, self.last_ms = True, time_ms
        if not step.calls:
            self._emit(ev.StepEnded(time_ms, self.turn, step.number))
            self.step, self.final = None, step
        elif not step.awaited:
            self.request(time_ms)

    def summarised(self, time_ms: int) -> int:
        """The request under way was for a summary, and not the step's own. Gives the time at which it began."""
        step, began_ms, self.last_ms = self.step, self.last_ms, time_ms
        if step is None or step.calls:
            return began_ms
        self.step = Step(step.number, step.start_ms, time_ms)
        return step.start_ms

    def close(self, time_ms: int, error_type: str | None) -> None:
        """The turn ends. An answer without tokens was whole, failed or was cancelled."""
        step = self.step
        if step is not None and not step.calls:
            if error_type is not None:
                self._emit(ev.RequestFailed(time_ms, error_type, step.first_chunk_ms))
            elif step.answer_ms is not None and self.unanswered:
                step.answer_ms = time_ms
                self._reply(step, None, time_ms, finish="cancelled")
            elif step.answer_ms is not None:
                self._reply(step, None, time_ms)
        self.step = None

    @property
    def unanswered(self) -> bool:
        step = self.step
        return step is not None and (step.calls > 0 or step.phase in (None, "commentary"))

    def _reply(self, step: Step, usage: ev.Usage | None, time_ms: int, model: str = "", finish: str = "stop") -> None:
        settings = self.settings
        self._emit(
            ev.Replied(
                time_ms,
                "tool_call" if step.calls else finish,
                usage,
                step.first_chunk_ms,
                settings.provider,
                model or settings.model,
                step.text[: self._chars],
                len(step.text),
                step.calls,
                "",
                step.thinking,
                f"{step.number}@{step.start_ms}",
                step.answer_ms if step.answer_ms != time_ms else None,
            )
        )

    def _waited(self, since_ms: int, until_ms: int) -> None:
        if until_ms - since_ms >= MIN_WAIT_MS and until_ms > self.last_ms:
            self._emit(ev.Waited(until_ms, since_ms))
