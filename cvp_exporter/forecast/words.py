"""The words of a prompt, a reply or a shell command as numbers: "commit" ends a turn, "implement" does not."""

import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from itertools import chain, pairwise
from math import nan, sqrt
from typing import Protocol
from zlib import crc32

SLOTS = 1 << 14  # words are hashed into this many; many words share each, so a slot does not tell its word
MAX_CJK_SHARE = 0.2  # above this the English words are identifiers, and say little about the request

_WORD = re.compile("[a-z]{2,}")
_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_CJK_PAIRS = re.compile(f"(?=({_CJK.pattern}{{2}}))")


class Speech(StrEnum):
    PROMPT = "prompt"
    SKILL = "skill"  # the instructions that a prompt called up
    ANSWER = "answer"  # the last reply of the turn before
    OPENING = "opening"  # the first thing that the model thought or said
    REPLY = "reply"
    THINKING = "thinking"
    COMMAND = "command"
    LABEL = "label"  # what the model says that a call is for
    RESULT = "result"


# Shipped models' weights were fitted on this much of each text.
_HEAD_CHARS = {
    Speech.PROMPT: 800,
    Speech.SKILL: 600,
    Speech.ANSWER: 600,
    Speech.OPENING: 400,
    Speech.REPLY: 300,
    Speech.THINKING: 300,
    Speech.COMMAND: 120,
    Speech.LABEL: 120,
    Speech.RESULT: 200,
}
ENGLISH_ANYWHERE = (Speech.COMMAND, Speech.RESULT)
_HASHED = (Speech.PROMPT, Speech.SKILL, Speech.REPLY, Speech.COMMAND, Speech.LABEL)  # the others did not help
_SEEDS = {speech: crc32(speech.encode()) for speech in _HASHED}


def cjk_share(text: str) -> float:
    return 0.0 if text.isascii() else len(_CJK.findall(text)) / len(text)


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def digest(text: str, seed: int = 0) -> int:
    return crc32(text.encode(errors="replace"), seed)


def terms_of(words: Sequence[str]) -> Iterable[str]:
    """Each word, and each pair of neighbours, once."""
    return dict.fromkeys([*words, *map(" ".join, pairwise(words))])


class WordScorer(Protocol):
    def score(self, speech: Speech, words: Sequence[str]) -> float: ...


class Lexicon:
    """A linear model over sets of terms. Text without a known term scores NaN, which a model learns as unknown."""

    def __init__(self, weights: Mapping[Speech, Mapping[str, float]]) -> None:
        self.weights = weights
        self._by_words = {speech: _by_words(terms) for speech, terms in weights.items()}

    def score(self, speech: Speech, words: Sequence[str]) -> float:
        """Over `terms_of(words)`, without the cost of joining the pairs."""
        if not (weights := self._by_words.get(speech)):
            return nan
        known = [weights[term] for term in dict.fromkeys(filter(weights.__contains__, chain(words, pairwise(words))))]
        return sum(known) / sqrt(len(known)) if known else nan


def _by_words(weights: Mapping[str, float]) -> dict[object, float]:
    return {tuple(term.split()) if " " in term else term: weight for term, weight in weights.items()}


class Phrase:
    """A text reduced to the lexicon's score and to hashed slots, which the personal correction learns weights for."""

    __slots__ = ("corrected_at", "correction", "score", "slots")

    def __init__(self, slots: Sequence[int] = (), score: float = nan) -> None:
        self.slots, self.score = slots, score
        self.correction: Sequence[float] = (0.0, 0.0, 0.0)
        self.corrected_at = -1

    @classmethod
    def of(cls, speech: Speech, text: str, scorer: WordScorer) -> "Phrase":
        head = text[: _HEAD_CHARS[speech]]
        words, share = words_of(head), cjk_share(head)
        slots = []
        if (seed := _SEEDS.get(speech)) is not None:
            tokens = (
                words + _CJK_PAIRS.findall(head) if share else words
            )  # Chinese has no spaces: pairs stand for words
            slots = [crc32(token.encode(), seed) % SLOTS for token in dict.fromkeys(tokens)]
        readable = words and (share <= MAX_CJK_SHARE or speech in ENGLISH_ANYWHERE)
        return cls(array("H", slots), scorer.score(speech, words) if readable else nan)


SILENCE = Phrase()
