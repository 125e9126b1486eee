"""Follow the logs that change, each file on its own, and tell when an open turn is over."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from cvp_exporter.clock import Clock
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.endings import Endings, Fate
from cvp_exporter.sources.faults import fault
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import Holder, LogFile
from cvp_exporter.sources.reader import LogReader
from cvp_exporter.turns.clock import is_abandoned
from cvp_exporter.turns.fold import SessionFold
from cvp_exporter.turns.state import Turn

MAX_IDLE = 300  # one that is dropped and then resumed is folded again from its start
CONFIRM_MS = 200  # a writer may let go of its lock for a moment
STILL_MS = 600_000  # an old log that changed more recently may be a copy that is under way
RETRY_MS = 10_000  # mending a file's permissions changes neither its size nor its time
RETRY_FAULT_MS = 600_000


class Reading(Protocol):
    @property
    def reader(self) -> LogReader: ...
    @property
    def fold(self) -> SessionFold | None: ...


R = TypeVar("R", bound=Reading)


class Followed(Generic[R]):
    """Times are on the steady clock."""

    def __init__(self, log: LogFile, reading: R, now_ms: int) -> None:
        self.log = log  # as it was before its last read began
        self.reading = reading
        self.changed_ms = now_ms
        self.away = False
        self.dead_since_ms: int | None = None
        self.closed: tuple[str, int] | None = None  # the turn that we ended, and how far it had come

    @property
    def open_turn(self) -> Turn | None:
        turn = self.reading.fold.turn if self.reading.fold else None
        return None if turn is None or self.closed == (turn.uid, turn.event_ms) else turn


class Followers(Generic[R]):
    """`forgotten` is told of each reading that is given up, because its file was rewritten or has long been idle."""

    def __init__(
        self,
        catalog: Catalog,
        endings: Endings,
        clock: Clock,
        report: Report,
        begin: Callable[[LogFile], R],
        forgotten: Callable[[R], None] = lambda reading: None,
    ) -> None:
        self.unread: dict[str, None] = {}  # places, in the order in which they changed
        self.following: dict[str, Followed[R]] = {}  # by place, least recently read first
        self.confirm_ms = CONFIRM_MS
        self.doubting = False  # a holder has gone, and another look is due
        self._catalog, self._endings, self._clock, self._report = catalog, endings, clock, report
        self._begin, self._forgotten = begin, forgotten
        self._retry_at: dict[str, int] = {}
        self._faulty: set[str] = set()

    def notice(self, places: Iterable[str]) -> None:
        self.unread.update((place, None) for place in places if place not in self._faulty)

    def take(self, place: str) -> Followed[R] | None:
        """An unread log, ready to be read. Call `reached_end` when its reader gives nothing more."""
        log, followed = self._catalog.logs.get(place), self.following.get(place)
        if log is None:
            self.unread.pop(place, None)
            if followed is not None:
                followed.away, followed.changed_ms = True, self._clock.steady_ms()
            return None
        if followed is None or followed.log.path != log.path or followed.reading.reader.rewritten:
            self._forget(place)
            followed = Followed(log, self._begin(log), self._clock.steady_ms())
        elif followed.log != log:
            followed.log, followed.changed_ms, followed.dead_since_ms = log, self._clock.steady_ms(), None
        followed.away = False
        self.following.pop(place, None)
        self.following[place] = followed
        return followed

    def reached_end(self, followed: Followed[R]) -> bool:
        """False if the file turned out to be unreadable, or rewritten, in which case it stays unread."""
        reader, place = followed.reading.reader, followed.log.place
        if not reader.rewritten and self._catalog.logs.get(place) == followed.log:
            self.unread.pop(place, None)
        if reader.failed:
            self._retry_at[place] = self._clock.steady_ms() + RETRY_MS
        return not (reader.rewritten or reader.failed)

    @contextmanager
    def isolated(self, place: str) -> Iterator[None]:
        """A fault of ours costs this log alone, for a while."""
        try:
            yield
        except Exception as error:
            self._report(fault(self._catalog.logs[place].path if place in self._catalog.logs else place, error))
            self._faulty.add(place)
            self._retry_at[place] = self._clock.steady_ms() + RETRY_FAULT_MS
            self.unread.pop(place, None)
            self._forget(place)

    def judge_all(
        self, only: Iterable[Followed[R]] | None = None
    ) -> Iterator[tuple[Followed[R], Turn, Fate, Holder | None]]:
        """Each open turn's fate. It is DEAD or ABANDONED only when that is certain; the turn then counts as closed."""
        now_ms = self._clock.steady_ms()
        self.doubting &= only is not None
        for followed in list(self.following.values() if only is None else only):
            if (turn := followed.open_turn) is None:
                continue
            fate, holder = Fate.UNKNOWN, None
            with self.isolated(followed.log.place):
                fate, holder = self.judge(followed, turn)
                if fate is Fate.DEAD and followed.dead_since_ms is None:
                    followed.dead_since_ms = now_ms
                elif fate is not Fate.DEAD:
                    followed.dead_since_ms = None
                if fate.is_over:
                    fate = fate if self._is_certain(followed, turn, now_ms) else Fate.UNKNOWN
            if fate.is_over:
                followed.closed = turn.uid, turn.event_ms
            if self.following.get(followed.log.place) is followed:
                yield followed, turn, fate, holder

    def judge(self, followed: Followed[R], turn: Turn) -> tuple[Fate, Holder | None]:
        reader, now_ms = followed.reading.reader, self._clock.wall_ms()
        if followed.away:
            return Fate.ABANDONED if is_abandoned(turn, now_ms) else Fate.UNKNOWN, None
        if reader.failed or reader.rewritten:
            return Fate.UNKNOWN, None
        return self._endings.judge(followed.log, reader.decoder.version, turn, now_ms)

    def _is_certain(self, followed: Followed[R], turn: Turn, now_ms: int) -> bool:
        if followed.dead_since_ms is None:
            if now_ms - followed.changed_ms < STILL_MS:
                return False
        elif now_ms - followed.dead_since_ms < self.confirm_ms:
            self.doubting = True
            return False
        name = followed.log.name
        if any(os.path.basename(place) == name for place in self.unread):
            return False
        return not any(self._outlives(other, turn) for other in self.following.values() if other is not followed)

    def _outlives(self, other: Followed[R], turn: Turn) -> bool:
        """Whether another copy of the turn's log knows better."""
        theirs = other.open_turn
        if theirs is None or theirs.uid != turn.uid:
            return False
        return theirs.last_ms > turn.last_ms or self.judge(other, theirs)[0] is Fate.ALIVE

    def tidy(self) -> None:
        """Try failed logs again when it is time, and let idle ones go."""
        now_ms = self._clock.steady_ms()
        for place in [place for place, at_ms in self._retry_at.items() if at_ms <= now_ms]:
            del self._retry_at[place]
            self._faulty.discard(place)
            self.notice([place])
        if len(self.following) > MAX_IDLE:
            idle = [place for place, each in self.following.items() if not (each.open_turn or place in self.unread)]
            for place in idle[:-MAX_IDLE]:
                self._forget(place)

    def _forget(self, place: str) -> None:
        if (followed := self.following.pop(place, None)) is not None:
            self._forgotten(followed.reading)
