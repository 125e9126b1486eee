"""Find turns and steps in a transcript's rows, which mark neither."""

from collections.abc import Callable

from msgspec import Struct, structs

from cvp_exporter import events as ev
from cvp_exporter.sources import names
from cvp_exporter.sources.claude_code import rows, tools
from cvp_exporter.sources.claude_code import vocabulary as words
from cvp_exporter.sources.claude_code.rows import Block, Message, Row
from cvp_exporter.sources.claude_code.vocabulary import PROVIDER, Said
from cvp_exporter.sources.lenient import lenient

DISORDER_MS = 1000  # rows are stamped when they are made, and written a little later
HELD_MS = 3_600_000  # the longest that an answer's stream holds rows back

_PLAN = ev.ToolKind.PLAN
_failure = lenient(rows.Failure, rows.Failure())
_inner_row = lenient(Row, Row())


class Cue(Struct, frozen=True, gc=False):
    """A row between turns that is no prompt. If the model is called next, a turn began there."""

    time_ms: int
    uuid: str
    by_person: bool = False
    continues: bool = False


class Place(Struct, gc=False):
    """All that decides where later turns start, and what they are called."""

    turn: int = 0
    is_open: bool = False
    unasked_since_ms: int = 0  # the open turn's start, until its model is known to have been asked
    cue: Cue | None = None
    tasks: dict[int, bool] = {}


