"""What a user's and a session's completed turns say about the next one. It holds numbers and hashes."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Sequence
from math import nan

from msgspec import Struct, structs

from cvp_exporter.events import Origin
from cvp_exporter.forecast.memory import Memory, Recollection

USER_TURNS = 200
RECENT_TURNS = 25
SESSION_TURNS = 20


class Summary(Struct, frozen=True, gc=False):
    """One turn's size, in working seconds, and what it used."""

    origin: Origin
    seconds: float
    think_seconds: float  # spent on model requests
    steps: int
    prompt_chars: float
    tool_mix: dict[str, int]  # calls by kind
    model: str
    agent: str = ""
    output_tokens: int = 0
    last_step_seconds: float = 0
    prompt_cue: int = 0  # equal for the same prompt or command; 0 without one
    prompt_signature: bytes = b""
    recollections: tuple[Recollection, ...] = ()


def middle(ordered: Sequence[float]) -> float:
    count = len(ordered)
    return (ordered[count // 2] + ordered[(count - 1) // 2]) / 2 if count else nan


def beyond(ordered: Sequence[float], value: float) -> float:
    """The median excess over `value` among those that reached it."""
    first, count = bisect_left(ordered, value), len(ordered)
    return (ordered[(first + count) // 2] + ordered[(first + count - 1) // 2]) / 2 - value if first < count else nan


class Habits:
    """Order statistics of a user's turns, fixed at one moment."""

    def __init__(self, turns: Sequence[Summary], signatures: Sequence[int]) -> None:
        self.turns, self.signatures = turns, signatures
        seconds = [turn.seconds for turn in turns]
        self.seconds, self.recent_seconds = sorted(seconds), sorted(seconds[-RECENT_TURNS:])
        self.recent_ratio = middle(self.recent_seconds) / (middle(self.seconds) + 1)
        self.steps = sorted([turn.steps for turn in turns])
        self.step_seconds = middle(sorted([turn.seconds / turn.steps for turn in turns])) + 0.1
        self.prompt_chars = middle(sorted([turn.prompt_chars for turn in turns])) + 1
        recent = turns[-RECENT_TURNS:]
        self.last_step_seconds = middle(sorted([turn.last_step_seconds for turn in recent]))
        self.think_seconds = middle(sorted([turn.think_seconds / turn.steps for turn in recent])) + 0.1


class UserHistory:
    """The newest completed turns of each origin. Origins are kept apart because their turns differ."""

    def __init__(self, turns: Iterable[Summary] = (), known: Iterable[Recollection] = ()) -> None:
        self.turns: dict[Origin, deque[Summary]] = {origin: deque(maxlen=USER_TURNS) for origin in Origin}
        self.memory = Memory(known)
        self._signatures: dict[Origin, deque[int]] = {origin: deque(maxlen=USER_TURNS) for origin in Origin}
        self._habits: dict[Origin, Habits] = {}
        for turn in turns:
            self.add(turn)

    def add(self, turn: Summary) -> None:
        for recollection in turn.recollections:
            self.memory.add(recollection)
        self.turns[turn.origin].append(structs.replace(turn, recollections=()))
        self._signatures[turn.origin].append(int.from_bytes(turn.prompt_signature))
        self._habits.pop(turn.origin, None)

    def habits(self, origin: Origin) -> Habits:
        if (habits := self._habits.get(origin)) is None:
            habits = self._habits[origin] = Habits(list(self.turns[origin]), list(self._signatures[origin]))
        return habits


class Ending(Struct, frozen=True, gc=False):
    """How a turn left things, whether or not it completed."""

    end_ms: int
    answer_words: float  # the lexicon's score
    answer_chars: float
    answer_questions: float
    plan_left: float
    edit_calls: int
    commits: int


class SessionHistory(Struct, gc=False):
    seconds: list[float] = []
    steps: list[int] = []
    turns: int = 0
    uncommitted_edits: int = 0
    last: Ending | None = None
    last_completed: float = nan

    def add(self, ending: Ending, seconds: float | None, steps: int) -> None:
        """`seconds` is None for a turn whose length says nothing."""
        self.last, self.last_completed = ending, float(seconds is not None)
        self.turns += 1
        self.uncommitted_edits = 0 if ending.commits else self.uncommitted_edits + ending.edit_calls
        if seconds is not None:
            self.seconds = [*self.seconds[1 - SESSION_TURNS :], seconds]
            self.steps = [*self.steps[1 - SESSION_TURNS :], steps]
