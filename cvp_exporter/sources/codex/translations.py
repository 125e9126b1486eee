"""What each type of row means for the session's turns."""

from collections.abc import Callable

from cvp_exporter import events as ev
from cvp_exporter.sources import names
from cvp_exporter.sources.codex import tools
from cvp_exporter.sources.codex.parsing import text_of
from cvp_exporter.sources.codex.rows import NOTHING, Row
from cvp_exporter.sources.codex.turns import ANNOUNCED, BETWEEN, TASK, UNTASKED, Turns

STEERING_MS = 1000  # without turn rows, a message that comes this soon after a step's outputs had been waiting for them

Translate = Callable[[Turns, Row, int], None]
TRANSLATIONS: dict[str, Translate] = {}

_PROMPT_CHARS = {ev.Detail.FACTS: 0, ev.Detail.WORDS: ev.PROMPT_CHARS, ev.Detail.CONTENT: ev.CAPTURE_CHARS}


def reads(*types: str) -> Callable[[Translate], Translate]:
    """Declare which types of payload, or of row where a payload has none, a function translates."""

    def register(translate: Translate) -> Translate:
        TRANSLATIONS.update(dict.fromkeys(types, translate))
        return translate

    return register


def inherit(turns: Turns, row: Row) -> None:
    """Of a copied row, only totals and settings matter."""
    if row.payload.info is not None:
        turns.meter.count(row.payload.info, "")
    elif row.type == "turn_context":
        turns.settings.take_context(row.payload)
    else:
        turns.settings.take_tier(row.payload)


@reads("task_started", "turn_started")
def _task_started(turns: Turns, row: Row, time_ms: int) -> None:
    turns.announce(names.clean(row.payload.turn_id or ""), time_ms)
    if (attribution := row.payload.turn_attribution) is not None and attribution.turn_trigger:
        turns.begin(time_ms)  # it is a turn for sure, and may compact for minutes before it logs its prompt


@reads("task_complete", "turn_complete")
def _task_complete(turns: Turns, row: Row, time_ms: int) -> None:
    """Logs without ordinals may show a failure only by the lack of an answer."""
    turns.settle()
    if (error := row.payload.error) is not None:
        info = error.get("codex_error_info") if isinstance(error, dict) else None
        turns.end(time_ms, ev.EndReason.ERROR, _error_type(info))
    elif row.ordinal is None and row.payload.last_agent_message == NOTHING and turns.steps.unanswered:
        turns.end(time_ms, ev.EndReason.ERROR, turns.error_type or ev.OTHER_ERROR)
    else:
        turns.end(time_ms, ev.EndReason.COMPLETED)


@reads("turn_aborted")
def _turn_aborted(turns: Turns, row: Row, time_ms: int) -> None:
    turns.settle()
    turns.end(time_ms, ev.EndReason.ABORTED)


@reads("error")
def _error(turns: Turns, row: Row, time_ms: int) -> None:
    turns.error_type = _error_type(row.payload.codex_error_info)


@reads("turn_context")
def _turn_context(turns: Turns, row: Row, time_ms: int) -> None:
    turns.settings.take_context(row.payload)
    turns.context_logged(time_ms)


@reads("thread_settings_applied")
def _thread_settings(turns: Turns, row: Row, time_ms: int) -> None:
    turns.settings.take_tier(row.payload)


@reads("user_message")
def _user_message(turns: Turns, row: Row, time_ms: int) -> None:
    turns.settle()
    step = turns.steps.step
    if turns.stage is UNTASKED and not (step and step.number > 1 and time_ms - step.start_ms < STEERING_MS):
        turns.stage = BETWEEN
    _prompt(turns, text_of(row.payload.message), time_ms)


@reads("inter_agent_communication_metadata")
def _mail_follows(turns: Turns, row: Row, time_ms: int) -> None:
    turns.woken = row.payload.trigger_turn


