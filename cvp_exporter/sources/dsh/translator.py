"""Translate one log's rows into events. Turns, steps and messages are here; requests and tools in its bases."""

import operator
from collections.abc import Callable
from functools import reduce

from msgspec import Raw, json

from cvp_exporter import events as ev
from cvp_exporter.events import EXCERPT_CHARS
from cvp_exporter.sources.dsh import rows, vocabulary
from cvp_exporter.sources.dsh.requests import Requests
from cvp_exporter.sources.dsh.tools import Tools
from cvp_exporter.sources.dsh.translation import TRANSLATIONS, Row, error_type_of, reads


class Translator(Requests, Tools):
    """Holds the little that one row must remember for a later one."""

    def __init__(self, detail: ev.Detail) -> None:
        super().__init__(detail)
        self.seed_end_ms: int | None = None  # of the latest row that marks the end of inherited ones
        self.unanswered: ev.StepEnded | None = None  # held back until the next row tells why

    def explain(self, row: Row) -> list[ev.Event]:
        """The end of a step whose request got no answer. v0 logs a crash, a failure and a cancellation alike."""
        ended, self.unanswered = self.unanswered, None
        assert ended is not None
        error_type = None
        if TRANSLATIONS[type(row)] is Translator._turn_end:
            ending = self._turn_end(row)
            crashed = ending.reason is ev.EndReason.INTERRUPTED
            if crashed and self._tokens is None:
                return [ended]  # as when the log just stops
            error_type = str(ending.reason) if crashed else ending.error_type
        return [self._failed(ended.time_ms, error_type), ended]

    @reads(rows.Place, "turn/start")
    def _turn_start(self, row: Row) -> ev.Event:
        self._asking, self._tokens = False, None
        return ev.TurnStarted(row.time, row.data.turn)

    @reads(rows.Place, "turn/end")
    def _turn_end(self, row: Row) -> ev.TurnEnded:
        reason: rows.Reason = row.data.reason or rows.Reason()
        ended = vocabulary.END_REASONS.get(reason.kind, ev.EndReason.OTHER)
        failure = reason.error or reason.failure or rows.Failure(reason.code)
        error_type = error_type_of(failure) if ended is ev.EndReason.ERROR else None
        return ev.TurnEnded(row.time, row.data.turn, ended, error_type)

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

    @reads(rows.Descriptor, "subagent/descriptor")
    def _descriptor(self, row: Row) -> ev.Event:
        return ev.Labelled(row.time, (row.data.label or "")[:EXCERPT_CHARS])

    @reads(rows.SeedEnd, "session/end-seed")
    def _seed_end(self, row: Row) -> None:
        if row.data.inherited:
            self.seed_end_ms = row.time

    @reads(Raw, *vocabulary.IGNORED_ROWS)
    def _ignored(self, row: Row) -> None:
        return None


ROW_TYPES: dict[str, Callable[..., Row]] = {row.__struct_config__.tag: row for row in TRANSLATIONS}  # type: ignore[attr-defined]
SkippedRow = ROW_TYPES[vocabulary.IGNORED_ROWS[0]]
row_decoder: json.Decoder[Row] = json.Decoder(reduce(operator.or_, TRANSLATIONS))
