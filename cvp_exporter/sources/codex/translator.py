"""Turn a session's own rows into events."""

from collections.abc import Callable
from enum import IntEnum

from msgspec import Struct

from cvp_exporter import events as ev
from cvp_exporter.sources import names
from cvp_exporter.sources.codex import tools
from cvp_exporter.sources.codex.parsing import text_of
from cvp_exporter.sources.codex.rows import NOTHING, Row
from cvp_exporter.sources.codex.steps import Settings, Steps
from cvp_exporter.sources.codex.tokens import Meter

STEERING_MS = 1000  # without turn rows, a message that comes this soon after a step's outputs had been waiting for them
UUID_CHARS = 36

Translate = Callable[["Translator", Row, int], None]
TRANSLATIONS: dict[str, Translate] = {}


def reads(*types: str) -> Callable[[Translate], Translate]:
    """Declare which types of payload, or of row where a payload has none, a method translates."""

    def register(method: Translate) -> Translate:
        TRANSLATIONS.update(dict.fromkeys(types, method))
        return method

    return register


class Stage(IntEnum):
    BETWEEN = 0
    ANNOUNCED = 1  # a task has started, which may yet prove to be no turn: a manual compaction, or a user's command
    TASK = 2
    UNTASKED = 3  # a turn that no row announced, as in 0.98


class Memory(Struct, array_like=True):
    """All that carries over from one turn to the next."""

    meter: Meter
    settings: Settings
    turns: int = 0
    stage: Stage = Stage.BETWEEN


class _Unshown(Struct, frozen=True):
    """The tokens of an answer that the user was not shown. The next row tells whether it was a summary."""

    usage: ev.Usage
    time_ms: int
    model: str


_BETWEEN, _ANNOUNCED, _TASK, _UNTASKED = Stage  # an enum's members are slow to look up


