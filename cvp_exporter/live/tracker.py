"""Follow the logs that may hold a running turn, and keep those turns folded and forecast."""

import heapq
import time
from collections.abc import Callable, Iterable

from cvp_exporter import events as ev
from cvp_exporter.clock import Clock
from cvp_exporter.forecast.track import Track
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.sessions import Session, set_pause
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.live.newness import Newness
from cvp_exporter.live.presenter import Presenter
from cvp_exporter.live.recorder import Recorder
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.endings import Endings, Fate
from cvp_exporter.sources.followers import Followed, Followers
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import Holder, LogFile
from cvp_exporter.sources.reader import Bookmark, LogReader
from cvp_exporter.store.marks import Bookmarks, TurnMarks
from cvp_exporter.turns.clock import JITTER_MS, Sleeps, slept_ms
from cvp_exporter.turns.fold import SessionFold
from cvp_exporter.turns.state import NEVER, STALL_MS, Finished, Turn, Wait

MAX_LIVE_TURNS = 5000
BLOCKS_PER_ROUND = 4
LATE_ROW_MS = 30_000  # a row that comes later than this after its stamp was stamped by another clock
REST_MS = 10_000  # after what looks like a last answer, in a format that logs no ending

_HOLDERS_WAITS = {Wait.APPROVAL, Wait.QUESTION}


class _Reading:
    def __init__(self, log: LogFile, report: Report, start_at: Bookmark | None) -> None:
        self.log = log
        self.reader = LogReader(log, report, start_at=start_at)
        self.session: Session | None = None
        self.caught_up = False  # its end has been reached once, so further rows are appended ones
        self.copying = False  # the rows being read are history that is being copied in
        self.stamp_ms = self.read_ms = 0  # of its last event, and when that was read
        self.live_uid: str | None = None  # its open turn, if that is running rather than history
        self.wait_since_ms = 0
        self.kept_bookmark = start_at

    @property
    def fold(self) -> SessionFold | None:
        return self.session.fold if self.session else None


Arrival = tuple[_Reading, ev.Event]


