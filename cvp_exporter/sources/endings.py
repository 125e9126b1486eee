"""Decide whether a turn that its log has not ended is over. Only facts end one; any other doubt makes it `lost`."""

import os
from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Literal, Protocol

from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.locks import Locks
from cvp_exporter.sources.protocol import Holder, Liveness, LogFile
from cvp_exporter.turns.clock import is_abandoned
from cvp_exporter.turns.state import Turn

LockMode = Literal["auto", "trust", "ignore"]


class Fate(Enum):
    ALIVE = "alive"
    UNKNOWN = "unknown"
    MISSING = "missing"  # its lock or process should be visible, and is not
    ABANDONED = "abandoned"  # silent for seven days by its stamps
    DEAD = "dead"

    @property
    def is_over(self) -> bool:
        return self is Fate.DEAD or self is Fate.ABANDONED


class Witness(Protocol):
    """Remembers the holder that was last seen alive during each turn."""

    def holder_of(self, turn: Turn) -> str | None: ...
    def saw_holder(self, turn: Turn, token: str) -> None: ...


Look = Callable[[], Callable[[str], Liveness]]


def look_at_machine() -> Callable[[str], Liveness]:
    """One look at the locks and processes, for each agent by its name."""
    locks = Locks()
    return cache(lambda agent: SOURCES[agent].liveness(locks))


class Endings:
    def __init__(self, mode: LockMode, witness: Witness | None = None, look: Look = look_at_machine) -> None:
        self.mode, self._witness, self._look = mode, witness, look
        self.liveness = look()

    def look_again(self) -> None:
        """Forget the last look at locks and processes."""
        self.liveness = self._look()

    def judge(self, log: LogFile, version: str, turn: Turn, now_ms: int) -> tuple[Fate, Holder | None]:
        """`log` must have been looked at before it was read to its end."""
        liveness, fate = self.liveness(log.agent), Fate.UNKNOWN
        if self.mode != "ignore" and liveness.has_holders(log, version):
            if (holder := liveness.holder(log, turn.session)) is not None:
                if self._witness is not None:
                    self._witness.saw_holder(turn, holder.token)
                return Fate.ALIVE, holder
            seen = self._witness.holder_of(turn) if self._witness else None
            if seen and liveness.is_gone(seen):
                fate = Fate.DEAD
            elif self.mode == "trust":
                # The cached look may be older than the session.
                fate = Fate.UNKNOWN if self._look()(log.agent).holder(log, turn.session) else Fate.DEAD
            elif liveness.sees_all(log):
                fate = Fate.MISSING
        if fate is not Fate.DEAD and is_abandoned(turn, now_ms):
            fate = Fate.ABANDONED
        # An agent writes before it lets go, so its last rows may have come since the read.
        return (Fate.UNKNOWN if fate.is_over and _has_changed(log) else fate), None


def _has_changed(log: LogFile) -> bool:
    try:
        return os.stat(log.path).st_size != log.size
    except OSError:
        return True
