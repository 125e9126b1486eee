"""Read the logs that may hold a running turn, and hand on their events in order of time."""

import heapq
import time
from collections.abc import Iterable
from typing import Protocol

from cvp_exporter.clock import Clock
from cvp_exporter.events import Event
from cvp_exporter.learning.sessions import Session
from cvp_exporter.live.newness import Newness
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.endings import Endings
from cvp_exporter.sources.faults import tail_of
from cvp_exporter.sources.followers import Followed, Followers
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.reader import Bookmark, LogReader
from cvp_exporter.store.marks import Bookmarks
from cvp_exporter.turns.fold import SessionFold

BLOCKS_PER_ROUND = 4  # of one log, even when the time is up


class Reading:
    """One file, from its start or a bookmark, for as long as it only grows."""

    def __init__(self, log: LogFile, report: Report, start_at: Bookmark | None) -> None:
        self.log = log
        self.reader = LogReader(log, report, start_at=start_at)
        self.session: Session | None = None
        self.caught_up = False  # its end has been reached, so further rows are appended ones
        self.copying = False  # the rows being read are history that is being copied in
        self.stamp_ms = self.read_ms = 0  # of its last event, and when that was read
        self.kept_bookmark = start_at
        self.live_uid: str | None = None  # its open turn, if that is running rather than history
        self.wait_since_ms = 0  # of the wait that its process tells of

    @property
    def fold(self) -> SessionFold | None:
        return self.session.fold if self.session else None


class Consumer(Protocol):
    def apply(self, reading: Reading, event: Event) -> None: ...

    def reached_end(self, logs: list[tuple[Followed[Reading], bool]]) -> None:
        """Each comes with whether that is the first time."""

    def lost_sight(self, reading: Reading, for_good: bool) -> None:
        """Its file is away or unreadable or, `for_good`, will be read afresh."""


_Arrival = tuple[Reading, Event]


class Intake:
    consumer: Consumer

    def __init__(
        self,
        *,
        catalog: Catalog,
        endings: Endings,
        newness: Newness,
        bookmarks: Bookmarks,
        clock: Clock,
        report: Report,
    ) -> None:
        self.followers = Followers(catalog, endings, clock, report, self._begin, self._forgotten)
        self._catalog, self._newness, self._bookmarks = catalog, newness, bookmarks
        self._clock, self._report = clock, report

    def notice(self, places: Iterable[str]) -> list[str]:
        """Queue the logs that changed. Returns those whose last rows show that they hold nothing but history."""
        followers, newness, finished, names = self.followers, self._newness, [], set()
        for place in places:
            if place in followers.following or (log := self._catalog.logs.get(place)) is None:
                followers.notice([place])
            elif not newness.starting or newness.may_run(log.mtime_ns // 1_000_000):
                tail = tail_of(log, self._report)
                if newness.is_recent(tail.last_ms) or (not tail.between_turns and newness.may_run(tail.last_ms)):
                    followers.notice([place])
                    names.add(log.name)
                else:
                    finished.append(log)
        if names:  # a copy that has come further knows how the turn in a shorter one ended
            followers.notice(log.place for log in finished if log.name in names)
        return [log.place for log in finished]

    def follow_parent(self, reading: Reading) -> None:
        if (info := reading.reader.session) is not None and info.subagent and info.parent_id:
            parent = self._catalog.find(info.agent, info.parent_id, reading.log.path)
            self.followers.notice([parent.place] if parent else [])

    def read(self, deadline_s: float) -> None:
        """Catching up with a long log stops at the deadline, and goes on later."""
        followers, arrivals, at_end = self.followers, [], []
        for place in sorted(followers.unread, key=lambda place: not self._is_caught_up(place)):
            if time.monotonic() > deadline_s and not self._is_caught_up(place):
                break
            with followers.isolated(place):
                if (followed := followers.take(place)) is not None:
                    arrived, ended = self._read(followed.reading, deadline_s)
                    arrivals.append(arrived)
                    if not ended:
                        followers.unread[place] = followers.unread.pop(place)  # others get their turn first
                    elif followers.reached_end(followed):
                        at_end.append(followed)
                if (known := followers.following.get(place)) and (known.away or known.reading.reader.failed):
                    self.consumer.lost_sight(known.reading, for_good=False)
        for reading, event in heapq.merge(*arrivals, key=lambda arrival: arrival[1].time_ms):
            if reading.log.place in followers.following:
                with followers.isolated(reading.log.place):
                    self.consumer.apply(reading, event)
        if at_end:
            self.consumer.reached_end([(followed, self._note_end(followed)) for followed in at_end])
        self._newness.starting = self._newness.starting and not all(map(self._is_caught_up, followers.unread))

    def _is_caught_up(self, place: str) -> bool:
        return (followed := self.followers.following.get(place)) is not None and followed.reading.caught_up

    def _read(self, reading: Reading, deadline_s: float) -> tuple[list[_Arrival], bool]:
        """The events that are to be merged with other logs', and whether the end was reached."""
        arrivals: list[_Arrival] = []
        blocks = 0
        while (events := reading.reader.read(None if arrivals else reading.fold)) is not None:
            if events:
                self._note_pace(reading, events[-1].time_ms)
            if arrivals or (events and self._newness.is_present(events[-1].time_ms, reading.caught_up)):
                arrivals += [(reading, event) for event in events]
            else:
                for event in events:
                    self.consumer.apply(reading, event)
            if (blocks := blocks + 1) >= BLOCKS_PER_ROUND and time.monotonic() > deadline_s:
                return arrivals, False
        return arrivals, True

    def _note_pace(self, reading: Reading, stamp_ms: int) -> None:
        now_ms = self._clock.steady_ms()
        passed_ms = now_ms - (reading.read_ms or now_ms)
        if self._newness.is_being_copied(stamp_ms, stamp_ms - reading.stamp_ms, passed_ms):
            reading.caught_up, reading.copying = False, True
        elif self._newness.is_recent(stamp_ms):
            reading.copying = False
        reading.stamp_ms, reading.read_ms = stamp_ms, now_ms

    def _note_end(self, followed: Followed[Reading]) -> bool:
        reading = followed.reading
        if (bookmark := reading.reader.bookmark) is not reading.kept_bookmark and bookmark is not None:
            self._bookmarks.keep(followed.log, bookmark)
            reading.kept_bookmark = bookmark
        first, reading.caught_up, reading.copying = not reading.caught_up, True, False
        return first

    def _begin(self, log: LogFile) -> Reading:
        return Reading(log, self._report, self._bookmarks.of(log))

    def _forgotten(self, reading: Reading) -> None:
        self.consumer.lost_sight(reading, for_good=True)