class Translator:
    def __init__(self, session: ev.SessionInfo, detail: ev.Detail, memory: Memory) -> None:
        self.events: list[ev.Event] = []
        self.memory = memory
        self.unshown: _Unshown | None = None
        self._session, self._detail = session, detail
        self.steps = Steps(self.events, detail, memory.settings)
        self.steps.turn = memory.turns
        self._task_id, self._task_ms = "", 0
        self._held: list[ev.Event] = []  # a compaction, until it is known whether its task is a turn
        self._prompted = self._shown = self._woken = False
        self._error_type: str | None = None
        self._responses: set[str] = set()

    def inherit(self, row: Row) -> None:
        """Of a copied row, only totals and settings matter."""
        if row.payload.info is not None:
            self.memory.meter.count(row.payload.info, "")
        elif row.type == "turn_context" or row.payload.thread_settings is not None:
            self.memory.settings.update(row.payload)

    def _begin(self, time_ms: int) -> None:
        """Make sure that a turn is open."""
        memory = self.memory
        if memory.stage is _ANNOUNCED:
            turn_id, time_ms, memory.stage = self._task_id, self._task_ms, _TASK
        elif memory.stage is _BETWEEN:
            turn_id, memory.stage = "", _UNTASKED
        else:
            return
        memory.turns += 1
        if len(turn_id) != UUID_CHARS:  # as a server, Codex takes the number of the client's request
            turn_id = f"{self._session.id}@{time_ms}"
        self.events += [ev.TurnStarted(time_ms, memory.turns, turn_id), memory.settings.selected(time_ms), *self._held]
        self.steps.begin_turn(memory.turns, self.events[-1].time_ms)
        self._held, self._responses = [], set()
        self._prompted, self._error_type = False, None

    def _work(self, time_ms: int) -> None:
        """Before any part of an answer."""
        memory = self.memory
        if self.unshown is not None:
            self._bill_unshown()
        if memory.stage is _TASK and self._prompted:
            return
        if memory.stage is _BETWEEN and memory.turns:
            memory.stage, self.steps.last_ms = _UNTASKED, time_ms
        else:
            self._begin(time_ms)
            if not self._prompted:
                self._prompted = True
                self.events.append(ev.Notified(self.steps.last_ms))

    def _bill_unshown(self) -> None:
        unshown, self.unshown = self.unshown, None
        if unshown is not None:
            self._work(unshown.time_ms)
            self.steps.bill(unshown.usage, unshown.time_ms, unshown.model)

    def _end(self, time_ms: int, reason: ev.EndReason, error_type: str | None = None) -> None:
        if self.memory.stage is _ANNOUNCED:
            self.events += self._held
        elif self.memory.stage is not _BETWEEN:
            if reason is not ev.EndReason.INTERRUPTED:
                self.steps.close(time_ms, error_type)
            self.events.append(ev.TurnEnded(time_ms, self.memory.turns, reason, error_type))
        self.memory.stage, self.steps.step, self._held = _BETWEEN, None, []

    @reads("task_started", "turn_started")
    def _task_started(self, row: Row, time_ms: int) -> None:
        self._bill_unshown()
        self._end(self.steps.last_ms, ev.EndReason.INTERRUPTED)
        self._task_id, self._task_ms = names.clean(row.payload.turn_id or ""), time_ms
        self.memory.stage, self._shown = _ANNOUNCED, False

    @reads("task_complete", "turn_complete")
    def _task_complete(self, row: Row, time_ms: int) -> None:
        self._bill_unshown()
        payload = row.payload
        if payload.error is not None:
            info = payload.error.get("codex_error_info") if isinstance(payload.error, dict) else None
            self._end(time_ms, ev.EndReason.ERROR, _error_type(info))
        elif row.ordinal is None and payload.last_agent_message == NOTHING and self.steps.unanswered:
            self._end(time_ms, ev.EndReason.ERROR, self._error_type or ev.OTHER_ERROR)
        else:
            self._end(time_ms, ev.EndReason.COMPLETED)

    @reads("turn_aborted")
    def _turn_aborted(self, row: Row, time_ms: int) -> None:
        self._bill_unshown()
        self._end(time_ms, ev.EndReason.ABORTED)

    @reads("error")
    def _error(self, row: Row, time_ms: int) -> None:
        self._error_type = _error_type(row.payload.codex_error_info)

    @reads("turn_context")
    def _turn_context(self, row: Row, time_ms: int) -> None:
        """A manual compaction logs one too, but only when it is over."""
        memory = self.memory
        memory.settings.update(row.payload)
        if memory.stage >= _TASK:
            self.events.append(memory.settings.selected(time_ms))
        elif memory.stage is _ANNOUNCED and not self._held:
            self._begin(time_ms)

    @reads("thread_settings_applied")
    def _thread_settings(self, row: Row, time_ms: int) -> None:
        if row.payload.thread_settings is not None:
            self.memory.settings.update(row.payload)

    @reads("user_message")
    def _user_message(self, row: Row, time_ms: int) -> None:
        self._bill_unshown()
        step = self.steps.step
        if self.memory.stage is _UNTASKED and not (step and step.number > 1 and time_ms - step.start_ms < STEERING_MS):
            self.memory.stage = _BETWEEN
        self._prompt(text_of(row.payload.message), time_ms)

    def _prompt(self, text: str, time_ms: int) -> None:
        chars = (0, ev.PROMPT_CHARS, ev.CAPTURE_CHARS)[self._detail]
        self._ask(ev.Prompted(time_ms, text[:chars], len(text)))

    def _ask(self, message: ev.Event) -> None:
        self._bill_unshown()
        self._begin(message.time_ms)
        self.events.append(message)
        self._prompted, self.steps.last_ms = True, message.time_ms
        if self.steps.step is None:
            self.steps.request(message.time_ms)

    @reads("inter_agent_communication_metadata")
    def _mail_follows(self, row: Row, time_ms: int) -> None:
        self._woken = row.payload.trigger_turn

    @reads("agent_message")
    def _agent_message(self, row: Row, time_ms: int) -> None:
        """The event shows an answer to the user. The item of the same name is mail from another agent."""
        if row.type == "event_msg":
            self._shown = True
        elif self.memory.stage is not _BETWEEN:
            if self._woken and self._session.subagent:
                self._prompt(text_of(row.payload.content), time_ms)
            elif self.steps.step is None or self.steps.step.answer_ms is None:
                self._ask(ev.Notified(time_ms))

    @reads("message")
    def _message(self, row: Row, time_ms: int) -> None:
        payload = row.payload
        if payload.role == "assistant":
            # A review's findings are added to the history outside any turn.
            if self.memory.stage >= _TASK or (self._shown and self.memory.stage is _ANNOUNCED):
                self._work(time_ms)
                self.steps.said(payload, time_ms)
        elif self._prompted and self.memory.stage >= _TASK and b"<skill>" in bytes(memoryview(payload.content)[:64]):
            text = text_of(payload.content)[: ev.EXCERPT_CHARS] if self._detail else ""
            self.events.append(ev.Notified(self.steps.last_ms, text))

    @reads("reasoning")
    def _reasoning(self, row: Row, time_ms: int) -> None:
        if self.memory.stage >= _TASK:
            self._work(time_ms)
            self.steps.thought(row.payload, time_ms)

    @reads("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
    def _call(self, row: Row, time_ms: int) -> None:
        self._work(time_ms)
        self.steps.called(row.payload, time_ms)

    @reads("web_search_call", "image_generation_call")
    def _hosted_call(self, row: Row, time_ms: int) -> None:
        self._work(time_ms)
        self.steps.hosted(row.payload, time_ms)

    @reads("function_call_output", "custom_tool_call_output", "tool_search_output")
    def _output(self, row: Row, time_ms: int) -> None:
        self.steps.returned(row.payload, time_ms)

    @reads(*(kind for kind in tools.ITEMS if kind.islower()))
    def _call_ended(self, row: Row, time_ms: int) -> None:
        if self.unshown is None and row.payload.turn_id in (None, self._task_id):
            self.steps.completed(row.payload, row.payload, time_ms)

    @reads("item_completed")
    def _item(self, row: Row, time_ms: int) -> None:
        payload, item = row.payload, row.payload.item
        if item is None:
            return
        if item.type == "UserMessage":
            self._prompt(text_of(item.content), time_ms)
        elif item.type in tools.ITEMS:
            # A process that outlives its turn is reported when it exits, which may be many turns later.
            if self.unshown is None and payload.turn_id in (None, self._task_id):
                self.steps.completed(item, payload, time_ms)
        elif item.type in ("Reasoning", "AgentMessage", "Plan"):
            self._shown |= item.type != "Reasoning"
            if (step := self.steps.step) is not None and step.answer_ms is None and step.first_chunk_ms is None:
                step.first_chunk_ms = payload.started_at_ms

    @reads("token_usage_record")
    def _record(self, row: Row, time_ms: int) -> None:
        payload, step = row.payload, self.steps.step
        answered = step is not None and step.answer_ms is not None and not step.billed
        if payload.usage is not None and (answered or payload.response_id not in self._responses):
            usage = self.memory.meter.record(payload.usage, self.memory.settings.tier)
            self._bill(usage, time_ms, names.clean(payload.model or ""))
            self._responses.update([payload.response_id] if payload.response_id else [])

    @reads("token_count")
    def _count(self, row: Row, time_ms: int) -> None:
        info, memory = row.payload.info, self.memory
        if info is not None and (usage := memory.meter.count(info, memory.settings.tier)) is not None:
            self._bill(usage, time_ms, "")

    def _bill(self, usage: ev.Usage, time_ms: int, model: str) -> None:
        step, shown, self._shown = self.steps.step, self._shown, False
        if not shown and (step is None or step.billed or not step.calls):
            self._bill_unshown()
            self.unshown = _Unshown(usage, time_ms, model)
            return
        self._work(time_ms)
        self.steps.bill(usage, time_ms, model)
        if self.memory.stage is _UNTASKED and (final := self.steps.final) is not None:
            if final.phase == "final_answer":
                self._end(time_ms, ev.EndReason.COMPLETED)
            else:
                self.events.append(ev.Rested(time_ms))
                self.memory.stage = _BETWEEN

    @reads("compacted")
    def _compacted(self, row: Row, time_ms: int) -> None:
        steps, settings, stage = self.steps, self.memory.settings, self.memory.stage
        summary, self.unshown, key = self.unshown, None, str(time_ms)
        began_ms = self._task_ms if stage is _ANNOUNCED else steps.step.start_ms if steps.step else None
        usage, model = (summary.usage, summary.model) if summary else (None, "")
        (self._held if stage is _ANNOUNCED else self.events).extend(
            [
                ev.CompactionStarted(time_ms, key, began_ms),
                ev.CompactionAnswered(time_ms, key, usage, settings.provider, model or settings.model),
                ev.CompactionEnded(time_ms, key, False),
            ]
        )
        steps.last_ms = time_ms if stage >= _TASK else steps.last_ms
        if (step := steps.step) is not None and not step.calls:  # what it has heard so far was the summary
            step.answer_ms = step.first_chunk_ms = step.phase = None
            step.text = step.thinking = ""


def _error_type(info: object) -> str:
    """It is a name, or an object whose only key is one."""
    code = next(iter(info), None) if isinstance(info, dict) else info
    return ev.OTHER_ERROR if code == "other" else names.error_code(code)