class Conversation:
    def __init__(self, detail: ev.Detail, has_own_log: Callable[[str], bool]) -> None:
        self.events: list[ev.Event] = []
        self.place = Place()
        self._emit = self.events.append
        self._detail, self._has_own_log = detail, has_own_log
        self._prompt_chars = (0, ev.PROMPT_CHARS, ev.CAPTURE_CHARS)[detail]
        self._text_chars = (0, ev.EXCERPT_CHARS, ev.CAPTURE_CHARS)[detail]
        self._now_ms = 0  # of the last event
        self._forget_turn()

    def _forget_turn(self) -> None:
        self._step = 0
        self._model = ""
        self._awaits_reply = self._request_logged = self._at_rest = self._has_results = False
        self._reply: ev.Replied | None = None  # the latest message, as far as it has come
        self._request_id: str | None = None
        self._seen: set[str] = set()  # rows
        self._counted: set[tuple[str, str | None, int]] = set()  # messages
        self._calls: dict[str, tools.Call] = {}
        self._allowed_ms: dict[str, int] = {}  # when calls really began
        self._declined: set[str] = set()
        self._asides: dict[str, tuple[int, ev.Usage]] = {}

    def read(self, row: Row) -> None:
        if (translate := _BY_TYPE.get(row.type)) is None:
            return
        if uuid := row.uuid:
            if uuid in self._seen:
                return
            self._seen.add(uuid)
        if stamp_ms := rows.time_ms(row.timestamp) or self._now_ms:
            translate(self, row, stamp_ms)

    def _at(self, stamp_ms: int, cause_ms: int) -> int:
        """A row may be stamped before the one above it, but only a step of the clock puts it before its cause."""
        if stamp_ms > self._now_ms or stamp_ms < cause_ms - DISORDER_MS or stamp_ms < self._now_ms - HELD_MS:
            self._now_ms = stamp_ms
        return self._now_ms

    # Turns

    def _start_turn(self, stamp_ms: int, uuid: str) -> None:
        self._close()
        self._forget_turn()
        self._seen.add(uuid)
        place = self.place
        place.turn, place.is_open, place.unasked_since_ms, place.cue = place.turn + 1, True, stamp_ms, None
        self._now_ms = stamp_ms
        self._emit(ev.TurnStarted(stamp_ms, place.turn, names.clean(uuid)))

    def _end_turn(self, reason: ev.EndReason, error_type: str | None = None) -> None:
        self._emit(ev.TurnEnded(self._now_ms, self.place.turn, reason, error_type))
        self.place.is_open = self._awaits_reply = self._at_rest = False
        self._calls.clear()

    def _close(self) -> None:
        """The conversation has moved on, so a turn that is still open ended at its last row."""
        if self.place.is_open and self._at_rest:
            self._complete()
        elif self.place.is_open:
            self._end_turn(ev.EndReason.INTERRUPTED)

    def _complete(self) -> None:
        if self._at_rest and self._reply is not None and self._reply.finish is None:
            self._emit(structs.replace(self._reply, finish="stop"))
        self._end_turn(ev.EndReason.COMPLETED)

    def _wake(self, stamp_ms: int, uuid: str) -> None:
        """The model works, although no prompt is open."""
        place, cue = self.place, self.place.cue
        if cue is None or not 0 <= stamp_ms - cue.time_ms < HELD_MS:
            cue = Cue(stamp_ms, uuid, continues=True)
        if cue.continues and place.turn:
            place.is_open, place.unasked_since_ms, place.cue = True, 0, None
            self._at(cue.time_ms, self._now_ms)
            return
        self._start_turn(cue.time_ms, cue.uuid)
        if not cue.by_person:
            self._emit(ev.Notified(cue.time_ms))

    def _start_step(self) -> None:
        self._step += 1
        self._awaits_reply = True
        self._request_logged = self._at_rest = self._has_results = False
        self._calls.clear()
        self._emit(ev.StepStarted(self._now_ms, self.place.turn, self._step, str(self._step), presumed=True))

    # Rows of people and the program

    def _user(self, row: Row, stamp_ms: int) -> None:
        if row.message is None:
            return
        content = row.message.content
        if not isinstance(content, str):
            answered = False
            for block in content:
                if block.type == "tool_result":
                    answered = True
                    self._result(block, row, stamp_ms)
            if answered:
                return
        text, place = rows.text_of(content), self.place
        match said := words.said(row, text):
            case Said.PROMPT | Said.WAKING:
                self._prompt(row, stamp_ms, text, by_person=said is Said.PROMPT)
            case Said.INTERRUPT:
                if place.is_open:
                    self._at(stamp_ms, self._now_ms)
                    self._cancel()
            case Said.HOOK_FEEDBACK:
                place.cue = Cue(stamp_ms, row.uuid, continues=True)
            case _ if not place.is_open:
                place.cue = Cue(stamp_ms, names.clean(row.uuid), by_person=said is Said.LOCAL)
            case Said.CONTEXT if not row.is_compact_summary and not text.startswith(_NO_INSTRUCTIONS):
                # Not at its own stamp, which may be that of a resume.
                self._emit(ev.Notified(self._now_ms, text[: self._text_chars]))

    def _prompt(self, row: Row, stamp_ms: int, text: str, by_person: bool) -> None:
        place = self.place
        # Messages that were queued together are answered together.
        joins = place.is_open and abs(stamp_ms - place.unasked_since_ms) <= DISORDER_MS
        if not joins:
            self._start_turn(stamp_ms, row.uuid)
        self._tell(text, by_person)
        if not joins:
            self._start_step()

    def _tell(self, text: str, by_person: bool) -> None:
        now_ms = self._now_ms
        self._emit(ev.Prompted(now_ms, text[: self._prompt_chars], len(text)) if by_person else ev.Notified(now_ms))

    def _cancel(self) -> None:
        if self._awaits_reply:
            self._emit(ev.RequestFailed(self._now_ms, None))
        elif self._reply is not None and self._reply.finish is None:
            self._emit(structs.replace(self._reply, time_ms=self._now_ms, finish="cancelled"))
        self._end_turn(ev.EndReason.ABORTED)

    def _attachment(self, row: Row, stamp_ms: int) -> None:
        if (attached := row.attachment) is not None and attached.type == "queued_command" and self.place.is_open:
            self._tell(tools.text_in(attached.prompt), by_person=attached.command_mode == "prompt")

    def _system(self, row: Row, stamp_ms: int) -> None:
        if row.subtype in words.STOP_NOTICES:
            self._stopped(stamp_ms)
        elif row.subtype == "compact_boundary":
            self._compacted(row, stamp_ms)
        elif row.subtype == "api_error" and self.place.is_open:
            if not self._awaits_reply:
                self._start_step()
            now_ms, error_type = self._at(stamp_ms, 0), _status(_failure(row.error).status)
            self._emit(ev.RetryScheduled(now_ms, row.retry_attempt, row.retry_in_ms, error_type))
            self._request_logged, self.place.unasked_since_ms = False, 0

    def _stopped(self, stamp_ms: int) -> None:
        """The program says that the model has stopped. It may say so late, when the next turn has begun."""
        if self.place.is_open and not self.place.unasked_since_ms and stamp_ms >= self._now_ms - DISORDER_MS:
            if not self._at_rest:
                self._at(stamp_ms, 0)
            self._complete()

    def _compacted(self, row: Row, stamp_ms: int) -> None:
        began_ms = stamp_ms - (row.compact_metadata.duration_ms if row.compact_metadata else 0)
        if self._at_rest or began_ms - self._now_ms > HELD_MS:  # a person asked for it, after the turn
            self._close()
        now_ms, key = self._at(stamp_ms, 0), names.clean(row.uuid)
        self.events += [ev.CompactionStarted(now_ms, key, max(began_ms, 1)), ev.CompactionEnded(now_ms, key, False)]

    # The model

    def _request(self, row: Row, stamp_ms: int) -> None:
        if row.query_source and not row.query_source.startswith(words.CONVERSATION_REQUESTS):
            return
        if not self.place.is_open:
            if self.place.cue is None:
                return
            self._wake(stamp_ms, row.uuid)
        now_ms = self._at(stamp_ms, self._now_ms)
        if not self._awaits_reply:
            self._start_step()
        else:
            if self._request_logged:  # the only sign that the one before failed
                self._emit(ev.RequestFailed(now_ms, ev.OTHER_ERROR))
            self._emit(ev.RetryStarted(now_ms))
        self._request_logged, self.place.unasked_since_ms = True, 0
        if row.params is not None and row.params.model != self._model:
            self._model = row.params.model
            self._emit(ev.ModelSelected(now_ms, PROVIDER, names.clean(self._model)))

    def _assistant(self, row: Row, stamp_ms: int) -> None:
        if (message := row.message) is None:
            return
        if message.model == words.SYNTHETIC:
            self._made_up(row, stamp_ms)
            return
        blocks = [Block("text", message.content)] if isinstance(message.content, str) else message.content
        usage, reply = message.usage.usage() if message.usage else None, self._reply
        if reply is not None and self._is_same_message(reply, message, row, usage):
            if not self.place.is_open:
                self._stray(blocks, row, stamp_ms)
                return
            now_ms = self._at(stamp_ms, 0)
            if usage is None or (reply.usage is not None and reply.usage.output > usage.output):
                usage = reply.usage
        else:
            if (key := (message.id or row.uuid, row.request_id, usage.input if usage else 0)) in self._counted:
                self._stray(blocks, row, stamp_ms)
                return
            self._counted.add(key)
            now_ms, reply = self._start_message(row, stamp_ms), _NO_REPLY
        self._grow(reply, message, blocks, usage, now_ms, stamp_ms)

    def _is_same_message(self, reply: ev.Replied, message: Message, row: Row, usage: ev.Usage | None) -> bool:
        if names.call_id(message.id) != reply.id or row.request_id != self._request_id:
            return False
        if row.request_id or not (self._has_results or self._awaits_reply) or usage is None or reply.usage is None:
            return True
        return usage.input == reply.usage.input or not reply.usage.input  # some gateways give all answers one id

    def _start_message(self, row: Row, stamp_ms: int) -> int:
        if not self.place.is_open:
            self._wake(stamp_ms, row.uuid)
        if not self._awaits_reply:
            self._start_step()
        self._awaits_reply, self._request_id, self.place.unasked_since_ms = False, row.request_id, 0
        return self._at(stamp_ms, self._now_ms)

    def _grow(
        self,
        so_far: ev.Replied,
        message: Message,
        blocks: list[Block],
        usage: ev.Usage | None,
        now_ms: int,
        stamp_ms: int,
    ) -> None:
        text, chars, thinking, calls, limit = so_far.text, so_far.text_chars, so_far.thinking, [], self._text_chars
        for block in blocks:
            if block.type == "tool_use":
                calls.append(block)
            elif block.type == "text":
                text, chars = (text + block.text[:limit])[:limit], chars + len(block.text)
            elif block.type == "thinking" and limit and not thinking:
                thinking = tools.text_in(block.thinking)[: ev.EXCERPT_CHARS]
        requested, stop = so_far.requested_calls + len(calls), message.stop_reason
        # Every block bears the whole answer's stop reason, so only a block that can be the last one finishes it.
        has_spoken = not requested and bool(blocks) and blocks[-1].type == "text"
        finish = "tool_call" if requested else "length" if stop in words.CUT_ANSWERS else None
        if has_spoken and stop in words.LAST_ANSWERS:
            finish = words.LAST_ANSWERS[stop]
        model = names.clean(message.model)
        self._reply = reply = ev.Replied(
            now_ms,
            finish,
            usage,
            None,
            PROVIDER,
            names.clean(self._model) if self._model else model,
            text,
            chars,
            requested,
            model,
            thinking,
            names.call_id(message.id),
        )
        self._emit(reply)
        if message.usage is not None and message.usage.iterations:
            self._advised(reply.id, message.usage.iterations)
        for block in calls:
            self._call(block, stamp_ms)
        self._at_rest = not requested and (stop in words.LAST_ANSWERS or (stop is None and has_spoken))
        if self._at_rest and finish is not None:
            self._end_turn(ev.EndReason.COMPLETED)
        elif self._at_rest:
            self._emit(ev.Rested(now_ms))

    def _stray(self, blocks: list[Block], row: Row, stamp_ms: int) -> None:
        """A further block of a message whose tokens have been counted."""
        for block in blocks:
            if block.type == "tool_use":
                if not self.place.is_open:
                    self._wake(stamp_ms, row.uuid)
                self._at(stamp_ms, 0)
                self._call(block, stamp_ms)

    def _made_up(self, row: Row, stamp_ms: int) -> None:
        if not self.place.is_open:
            self.place.cue = None
        elif not row.is_api_error_message:  # written by a resume
            self._close()
        else:
            if not self._awaits_reply:
                self._start_step()
            code = tools.text_in(row.error)
            error_type = names.error_code(code) if code and code != "unknown" else _status(row.api_error_status)
            self._emit(ev.RequestFailed(self._at(stamp_ms, 0), error_type))
            self._end_turn(ev.EndReason.ERROR, error_type)

    # Tools

    def _call(self, block: Block, stamp_ms: int) -> None:
        started = tools.started(block, self._now_ms, stamp_ms, self._detail, None)
        self._calls[block.id] = tools.Call(started, stamp_ms, block.input)
        self._emit(started)

    def _call_started(self, row: Row, stamp_ms: int) -> None:
        self._allowed_ms[row.tool_use_id] = stamp_ms

    def _call_declined(self, row: Row, stamp_ms: int) -> None:
        if row.call is not None:
            self._declined.add(row.call.id)

    def _result(self, block: Block, row: Row, stamp_ms: int) -> None:
        if (call := self._calls.pop(block.tool_use_id, None)) is None:
            return
        if row.tool_denial_kind == "interrupted" and tools.text_in(block.content).startswith("[Tool call interrupted"):
            self._close()  # written by a resume
            return
        allowed_ms = self._allowed_ms.pop(block.tool_use_id, stamp_ms)
        if (block.is_error or row.permission_decision) and (
            block.tool_use_id in self._declined or tools.asked_a_person(call, block, row)
        ):
            since_ms = self._now_ms
            if since_ms < allowed_ms <= stamp_ms:
                self._emit(ev.Waited(self._at(allowed_ms, 0), since_ms))
        now_ms, self._has_results = self._at(stamp_ms, call.stamp_ms), True
        self._emit(tools.ended(call, block, row, now_ms, stamp_ms, self._detail))
        if call.started.kind is _PLAN and not block.is_error:
            if (plan := tools.plan_after(call, row, self.place.tasks, now_ms)) is not None:
                self._emit(plan)

    def _progress(self, row: Row, stamp_ms: int) -> None:
        if (data := row.data) is None:
            return
        if data.type == "hook_progress":
            if data.hook_event in words.STOP_HOOKS and self._at_rest:
                self._stopped(stamp_ms)
            return
        if self._calls and stamp_ms > self._now_ms:
            self._now_ms = stamp_ms
            self._emit(ev.Activity(stamp_ms))
        if data.type == "agent_progress" and not self._has_own_log(data.agent_id):
            message = _inner_row(data.message).message
            if message is not None and message.usage is not None and message.model != words.SYNTHETIC:
                self._aside(message.id, message.usage.usage(), message.model)

    # Model calls that are no steps

    def _advised(self, message_id: str, iterations: list[rows.Tokens]) -> None:
        for index, tokens in enumerate(iterations):
            if tokens.type == "advisor_message":
                self._aside(f"{message_id}/{index}", tokens.usage(), tokens.model or "")

    def _aside(self, key: str, usage: ev.Usage, model: str) -> None:
        step, before = self._asides.get(key, (self._step, None))
        if before is not None and (usage.output <= before.output or step != self._step or not self.place.is_open):
            return
        self._asides[key] = step, usage
        self._emit(ev.AskedAside(self._now_ms, names.call_id(key), usage, PROVIDER, names.clean(model)))


def _status(status: int | None) -> str:
    return names.error_code(status)


_NO_REPLY = ev.Replied(0)
_NO_INSTRUCTIONS = ("<system-reminder>", "[Image", "Continue from where you left off")
_BY_TYPE: dict[str, Callable[[Conversation, Row, int], None]] = {
    "user": Conversation._user,
    "assistant": Conversation._assistant,
    "progress": Conversation._progress,
    "system": Conversation._system,
    "attachment": Conversation._attachment,
    "api-request": Conversation._request,
    "call-started": Conversation._call_started,
    "declined-call": Conversation._call_declined,
}