@reads("agent_message")
def _agent_message(turns: Turns, row: Row, time_ms: int) -> None:
    """The event shows an answer to the user. The item of the same name is mail from another agent."""
    if row.type == "event_msg":
        turns.shown = True
    elif turns.stage is not BETWEEN:
        if turns.woken and turns.session.subagent:
            _prompt(turns, text_of(row.payload.content), time_ms)
        elif turns.steps.step is None or turns.steps.step.answer_ms is None:
            turns.ask(ev.Notified(time_ms))


@reads("message")
def _message(turns: Turns, row: Row, time_ms: int) -> None:
    """Other roles than the model's repeat the prompt, or hold context that Codex adds, such as a skill."""
    payload = row.payload
    if payload.role == "assistant":
        # A summary or a review's findings may be added to the history outside any turn.
        if turns.stage >= TASK or (turns.shown and turns.stage is ANNOUNCED):
            turns.work(time_ms).said(payload, time_ms)
    elif turns.prompted and turns.stage >= TASK and b"<skill>" in bytes(memoryview(payload.content)[:64]):
        text = text_of(payload.content)[: ev.EXCERPT_CHARS] if turns.detail else ""
        turns.events.append(ev.Notified(turns.steps.last_ms, text))


@reads("reasoning")
def _reasoning(turns: Turns, row: Row, time_ms: int) -> None:
    if turns.stage >= TASK:
        turns.work(time_ms).thought(row.payload, time_ms)


@reads("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
def _call(turns: Turns, row: Row, time_ms: int) -> None:
    turns.work(time_ms).called(row.payload, time_ms)


@reads("web_search_call", "image_generation_call")
def _hosted_call(turns: Turns, row: Row, time_ms: int) -> None:
    turns.work(time_ms).hosted(row.payload, time_ms)


@reads("function_call_output", "custom_tool_call_output", "tool_search_output")
def _output(turns: Turns, row: Row, time_ms: int) -> None:
    turns.steps.returned(row.payload, time_ms)


@reads("item_completed", *(kind for kind in tools.ITEMS if kind.islower()))
def _item(turns: Turns, row: Row, time_ms: int) -> None:
    payload = row.payload
    item = payload.item or payload
    if item.type in tools.ITEMS:
        # A process that outlives its turn is reported when it exits, which may be many turns later.
        if payload.turn_id in (None, turns.task_id):
            turns.steps.completed(item, payload, time_ms)
    elif item.type == "UserMessage":
        _prompt(turns, text_of(item.content), time_ms)
    elif item.type in ("Reasoning", "AgentMessage", "Plan"):
        turns.shown |= item.type != "Reasoning"
        if (step := turns.steps.step) is not None and step.answer_ms is None and step.first_chunk_ms is None:
            step.first_chunk_ms = payload.started_at_ms


@reads("token_usage_record")
def _record(turns: Turns, row: Row, time_ms: int) -> None:
    """A provider may give every answer the same id, so a known one is a repeat only if no answer came before it."""
    payload, step = row.payload, turns.steps.step
    answered = step is not None and step.answer_ms is not None and not step.billed
    if payload.usage is not None and (answered or payload.response_id not in turns.responses):
        turns.bill(turns.meter.record(payload.usage, turns.settings.tier), time_ms, names.clean(payload.model or ""))
        if payload.response_id:
            turns.responses.add(payload.response_id)


@reads("token_count")
def _count(turns: Turns, row: Row, time_ms: int) -> None:
    if (info := row.payload.info) is not None and (usage := turns.meter.count(info, turns.settings.tier)) is not None:
        turns.bill(usage, time_ms)


@reads("compacted")
def _compacted(turns: Turns, row: Row, time_ms: int) -> None:
    turns.compacted(time_ms)


def _prompt(turns: Turns, text: str, time_ms: int) -> None:
    turns.ask(ev.Prompted(time_ms, text[: _PROMPT_CHARS[turns.detail]], len(text)))


def _error_type(info: object) -> str:
    """It is a name, or an object whose only key is one."""
    code = next(iter(info), None) if isinstance(info, dict) else info
    return ev.OTHER_ERROR if code == "other" else names.error_code(code)
