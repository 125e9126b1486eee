"""Features of what the agent last thought, said, ran and got back."""

from typing import NamedTuple

from msgspec import Struct

from cvp_exporter.events import ToolKind
from cvp_exporter.forecast.features.pace import Pace
from cvp_exporter.forecast.features.step import pending_call, reply_of
from cvp_exporter.forecast.words import SILENCE, Phrase, Speech, WordScorer
from cvp_exporter.turns.state import Step

KEPT_PHRASES = 16


class Said(Struct, frozen=True, gc=False, kw_only=True):
    opening_words: float
    reply_words: float
    earlier_reply_words: float
    thinking_words: float
    command_words: float
    earlier_command_words: float
    label_words: float
    result_words: float


class Latest(NamedTuple):
    reply: Phrase
    command: Phrase
    label: Phrase


class Listener:
    """Reads a text only when a tick needs it, and only once."""

    def __init__(self, scorer: WordScorer) -> None:
        self._scorer = scorer
        self._phrases: dict[tuple[Speech, str], Phrase] = {}

    def features(self, step: Step | None, pace: Pace) -> tuple[Said, Latest]:
        said, thought, ran, opening = pace.replies[0], pace.thinking, pace.commands[0], pace.opening
        if (reply := reply_of(step)) is not None:
            said, thought = reply.text or said, reply.thinking or thought
            opening = opening or reply.thinking or reply.text
        if (pending := pending_call(step)) is not None and pending.started.kind is ToolKind.SHELL:
            ran = pending.started.subject
        call = pending or pace.last_call
        latest = Latest(
            reply=self._phrase(Speech.REPLY, said),
            command=self._phrase(Speech.COMMAND, ran),
            label=self._phrase(Speech.LABEL, call.started.label if call else ""),
        )
        features = Said(
            opening_words=self._phrase(Speech.OPENING, opening).score,
            reply_words=latest.reply.score,
            earlier_reply_words=self._phrase(Speech.REPLY, pace.replies[1]).score,
            thinking_words=self._phrase(Speech.THINKING, thought).score,
            command_words=latest.command.score,
            earlier_command_words=self._phrase(Speech.COMMAND, pace.commands[1]).score,
            label_words=latest.label.score,
            result_words=self._phrase(Speech.RESULT, pace.last_call.output if pace.last_call else "").score,
        )
        return features, latest

    def _phrase(self, speech: Speech, text: str) -> Phrase:
        if not text:
            return SILENCE
        if (phrase := self._phrases.pop((speech, text), None)) is None:
            phrase = Phrase.of(speech, text, self._scorer)
            if len(self._phrases) >= KEPT_PHRASES:
                del self._phrases[next(iter(self._phrases))]
        self._phrases[speech, text] = phrase
        return phrase
