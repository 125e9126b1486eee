"""Changes in what a turn does, and the numbered feed that holds the latest of them."""

import threading
from collections import deque
from collections.abc import Callable
from enum import StrEnum
from itertools import islice

from msgspec import Struct

KEPT_TRANSITIONS = 10_000


class Kind(StrEnum):
    STARTED = "started"
    WAITING = "waiting"
    RESUMED = "resumed"  # after waiting, stalling or being lost
    OVERDUE = "overdue"
    LOOPING = "looping"
    STALLED = "stalled"
    LOST = "lost"
    ENDED = "ended"


class Transition(Struct, frozen=True, gc=False, kw_only=True):
    """A turn's `ended` waits until its subagents have finished or have woken the next turn."""

    kind: Kind
    session: str
    agent: str
    workspace: str
    turn: int
    time_ms: int
    parent_id: str | None = None  # of a subagent
    outcome: str | None = None
    goes_on: bool = False  # it ended, but its work goes on in the turn that a subagent woke
    elapsed_s: float = 0  # at an ending, that of the whole work: since the prompt, across the turns that were woken
    cost_usd: float | None = None  # likewise, with its subagents'
    unpriced_tokens: int = 0
    error_type: str | None = None
    waiting_for: str | None = None
    tool: str | None = None
    title: str | None = None  # text: only with --show-titles


class Feed:
    """One thread publishes, and any may read.

    Ids are whole numbers that rise by one. They begin at the start's time in microseconds, so they also rise across
    restarts, and an id from before a restart resumes with all that has happened since.
    """

    def __init__(self, started_ms: int) -> None:
        self.last_id = self._first_id = started_ms * 1000
        self._kept: deque[Transition] = deque(maxlen=KEPT_TRANSITIONS)
        self._listeners: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    def publish(self, transition: Transition) -> None:
        with self._lock:
            self._kept.append(transition)
            self.last_id += 1
        for listener in self._listeners:
            listener()

    def after(self, last_id: int) -> list[tuple[int, Transition]]:
        with self._lock:
            missed = self.last_id - last_id if self._first_id <= last_id <= self.last_id else len(self._kept)
            newest = list(islice(reversed(self._kept), missed))
            return list(enumerate(reversed(newest), self.last_id - len(newest) + 1))

    def listen(self, listener: Callable[[], None]) -> None:
        """It is called on the publishing thread after each transition, so it must only wake someone."""
        self._listeners.append(listener)
