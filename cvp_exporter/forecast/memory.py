"""What followed when this user's agents did the like before. Cues are hashes, and no text is kept."""

import re
from collections.abc import Iterable
from math import log1p, nan

from msgspec import Struct

from cvp_exporter.events import ToolKind, ToolStarted
from cvp_exporter.forecast.words import digest, words_of

MAX_CUES = 6000
MAX_TURNS = 20  # a cue's mean follows about this many of its latest turns
CUE_CHARS = 200
SIGNATURE_BITS = 1024  # few, so that dozens of common words share each

_CHANGE_OF_FOLDER = re.compile(r"^\s*cd\s[^&;\n]*[&;\n]+")


class Recollection(Struct, frozen=True, gc=False, array_like=True):
    """Mean log seconds that were left in a turn when something began, and when it was over."""

    cue: int
    before: float
    after: float
    turns: int = 1


NOTHING = Recollection(0, nan, nan, 0)


def call_cue(call: ToolStarted) -> int:
    """The same for calls of one tool, or for shell commands that begin with the same two words."""
    if call.kind is not ToolKind.SHELL:
        return digest(call.name)
    return digest(" ".join(words_of(_CHANGE_OF_FOLDER.sub("", call.subject[:CUE_CHARS]))[:2]), 1)


def reply_cue(text: str) -> int:
    return digest(text[:12], 2)


def joined(first: int, second: int) -> int:
    return (first * 0x9E3779B1 + second + 1) & 0xFFFFFFFF


def signature(slots: Iterable[int]) -> int:
    """A set of words as bits. Texts are alike as far as their signatures overlap."""
    return sum({1 << slot % SIGNATURE_BITS for slot in slots})


def recollections(sightings: Iterable[tuple[int, float, float]], turn_seconds: float) -> tuple[Recollection, ...]:
    """One for each cue, from when in a turn it began and ended, so a turn that repeats itself counts once."""
    lefts: dict[int, tuple[float, float, int]] = {}
    for cue, start_s, end_s in sightings:
        before, after, count = lefts.get(cue, (0.0, 0.0, 0))
        lefts[cue] = (
            before + log1p(max(turn_seconds - start_s, 0)),
            after + log1p(max(turn_seconds - end_s, 0)),
            count + 1,
        )
    return tuple(Recollection(cue, before / count, after / count) for cue, (before, after, count) in lefts.items())


class Memory:
    """Forgets the cue that has been out of use for longest."""

    def __init__(self, known: Iterable[Recollection] = ()) -> None:
        self.known = {each.cue: each for each in known}

    def recall(self, cue: int) -> Recollection:
        return self.known.get(cue, NOTHING)

    def add(self, new: Recollection) -> None:
        if (old := self.known.pop(new.cue, None)) is not None:
            turns = min(old.turns + 1, MAX_TURNS)
            before, after = old.before + (new.before - old.before) / turns, old.after + (new.after - old.after) / turns
            new = Recollection(new.cue, before, after, turns)
        self.known[new.cue] = new
        if len(self.known) > MAX_CUES:
            del self.known[next(iter(self.known))]
