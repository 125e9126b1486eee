"""Model requests. An answer comes as one row for each block, and each row repeats its usage."""

from cvp_exporter import events as ev
from cvp_exporter.sources.claude_code import rows
from cvp_exporter.sources.claude_code import vocabulary as words
from cvp_exporter.sources.claude_code.cursor import Cursor, MessageKey
from cvp_exporter.sources.claude_code.rows import Message, Row
from cvp_exporter.sources.claude_code.tools import Tools
from cvp_exporter.sources.claude_code.vocabulary import CUT_ANSWERS, LAST_ANSWERS, PROVIDER, SYNTHETIC
from cvp_exporter.sources.lenient import lenient
from cvp_exporter.sources.names import call_id, clean, error_code

_NO_REPLY = ev.Replied(0)
_failure = lenient(rows.Failure, rows.Failure())


class Answers:
    def __init__(self, cursor: Cursor, tools: Tools, text_chars: int) -> None:
        self._cursor, self._tools, self._text_chars = cursor, tools, text_chars

    def request(self, row: Row, stamp_ms: int) -> None:
        cursor = self._cursor
        if row.query_source and not row.query_source.startswith(words.CONVERSATION_REQUESTS):
            return
        if not cursor.place.is_open:
            if cursor.place.cue is None:
                return
            cursor.wake(stamp_ms, "")
        work, now_ms = cursor.work, cursor.at(stamp_ms, cursor.place.now_ms)
        if not work.awaits_reply:
            cursor.start_step()
        else:
            if work.request_logged:  # the only sign that the one before failed
                cursor.emit(ev.RequestFailed(now_ms, ev.OTHER_ERROR))
            cursor.emit(ev.RetryStarted(now_ms))
        work.request_logged, work.retry_at_ms, cursor.place.unasked_since_ms = True, 0, 0
        if row.params is not None and (model := clean(row.params.model)) != work.model:
            work.model = model
            cursor.emit(ev.ModelSelected(now_ms, PROVIDER, model))

    def request_failed(self, row: Row, stamp_ms: int) -> None:
        place = self._cursor.place
        retry = ev.RetryScheduled(stamp_ms, row.retry_attempt, row.retry_in_ms, error_code(_failure(row.error).status))
        if place.is_open and not place.at_rest and not self._cursor.work.calls:
            self.retry(retry)
        else:
            place.early_retry = retry

    def retry(self, retry: ev.RetryScheduled) -> None:
        cursor, work = self._cursor, self._cursor.work
        now_ms = self._attempt_ends(retry.time_ms)
        cursor.emit(ev.RetryScheduled(now_ms, retry.retry, retry.delay_ms, retry.error_type))
        work.request_logged, work.retry_at_ms = False, now_ms + round(retry.delay_ms)

    def cancelled(self, stamp_ms: int) -> None:
        cursor, work = self._cursor, self._cursor.work
        if work.awaits_reply and stamp_ms >= work.retry_at_ms:
            cursor.emit(ev.RequestFailed(self._attempt_ends(stamp_ms), None))
        cursor.finish_reply("cancelled", cursor.at(stamp_ms, cursor.place.now_ms))

    def block(self, row: Row, stamp_ms: int) -> None:
        if (message := row.message) is None:
            return
        if message.model == SYNTHETIC:
            self._made_up(row, stamp_ms)
            return
        cursor, work = self._cursor, self._cursor.work
        key = message.id or row.uuid, row.request_id
        if key not in work.counted or (row.request_id is None and self._reuses_id(key, message)):
            if not cursor.place.is_open:
                cursor.wake(stamp_ms, row.uuid)
                work = cursor.work
            now_ms = self._attempt_ends(stamp_ms)
            work.awaits_reply, work.message, work.tokens = False, key, None
            self._grow(_NO_REPLY, message, now_ms, stamp_ms)
        elif key == work.message and work.reply is not None and cursor.place.is_open and not work.awaits_reply:
            self._grow(work.reply, message, cursor.at(stamp_ms), stamp_ms)
        else:
            self._stray(key, row, message, stamp_ms)

    def subagent_row(self, agent_id: str, message: rows.InnerMessage, request_id: str | None, stamp_ms: int) -> None:
        """Of a subagent that has no log of its own."""
        agents_ms = self._cursor.work.agents_ms
        if message.usage is None:
            agents_ms[agent_id] = stamp_ms
        elif message.model != SYNTHETIC:
            usage, began_ms = message.usage.usage(), agents_ms.get(agent_id)
            identity = words.identity(message.id, request_id, usage)
            self._aside(message.id, usage, message.model, stamp_ms, began_ms, identity)

    def _reuses_id(self, key: MessageKey, message: Message) -> bool:
        """Some gateways give all answers one id. Others correct the input's size in an answer's last row."""
        work = self._cursor.work
        if key != work.message:
            return False
        if work.is_whole and work.tokens is not None and message.usage is not None and not work.awaits_reply:
            return message.usage.usage().input != work.tokens.usage().input
        return work.awaits_reply

    def _attempt_ends(self, stamp_ms: int) -> int:
        """Supplies the starts that this version does not log, and gives the time."""
        cursor = self._cursor
        place, work = cursor.place, cursor.work
        if not work.awaits_reply:
            cursor.start_step()
        elif work.retry_at_ms:
            cursor.emit(ev.RetryStarted(cursor.at(min(work.retry_at_ms, max(stamp_ms, place.now_ms)))))
        work.retry_at_ms = place.unasked_since_ms = 0
        return cursor.at(stamp_ms, place.now_ms)

    def _grow(self, so_far: ev.Replied, message: Message, now_ms: int, stamp_ms: int) -> None:
        cursor, limit = self._cursor, self._text_chars
        place, work = cursor.place, cursor.work
        text, chars, thinking, requested = so_far.text, so_far.text_chars, so_far.thinking, so_far.requested_calls
        blocks, kind = rows.blocks_of(message.content), ""
        for block in blocks:
            if (kind := block.type) == "tool_use":
                requested += 1
            elif kind == "text":
                chars += len(block.text)
                text = (text + block.text)[:limit] if limit else ""
            elif limit and kind == "thinking" and not thinking:
                thinking = rows.text_in(block.thinking)[: ev.EXCERPT_CHARS]
        # Every block may bear the whole answer's stop reason, so only one that can be the last finishes it.
        stop = message.stop_reason
        if requested:
            finish: str | None = "tool_call"
        else:
            finish = "length" if stop in CUT_ANSWERS else LAST_ANSWERS.get(stop) if kind == "text" else None
        usage, tokens = so_far.usage, message.usage
        if tokens == work.tokens or (tokens and usage and (tokens.output_tokens or 0) < usage.output):
            tokens = None  # nothing new
        if tokens is not None:
            usage, work.tokens = tokens.usage(), tokens
        work.counted[work.message] = usage.output if usage is not None else 0
        model, message_id = clean(message.model), so_far.id or call_id(work.message[0])
        work.reply = reply = ev.Replied(
            now_ms,
            finish,
            usage,
            None,
            PROVIDER,
            work.model or model,
            text,
            chars,
            requested,
            model,
            thinking,
            message_id,
            stamp_ms if stamp_ms < now_ms else None,
            so_far.identity if tokens is None else words.identity(*work.message, usage),
        )
        work.is_whole = stop is not None
        cursor.emit(reply)
        if tokens is not None and tokens.iterations and len(tokens.iterations) > 1:
            self._advised(message_id, tokens.iterations, stamp_ms)
        if requested:
            place.at_rest = False
            self._tools.start(blocks, stamp_ms)
        elif stop in LAST_ANSWERS and kind == "text":
            cursor.end_turn(ev.EndReason.COMPLETED)
        elif stop in LAST_ANSWERS or (stop is None and kind == "text" and not work.request_logged):
            place.at_rest = True
            cursor.emit(ev.Rested(now_ms))

    def _stray(self, key: MessageKey, row: Row, message: Message, stamp_ms: int) -> None:
        """A block of a message whose step is over: it follows the turn's end, or two processes share the session."""
        cursor, blocks = self._cursor, rows.blocks_of(message.content)
        usage = message.usage.usage() if message.usage is not None else None
        if usage is not None and usage.output > (counted := cursor.work.counted[key]):
            cursor.work.counted[key] = usage.output
            self._aside(f"{message.id}+{counted}", _growth(usage, counted), message.model, stamp_ms)
        if any(block.type == "tool_use" for block in blocks):
            if not cursor.place.is_open:
                cursor.wake(stamp_ms, row.uuid)
            cursor.place.at_rest = False
            cursor.at(stamp_ms)
            self._tools.start(blocks, stamp_ms)

    def _made_up(self, row: Row, stamp_ms: int) -> None:
        """Only an error ends the turn. The other such answers are written by a resume, whenever that is."""
        cursor = self._cursor
        if not cursor.place.is_open:
            cursor.place.cue = None
        elif row.is_api_error_message:
            code = rows.text_in(row.error)
            error_type = error_code(code if code not in ("", "unknown") else row.api_error_status)
            cursor.emit(ev.RequestFailed(self._attempt_ends(stamp_ms), error_type))
            cursor.end_turn(ev.EndReason.ERROR, error_type)

    def _advised(self, message_id: str, iterations: list[rows.Tokens], stamp_ms: int) -> None:
        for index, tokens in enumerate(iterations):
            if tokens.type == "advisor_message":
                self._aside(f"{message_id}/{index}", tokens.usage(), tokens.model or "", stamp_ms)

    def _aside(
        self, key: str, usage: ev.Usage, model: str, stamp_ms: int, began_ms: int | None = None, identity: str = ""
    ) -> None:
        cursor = self._cursor
        place, work = cursor.place, cursor.work
        step = work.step if place.is_open else -1
        first_step, counted = work.asides.get(key, (step, -1))
        if usage.output <= counted:
            return
        work.asides[key] = first_step, usage.output
        if counted >= 0 and not step == first_step > 0:  # it has been handed on, and can only be added to
            key, usage, identity = f"{key}+{counted}", _growth(usage, counted), ""
        time_ms = place.now_ms if place.is_open else stamp_ms
        cursor.emit(ev.AskedAside(time_ms, call_id(key), usage, PROVIDER, clean(model), began_ms, identity))


def _growth(usage: ev.Usage, counted_output: int) -> ev.Usage:
    return ev.Usage(output=usage.output - counted_output, tier=usage.tier)
