"""Turn a session's own rows into events."""

from collections.abc import Callable, Iterable

from cvp_exporter import events as ev
from cvp_exporter.sources.claude_code import rows
from cvp_exporter.sources.claude_code import vocabulary as words
from cvp_exporter.sources.claude_code.answers import Answers
from cvp_exporter.sources.claude_code.cursor import DISORDER_MS, HELD_MS, Cue, Cursor
from cvp_exporter.sources.claude_code.rows import LAST_MS, Row
from cvp_exporter.sources.claude_code.tools import Tools
from cvp_exporter.sources.claude_code.vocabulary import Said
from cvp_exporter.sources.names import clean

ACTIVITY_MS = 5000  # a tool's progress gives a sign of life at most this often

_NO_ROW = rows.InnerRow()


class Conversation:
    def __init__(self, detail: ev.Detail, has_own_log: Callable[[str], bool]) -> None:
        self.cursor = cursor = Cursor()
        self._has_own_log = has_own_log
        self._prompt_chars = (0, ev.PROMPT_CHARS, ev.CAPTURE_CHARS)[detail]
        self._text_chars = (0, ev.EXCERPT_CHARS, ev.CAPTURE_CHARS)[detail]
        self.tools = Tools(cursor, detail, self._text_chars)
        self._answers = Answers(cursor, self.tools, self._text_chars)
        self._by_type: dict[str, Callable[[Row, int], None]] = {
            "user": self._user,
            "assistant": self._answers.block,
            "progress": self._progress,
            "system": self._system,
            "attachment": self._attachment,
            "api-request": self._answers.request,
            "call-started": self.tools.allowed,
            "declined-call": self.tools.declined,
        }

    def read(self, parsed: Iterable[Row]) -> list[ev.Event]:
        cursor, by_type = self.cursor, self._by_type
        for row in parsed:
            if (data := row.data) is not None and data.hook_event and data.hook_event not in words.STOP_HOOKS:
                continue  # a quarter of the rows, where hooks are installed
            if (translate := by_type.get(row.type)) is None:
                continue
            if uuid := row.uuid:
                if uuid in (seen := cursor.work.rows):
                    continue
                seen.add(uuid)
            stamp = row.timestamp
            if stamp is None or not 0 < (stamp_ms := int(stamp.timestamp() * 1000 + 0.5)) < LAST_MS:
                stamp_ms = cursor.place.now_ms
            translate(row, stamp_ms)
        events = cursor.events[:]
        cursor.events.clear()
        return events

    def _user(self, row: Row, stamp_ms: int) -> None:
        if row.message is None:
            return
        content, has_results = row.message.content, False
        if not isinstance(content, str):
            for block in content:
                if block.type == "tool_result":
                    has_results = True
                    self.tools.result(block, row, stamp_ms)
        if not has_results:
            self._said(row, stamp_ms, rows.text_of(content))

    def _said(self, row: Row, stamp_ms: int, text: str) -> None:
        cursor, place = self.cursor, self.cursor.place
        match said := words.said(row, text):
            case Said.PROMPT | Said.WAKING:
                self._prompt(row, stamp_ms, text, by_person=said is Said.PROMPT)
            case Said.INTERRUPT if place.is_open:
                self._answers.cancelled(stamp_ms)
                cursor.end_turn(ev.EndReason.ABORTED)
            case Said.EXIT if place.at_rest:
                cursor.complete()
            case Said.HOOK_FEEDBACK:
                place.cue = Cue(stamp_ms)
            case Said.LOCAL | Said.CONTEXT | Said.INSTRUCTIONS if not place.is_open:
                origin = ev.Origin.PERSON if said is Said.LOCAL else ev.Origin.AUTOMATIC
                place.cue = Cue(stamp_ms, clean(row.uuid), origin)
            case Said.INSTRUCTIONS:
                cursor.emit(ev.Notified(place.now_ms, text[: self._text_chars]))

    def _prompt(self, row: Row, stamp_ms: int, text: str, by_person: bool) -> None:
        cursor, place = self.cursor, self.cursor.place
        if place.unasked_since_ms and abs(stamp_ms - place.unasked_since_ms) <= DISORDER_MS:
            self._tell(text, by_person)  # messages that were queued together are answered together
            return
        index = row.turn_position.turn_index if row.turn_position else None
        if place.is_open and cursor.work.reply is None and index is not None and index == cursor.work.index:
            self._answers.cancelled(place.now_ms)  # Esc before the first answer withdraws a prompt, and logs nothing
            cursor.end_turn(ev.EndReason.ABORTED)
        cursor.start_turn(stamp_ms, row.uuid)
        cursor.work.index = index
        self._tell(text, by_person)
        cursor.start_step()
        retry, place.early_retry = place.early_retry, None
        if retry is not None and 0 <= retry.time_ms - stamp_ms < HELD_MS:
            self._answers.retry(retry)

    def _tell(self, text: str, by_person: bool) -> None:
        now_ms = self.cursor.place.now_ms
        self.cursor.emit(
            ev.Prompted(now_ms, text[: self._prompt_chars], len(text)) if by_person else ev.Notified(now_ms)
        )

    def _attachment(self, row: Row, stamp_ms: int) -> None:
        if (attached := row.attachment) is not None and attached.type == "queued_command" and self.cursor.place.is_open:
            self._tell(rows.text_in(attached.prompt), by_person=attached.command_mode == "prompt")

    def _system(self, row: Row, stamp_ms: int) -> None:
        if row.subtype in words.STOP_NOTICES:
            self._stopped(stamp_ms)
        elif row.subtype == "compact_boundary":
            self._compacted(row, stamp_ms)
        elif row.subtype == "api_error":
            self._answers.request_failed(row, stamp_ms)

    def _stopped(self, stamp_ms: int) -> None:
        """The program says that the model has stopped. It may say so late, when the next turn has begun."""
        cursor, place = self.cursor, self.cursor.place
        if place.is_open and not place.unasked_since_ms and stamp_ms >= place.now_ms - DISORDER_MS:
            if not place.at_rest:
                cursor.at(stamp_ms)
            cursor.complete()

    def _compacted(self, row: Row, stamp_ms: int) -> None:
        cursor, about = self.cursor, row.compact_metadata or rows.Compaction()
        if about.trigger == "manual" or cursor.place.at_rest:  # so the turn was over
            cursor.close()
        now_ms, key = cursor.at(stamp_ms), clean(row.uuid)
        cursor.emit(ev.CompactionStarted(now_ms, key, max(now_ms - about.duration_ms, 1)))
        cursor.emit(ev.CompactionEnded(now_ms, key, failed=False))

    def _progress(self, row: Row, stamp_ms: int) -> None:
        cursor, data = self.cursor, row.data
        if data is None:
            return
        if data.hook_event:
            if cursor.place.at_rest:
                self._stopped(stamp_ms)
            return
        inner = data.message if isinstance(data.message, rows.InnerRow) else _NO_ROW
        message = inner.message if inner.message is not None and not self._has_own_log(data.agent_id) else None
        is_answer = message is not None and message.usage is not None
        if cursor.work.calls and stamp_ms - cursor.place.now_ms >= (1 if is_answer else ACTIVITY_MS):
            cursor.emit(ev.Activity(cursor.at(stamp_ms)))
        if message is not None:
            self._answers.subagent_row(data.agent_id, message, inner.request_id, stamp_ms)
