"""What followed when this user's agents did the like before. Cues are hashes, and no text is kept."""

import re
from collections.abc import Iterable
from math import log1p, nan
from statistics import fmean

from msgspec import Struct

from cvp_exporter.events import ToolKind, ToolStarted
from cvp_exporter.forecast.words import digest, words_of

MAX_CUES = 6000
MAX_TURNS = 20  # a cue's mean follows about this many of its latest turns
AT_ONCE_S = 20
CUE_CHARS = 200
SIGNATURE_BITS = 1024  # few, so that dozens of common words share each

_CHANGE_OF_FOLDER = re.compile(r"^\s*cd\s[^&;\n]*[&;\n]+")


Sighting = tuple[int, float, float]  # a cue, and the seconds into its turn at which it began and was over


class Recollection(Struct, frozen=True, gc=False, array_like=True):
    """Means over the turns in which a cue was seen. Times are log1p of seconds."""

    cue: int
    before: float  # time left when it began
    after: float  # and when it was over
    elapsed: float  # time gone by then
    final: float  # how often the turn then ended at once
    turns: int = 1

    def left(self, under_way: bool) -> float:
        return self.before if under_way else self.after


NOTHING = Recollection(0, nan, nan, nan, nan, 0)
ANY_CALL = 1  # the cue that all calls share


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


def recollections(sightings: Iterable[Sighting], turn_seconds: float) -> tuple[Recollection, ...]:
    """One for each cue, so that a turn which repeats itself counts once."""
    seen: dict[int, list[tuple[float, float, float, float]]] = {}
    for cue, start_s, end_s in sightings:
        left_s = max(turn_seconds - end_s, 0)
        times = log1p(left_s + max(end_s - start_s, 0)), log1p(left_s), log1p(end_s), float(left_s < AT_ONCE_S)
        seen.setdefault(cue, []).append(times)
    found = []
    for cue, each in seen.items():
        before, after, elapsed, final = each[0] if len(each) == 1 else map(fmean, zip(*each, strict=True))
        found.append(Recollection(cue, before, after, elapsed, final))
    return tuple(found)


class Memory:
    """Forgets the cue that has been out of use for longest."""

    def __init__(self, known: Iterable[Recollection] = ()) -> None:
        self.known = {each.cue: each for each in known}

    def recall(self, cue: int) -> Recollection:
        return self.known.get(cue, NOTHING)

    def add(self, new: Recollection) -> None:
        if (old := self.known.pop(new.cue, None)) is not None:
            turns = min(old.turns + 1, MAX_TURNS)
            new = Recollection(
                cue=new.cue,
                before=old.before + (new.before - old.before) / turns,
                after=old.after + (new.after - old.after) / turns,
                elapsed=old.elapsed + (new.elapsed - old.elapsed) / turns,
                final=old.final + (new.final - old.final) / turns,
                turns=turns,
            )
        self.known[new.cue] = new
        if len(self.known) > MAX_CUES:
            del self.known[next(iter(self.known))]