class Tracker(Observer):
    """The timeline runs on the steady clock."""

    def __init__(
        self,
        *,
        catalog: Catalog,
        endings: Endings,
        newness: Newness,
        marks: TurnMarks,
        bookmarks: Bookmarks,
        sleeps: Sleeps,
        timeline: Timeline,
        presenter: Presenter,
        recorder: Recorder,
        clock: Clock,
        report: Report,
    ) -> None:
        self.followers = Followers(catalog, endings, clock, report, self._begin, self._forgotten)
        self.on_prompt: Callable[[Track], None] = lambda track: None
        self._catalog, self._endings, self._newness, self._marks = catalog, endings, newness, marks
        self._bookmarks, self._sleeps, self._clock, self._report = bookmarks, sleeps, clock, report
        self._timeline, self._presenter, self._recorder = timeline, presenter, recorder
        self._reading: _Reading  # whose event is being folded
        self._present = self._closing = False
        timeline.observer = self

    def notice(self, places: Iterable[str]) -> None:
        """Queue the logs that changed. Of those that we do not follow, only the last rows are looked at first."""
        followers, newness, finished, names = self.followers, self._newness, [], set()
        for place in places:
            if place in followers.following or (log := self._catalog.logs.get(place)) is None:
                followers.notice([place])
            elif not self._newness.starting or newness.may_run(log.mtime_ns // 1_000_000):
                tail = SOURCES[log.agent].tail(log)
                if newness.is_recent(tail.last_ms) or (not tail.between_turns and newness.may_run(tail.last_ms)):
                    followers.notice([place])
                    names.add(log.name)
                else:
                    finished.append(log)
        # A copy that has come further knows how the turn in a shorter one ended.
        followers.notice(log.place for log in finished if log.name in names)
        if not self._newness.starting:
            self._recorder.found_history(log.place for log in finished)

    def live_places(self) -> list[str]:
        held = self._presenter.announcer.holding
        return [
            place
            for place, followed in self.followers.following.items()
            if followed.open_turn is not None
            or (held and followed.reading.fold and followed.reading.fold.session.key in held)
        ]

    def read(self, deadline_s: float) -> None:
        """Take what is new in order of time. Catching up with a long log stops at the deadline, and goes on later."""
        followers, arrivals, at_end = self.followers, [], []
        for place in sorted(followers.unread, key=lambda place: not self._is_caught_up(place)):
            if time.monotonic() > deadline_s and not self._is_caught_up(place):
                break
            with followers.isolated(place):
                if (followed := followers.take(place)) is None:
                    self._note_away(place)
                    continue
                arrived, ended = self._read(followed.reading, deadline_s)
                arrivals.append(arrived)
                if not ended:
                    followers.unread[place] = followers.unread.pop(place)  # others get their turn first
                elif followers.reached_end(followed):
                    at_end.append(followed)
        for reading, event in heapq.merge(*arrivals, key=lambda arrival: arrival[1].time_ms):
            with followers.isolated(reading.log.place):
                if reading.log.place in followers.following:
                    self._apply(reading, event)
        self._at_end(at_end)
        self._newness.starting = self._newness.starting and not all(map(self._is_caught_up, followers.unread))

    def review(self) -> None:
        """Once a second: see what time, locks and processes say about the open turns."""
        self._judge(None, set())
        self.followers.tidy()
        self._presenter.review()

    def _is_caught_up(self, place: str) -> bool:
        return (followed := self.followers.following.get(place)) is not None and followed.reading.caught_up

    def _note_away(self, place: str) -> None:
        if (followed := self.followers.following.get(place)) is not None and followed.reading.session is not None:
            self._presenter.away(followed.reading.session)

    def _read(self, reading: _Reading, deadline_s: float) -> tuple[list[Arrival], bool]:
        """The events that are to be merged with other logs', and whether the end was reached."""
        arrivals: list[Arrival] = []
        blocks = 0
        while (events := reading.reader.read(None if arrivals else reading.fold)) is not None:
            if events:
                self._note_pace(reading, events[-1].time_ms)
            if arrivals or (events and self._newness.is_present(events[-1].time_ms, reading.caught_up)):
                arrivals += [(reading, event) for event in events]
            else:
                for event in events:
                    self._apply(reading, event)
            if (blocks := blocks + 1) >= BLOCKS_PER_ROUND and time.monotonic() > deadline_s:
                return arrivals, False
        return arrivals, True

    def _note_pace(self, reading: _Reading, stamp_ms: int) -> None:
        now_ms = self._clock.steady_ms()
        if self._newness.is_being_copied(stamp_ms, stamp_ms - reading.stamp_ms, now_ms - (reading.read_ms or now_ms)):
            reading.caught_up, reading.copying = False, True
        reading.stamp_ms, reading.read_ms = stamp_ms, now_ms

    def _apply(self, reading: _Reading, event: ev.Event) -> None:
        newness, timeline = self._newness, self._timeline
        if (session := reading.session) is None:
            assert reading.reader.session is not None
            session = reading.session = timeline.open(reading.reader.session, reading.reader.memory)
            session.offset_ms = newness.lead_ms
        self._reading = reading
        self._present = newness.is_present(event.time_ms, reading.caught_up)
        if self._present:
            timeline.advance(min(event.time_ms + session.offset_ms, self._clock.steady_ms()))
        before_ms = session.fold.turn.last_ms if session.fold.turn else None
        timeline.apply(session, event, self._runs)
        if (turn := session.fold.turn) is None:
            return
        if turn.loops or turn.soft_cuts:
            self._recorder.counts.signs(turn, self._present)
        # Whether a turn that had ended goes on shows only once all its new rows are read.
        if not self._present or (
            reading.live_uid != turn.uid and (turn.last_ms == before_ms or newness.has_ended(turn))
        ):
            return
        if reading.caught_up and turn.last_ms != before_ms:
            self._align(session, turn, fresh=True)
        self._serve(reading, session, turn, turn.last_ms + session.offset_ms, announce=False)
        if turn.prompt is event and session.track and newness.first_time(turn.uid, "prompt", turn.last_ms):
            self.on_prompt(session.track)

    def _runs(self, turn: Turn) -> bool:
        """For the timeline, which asks whether to forecast a turn from its start."""
        if not (self._present and turn.last_ms == turn.start_ms and self._newness.is_unknown(turn)):
            return False
        return self._admit(self._reading, turn)

    def _admit(self, reading: _Reading, turn: Turn) -> bool:
        """Take a turn as running. True if there is room to forecast it."""
        reading.live_uid = turn.uid
        self._recorder.expect(turn)
        if self._timeline.forecasting >= MAX_LIVE_TURNS:
            cause = f"over the limit of {MAX_LIVE_TURNS} live turns; this turn gets spans but no gauges"
            self._report(Problem(reading.log.path, ProblemKind.TOO_MANY_TURNS, cause))
        return self._timeline.forecasting < MAX_LIVE_TURNS

    def _serve(
        self, reading: _Reading, session: Session, turn: Turn, now_ms: int, announce: bool, doubt: bool = False
    ) -> None:
        """`announce` says whether a turn that is met in mid-course has only just begun."""
        if not self._newness.is_current(turn):
            return
        if reading.live_uid != turn.uid:
            if self._admit(reading, turn):
                self._timeline.take_up(session, now_ms, self._marks.of(turn.uid).progress)
            self._find_parent(reading, session)
        else:
            announce = True
        self._presenter.running(session, now_ms, doubt=doubt, announce=announce)
        if session.info.subagent:
            for ancestor in self._timeline.family.kin.ancestors(session.info):
                self._presenter.refresh(ancestor, now_ms)

    def _find_parent(self, reading: _Reading, session: Session) -> None:
        """Its turn may be over, and so waiting for this one."""
        info = session.info
        if (
            info.subagent
            and info.parent_id
            and (log := self._catalog.find(info.agent, info.parent_id, reading.log.path))
        ):
            self.followers.notice([log.place])

    def _align(self, session: Session, turn: Turn, fresh: bool) -> None:
        """Set the turn's clock against ours. If its last row is `fresh`, its silence starts now whatever the stamp."""
        lag_ms, by_stamp_ms = self._clock.steady_ms() - turn.last_ms, self._newness.lead_ms - turn.shift_ms
        if fresh:
            fitting = [each for each in (by_stamp_ms, session.offset_ms) if lag_ms - each <= LATE_ROW_MS]
        else:
            fitting = [by_stamp_ms + slept_ms(turn, self._clock.wall_ms(), self._sleeps)]
        self._timeline.set_offset(session, next((each for each in fitting if lag_ms - each >= -JITTER_MS), lag_ms))

    def _at_end(self, reached: list[Followed[_Reading]]) -> None:
        to_judge, unknown = [], set()
        for followed in reached:
            reading, turn = followed.reading, followed.open_turn
            first, reading.caught_up, reading.copying = not reading.caught_up, True, False
            if (bookmark := reading.reader.bookmark) is not reading.kept_bookmark and bookmark is not None:
                self._bookmarks.keep(followed.log, bookmark)
                reading.kept_bookmark = bookmark
            if turn is None or (session := reading.session) is None:
                continue
            session.heard_ms = reading.reader.decoder.last_ms
            self._presenter.changed(session)
            if first:
                self._align(session, turn, fresh=False)
            if first and not self._newness.starting and self._newness.is_unknown(turn):
                unknown.add(followed)
            self._newness.read_up_to(turn)
            if reading.live_uid != turn.uid or turn.pauses or self._marks.holder_of(turn) is None:
                to_judge.append(followed)
        if to_judge:
            self._endings.look_again()
            self._judge(to_judge, unknown)
            self._presenter.find_delegating()

    def _judge(self, only: list[Followed[_Reading]] | None, unknown: set[Followed[_Reading]]) -> None:
        for followed, turn, fate, holder in self.followers.judge_all(only):
            reading = followed.reading
            if (session := reading.session) is None or not reading.caught_up:
                continue
            with self.followers.isolated(reading.log.place):
                if fate in (Fate.DEAD, Fate.ABANDONED):
                    self._close(reading, session, turn)
                elif not followed.away and not reading.reader.failed:
                    # Its writer lives, and we have never seen this turn: it is new, and stamped by a slow clock.
                    begun = fate is Fate.ALIVE and followed in unknown
                    self._keep_serving(followed, session, turn, fate, holder, begun)

    def _close(self, reading: _Reading, session: Session, turn: Turn) -> None:
        self._reading, self._present, self._closing = reading, reading.live_uid == turn.uid, True
        try:
            self._timeline.close(session, reading.reader.decoder.last_ms)
        finally:
            self._closing = False

    def _keep_serving(
        self, followed: Followed[_Reading], session: Session, turn: Turn, fate: Fate, holder: Holder | None, begun: bool
    ) -> None:
        reading, now_ms = followed.reading, self._clock.steady_ms()
        if reading.live_uid != turn.uid:
            if followed.dead_since_ms is not None or not self._newness.may_run(turn.last_ms - turn.shift_ms):
                return
            if begun:
                self._align(session, turn, fresh=True)
        wait, since_ms = (holder.wait, holder.wait_since_ms) if holder and holder.wait else (None, 0)
        if since_ms != reading.wait_since_ms or wait is not None:
            at_ms = min(since_ms + turn.shift_ms if wait else NEVER, now_ms - session.offset_ms)
            if since_ms != reading.wait_since_ms and reading.wait_since_ms:
                set_pause(turn, _HOLDERS_WAITS, None, at_ms)
                self._presenter.refresh(session, now_ms)
            reading.wait_since_ms = since_ms
            set_pause(turn, _HOLDERS_WAITS, wait, at_ms)
            self._timeline.stir(session, now_ms)
        silence_ms = now_ms - session.offset_ms - turn.last_ms
        doubt = (fate is Fate.MISSING and silence_ms > STALL_MS) or (turn.at_rest and silence_ms > REST_MS)
        self._serve(reading, session, turn, now_ms, begun or self._newness.has_ended(turn), doubt)

    def _begin(self, log: LogFile) -> _Reading:
        return _Reading(log, self._report, self._bookmarks.of(log))

    def _forgotten(self, reading: _Reading) -> None:
        if reading.session is not None:
            self._presenter.away(reading.session)
            self._timeline.drop(reading.session)

    def finished(self, what: Finished) -> None:
        if not isinstance(what, Turn):
            self._recorder.finished(what, self._reading.log, self._present, self._closing or self._reading.caught_up)

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        reading, turn = self._reading, track.turn
        goes_on = self._present and self._newness.has_ended(turn) and turn.reason is not ev.EndReason.INTERRUPTED
        live = (reading.live_uid == turn.uid or self._presenter.shows(turn) or goes_on) and not reading.copying
        reading.live_uid, reading.wait_since_ms = None, 0
        whole = reading.session is not None and reading.session.forecast_from_ms <= turn.start_ms
        new = self._newness.ended(turn, by_its_log=not self._closing) and live
        record = self._recorder.ended(turn, outcome, reading.log, new=new, whole=whole, closed=self._closing)
        self._presenter.ended(turn, record, announce=new)
