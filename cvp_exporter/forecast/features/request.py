"""Features of what was asked, and of the session that it was asked in."""

import re
from math import log1p, nan

from msgspec import Struct

from cvp_exporter.events import PROMPT_CHARS, Origin
from cvp_exporter.forecast.history import SessionHistory, middle
from cvp_exporter.forecast.memory import signature
from cvp_exporter.forecast.words import SLOTS, Phrase, Speech, WordScorer, cjk_share, digest
from cvp_exporter.turns.state import Turn

CJK_CHAR_WEIGHT = 3  # a Chinese character says about as much as three English ones

_SLASH_COMMAND = re.compile(r"\s*(/[\w:-]+)(\s|$)")


class Prompt(Struct, frozen=True, gc=False, kw_only=True):
    prompt_chars: float = nan
    prompt_lines: float = nan
    prompt_is_command: float = nan
    prompt_questions: float = nan
    prompt_words: float = nan
    skill_words: float
    has_skill: float
    is_automatic: float


class Session(Struct, frozen=True, gc=False, kw_only=True):
    session_seconds: float
    session_steps: float
    session_turns: float
    uncommitted_edits: float
    previous_seconds: float
    previous_steps: float
    second_last_seconds: float
    previous_completed: float
    idle_seconds: float
    previous_edit_calls: float
    previous_plan_left: float
    answer_words: float
    answer_chars: float
    answer_questions: float


def questions(text: str) -> int:
    return text.count("?") + text.count("？")


class Request:
    """A turn's prompt and the instructions that it called up, as features, hashed words and a cue."""

    def __init__(self, turn: Turn, scorer: WordScorer) -> None:
        self.source = turn.prompt, turn.instructions, turn.origin
        text = turn.prompt.text[:PROMPT_CHARS] if turn.prompt else ""
        self.words = Phrase.of(Speech.PROMPT, text, scorer)
        self.skill = Phrase.of(Speech.SKILL, turn.instructions, scorer)
        self.signature = signature(self.words.slots or self.skill.slots)
        # People repeat some prompts word for word, and those turns resemble each other.
        command = _SLASH_COMMAND.match(text)
        size = int(2 * log1p(turn.prompt.chars)) if turn.prompt else 0
        self.cue = digest(command[1] if command else repr((sorted(self.words.slots), size))) if text else 0
        self.whole = Phrase([self.cue % SLOTS] if text else [])
        self.features = Prompt(
            prompt_chars=turn.prompt.chars * (1 + (CJK_CHAR_WEIGHT - 1) * cjk_share(text)) if turn.prompt else nan,
            prompt_lines=text.count("\n") + 1 if turn.prompt else nan,
            prompt_is_command=command is not None if turn.prompt else nan,
            prompt_questions=questions(text) if turn.prompt else nan,
            prompt_words=self.words.score,
            skill_words=self.skill.score,
            has_skill=bool(turn.instructions),
            is_automatic=turn.origin is Origin.AUTOMATIC,
        )


def session_so_far(turn: Turn, history: SessionHistory, per_ms: float) -> Session:
    second_last, last = [nan, nan, *history.seconds][-2:]
    ending = history.last
    return Session(
        session_seconds=middle(sorted(history.seconds)),
        session_steps=middle(sorted(history.steps)),
        session_turns=min(history.turns, 30),
        uncommitted_edits=history.uncommitted_edits,
        previous_seconds=last,
        previous_steps=[nan, *history.steps][-1],
        second_last_seconds=second_last,
        previous_completed=history.last_completed,
        idle_seconds=(turn.start_ms - ending.end_ms) * per_ms if ending else nan,
        previous_edit_calls=ending.edit_calls if ending else nan,
        previous_plan_left=ending.plan_left if ending else nan,
        answer_words=ending.answer_words if ending else nan,
        answer_chars=ending.answer_chars if ending else nan,
        answer_questions=ending.answer_questions if ending else nan,
    )
