"""Put events on the timeline, and decide which open turns are running, lost or over."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from weakref import WeakKeyDictionary

from msgspec import Struct

from cvp_exporter import events as ev
from cvp_exporter.clock import Clock
from cvp_exporter.forecast.track import Track
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.sessions import Session, set_pause
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.live.intake import Intake, Reading
from cvp_exporter.live.newness import Newness
from cvp_exporter.live.presenter import Presenter
from cvp_exporter.live.recorder import Recorder
from cvp_exporter.sources.endings import Endings, Fate
from cvp_exporter.sources.followers import Followed
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import Holder
from cvp_exporter.store.marks import TurnMarks
from cvp_exporter.turns.state import NEVER, STALL_MS, Finished, Step, ToolCall, Turn, Wait

MAX_LIVE_TURNS = 5000
REST_MS = 10_000  # after what looks like a last answer, in a format that logs no ending

_HOLDERS_WAITS = {Wait.APPROVAL, Wait.QUESTION}


class _Arrival(Struct, gc=False):
    """How the event that is being folded came to us."""

    reading: Reading
    present: bool  # it is no history, so it counts
    late: bool = False  # but it has been too long on its way to be announced
    closing: bool = False  # it is no row, but our own ending of a turn


class Tracker(Observer):
    """The intake calls `apply`, `reached_end` and `lost_sight`. The timeline calls back `finished` and `ended`.

    The timeline runs on the steady clock.
    """

    def __init__(
        self,
        *,
        intake: Intake,
        endings: Endings,
        newness: Newness,
        marks: TurnMarks,
        timeline: Timeline,
        presenter: Presenter,
        recorder: Recorder,
        clock: Clock,
        report: Report,
    ) -> None:
        self.on_prompt: Callable[[Track], None] = lambda track: None
        self._intake, self._followers, self._endings = intake, intake.followers, endings
        self._newness, self._marks, self._clock, self._report = newness, marks, clock, report
        self._timeline, self._presenter, self._recorder = timeline, presenter, recorder
        self._places: WeakKeyDictionary[Session, str] = WeakKeyDictionary()
        self._arrival: _Arrival  # which the timeline's calls are about
        intake.consumer = timeline.observer = self
        timeline.guard = self._guard

    def live_places(self) -> list[str]:
        """The logs with an open turn, and those in which a subagent may wake one."""
        held = self._presenter.announcer.holding
        return [
            place
            for place, followed in self._followers.following.items()
            if (fold := followed.reading.fold) is not None and (followed.open_turn or fold.session.key in held)
        ]

    def apply(self, reading: Reading, event: ev.Event) -> None:
        newness, timeline = self._newness, self._timeline
        session = reading.session or self._open(reading)
        self._arrival = arrival = self._arrival_of(reading, event)
        if arrival.present:
            timeline.advance(min(event.time_ms + session.offset_ms, self._clock.steady_ms()))
        before = _clock_of(session.fold.turn)
        timeline.apply(session, event, self._runs_from_its_start)
        if (turn := session.fold.turn) is None:
            return
        if turn.loops or turn.soft_cuts:
            self._recorder.counts.signs(turn, arrival.present)
        if not arrival.present:
            return
        moved, running = _clock_of(turn) != before, reading.live_uid == turn.uid
        # Whether a turn that had ended goes on shows only once all its new rows are read.
        if not (running or (moved and not newness.has_ended(turn))):
            return
        if reading.caught_up and moved:
            timeline.set_offset(session, newness.offset_of_fresh(turn, session.offset_ms))
        if self._is_news(turn):
            self._serve(reading, session, turn, turn.last_ms + session.offset_ms, begun=running)
            if turn.prompt is event and session.track and newness.first_time(turn.uid, "prompt", turn.last_ms):
                self.on_prompt(session.track)

    def reached_end(self, logs: list[tuple[Followed[Reading], bool]]) -> None:
        newness, to_judge, unknown = self._newness, [], set()
        for followed, first in logs:
            reading, turn = followed.reading, followed.open_turn
            if turn is None or (session := reading.session) is None:
                continue
            session.heard_ms = reading.reader.decoder.last_ms
            self._presenter.changed(turn)
            if first:
                self._timeline.set_offset(session, newness.offset_by_stamp(turn))
                if not newness.starting and newness.is_unknown(turn):
                    unknown.add(followed)
            newness.read_up_to(turn)
            if reading.live_uid != turn.uid or turn.pauses or self._marks.holder_of(turn) is None:
                to_judge.append(followed)
        if to_judge:
            self._endings.look_again()
            self._judge(to_judge, unknown)
        if any(first for _, first in logs):
            self._find_delegating()

    def lost_sight(self, reading: Reading, for_good: bool) -> None:
        if reading.session is not None:
            self._presenter.away(reading.session)
            if for_good:
                self._timeline.drop(reading.session)

    def review(self) -> None:
        """Once a second: see what time, locks and processes say about the open turns."""
        self._judge(None)
        self._followers.tidy()
        self._presenter.review()
        self._find_delegating()

    def finished(self, what: Finished) -> None:
        arrival, reading = self._arrival, self._arrival.reading
        if not isinstance(what, Turn):
            self._recorder.finished(what, reading.log, arrival.present, store=arrival.closing or reading.caught_up)
        if arrival.present and isinstance(what, Step) and any(map(_delegates, what.calls.values())):
            self._presenter.announcer.expect_subagent(what.turn.session, self._clock.steady_ms())

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        arrival, reading, turn, newness = self._arrival, self._arrival.reading, track.turn, self._newness
        went_on = arrival.present and newness.has_ended(turn) and turn.reason is not ev.EndReason.INTERRUPTED
        live = (reading.live_uid == turn.uid or self._presenter.shows(turn) or went_on) and not reading.copying
        reading.live_uid, reading.wait_since_ms = None, 0
        whole = reading.session is not None and reading.session.forecast_from_ms <= turn.start_ms
        new = newness.ended(turn, by_its_log=not arrival.closing) and live
        record = self._recorder.ended(turn, outcome, reading.log, new=new, whole=whole, closed=arrival.closing)
        self._presenter.ended(turn, record, announce=new and self._is_news(turn))

    def _arrival_of(self, reading: Reading, event: ev.Event) -> _Arrival:
        turn, appended = reading.fold.turn if reading.fold else None, reading.caught_up
        # What is appended to a running turn is present, however it is stamped.
        goes_on = appended and turn is not None and reading.live_uid == turn.uid
        present = goes_on or self._newness.is_present(event.time_ms, appended)
        late = present and self._newness.is_late(event.time_ms, reading.stamp_ms if appended else None)
        return _Arrival(reading, present, late)

    def _is_news(self, turn: Turn) -> bool:
        return not self._arrival.late or self._presenter.shows(turn)

    def _open(self, reading: Reading) -> Session:
        assert reading.reader.session is not None
        session = reading.session = self._timeline.open(reading.reader.session, reading.reader.memory)
        session.offset_ms, self._places[session] = self._newness.lead_ms, reading.log.place
        return session

    def _guard(self, session: Session) -> AbstractContextManager[None]:
        return self._followers.isolated(self._places[session])

    def _runs_from_its_start(self, turn: Turn) -> bool:
        begins = self._arrival.present and turn.last_ms == turn.start_ms and self._newness.is_unknown(turn)
        return begins and self._admit(self._arrival.reading, turn)

    def _admit(self, reading: Reading, turn: Turn) -> bool:
        """Take a turn as running. True if there is room to forecast it."""
        reading.live_uid = turn.uid
        self._recorder.expect(turn)
        if full := self._timeline.forecasting >= MAX_LIVE_TURNS:
            cause = f"over the limit of {MAX_LIVE_TURNS} live turns; this turn gets spans but no gauges"
            self._report(Problem(reading.log.path, ProblemKind.TOO_MANY_TURNS, cause))
        return not full

    def _serve(
        self, reading: Reading, session: Session, turn: Turn, now_ms: int, *, begun: bool = False, doubt: bool = False
    ) -> None:
        """A turn that is met in mid-course is announced only if it has just `begun`."""
        if not self._newness.is_current(turn):
            return
        if reading.live_uid != turn.uid:
            if self._admit(reading, turn):
                self._timeline.take_up(session, now_ms, self._marks.of(turn.uid).progress)
            self._intake.follow_parent(reading)  # whose turn may be over, and so waiting for this one
        self._presenter.running(session, now_ms, doubt=doubt, announce=begun)
        for ancestor in self._timeline.family.kin.ancestors(session.info) if session.info.subagent else ():
            self._presenter.refresh(ancestor, now_ms)

    def _find_delegating(self) -> None:
        if not self._followers.unread:  # one of which might show that the parent's next turn has begun
            self._presenter.find_delegating()

    def _judge(self, only: list[Followed[Reading]] | None, unknown: Collection[Followed[Reading]] = ()) -> None:
        for followed, turn, fate, holder in self._followers.judge_all(only):
            reading = followed.reading
            if (session := reading.session) is None or not reading.caught_up:
                continue
            with self._guard(session):
                if fate.is_over:
                    self._close(reading, session, turn)
                elif self._may_run(followed, turn):
                    # Its writer lives and we have never met it, so it is new, however slow that writer's clock.
                    if begun := fate is Fate.ALIVE and followed in unknown:
                        self._timeline.set_offset(session, self._newness.offset_of_fresh(turn, session.offset_ms))
                    now_ms, begun = self._clock.steady_ms(), begun or self._newness.has_ended(turn)
                    self._follow_wait(reading, session, turn, holder, now_ms)
                    doubt = now_ms - session.offset_ms - turn.last_ms > _patience_ms(turn, fate)
                    self._serve(reading, session, turn, now_ms, begun=begun, doubt=doubt)

    def _may_run(self, followed: Followed[Reading], turn: Turn) -> bool:
        if followed.away or followed.reading.reader.failed:
            return False
        fresh = followed.dead_since_ms is None and self._newness.may_run(turn.last_ms - turn.shift_ms)
        return fresh or followed.reading.live_uid == turn.uid

    def _follow_wait(self, reading: Reading, session: Session, turn: Turn, holder: Holder | None, now_ms: int) -> None:
        """Stop the turn's clock for as long as its process says that it waits for a person."""
        wait, since_ms = (holder.wait, holder.wait_since_ms) if holder and holder.wait else (None, 0)
        if wait is None and not reading.wait_since_ms:
            return
        at_ms = min(since_ms + turn.shift_ms if wait else NEVER, now_ms - session.offset_ms)
        if reading.wait_since_ms not in (0, since_ms):
            set_pause(turn, _HOLDERS_WAITS, None, at_ms)
            self._presenter.refresh(session, now_ms)
        reading.wait_since_ms = since_ms
        set_pause(turn, _HOLDERS_WAITS, wait, at_ms)
        self._timeline.stir(session, now_ms)

    def _close(self, reading: Reading, session: Session, turn: Turn) -> None:
        self._arrival = _Arrival(reading, present=reading.live_uid == turn.uid, closing=True)
        self._timeline.close(session, reading.reader.decoder.last_ms)


def _clock_of(turn: Turn | None) -> tuple[int, int] | None:
    return None if turn is None else (turn.last_ms, turn.shift_ms)


def _patience_ms(turn: Turn, fate: Fate) -> int:
    """The silence after which a turn is lost sooner than others."""
    if turn.at_rest:
        return REST_MS
    return STALL_MS if fate is Fate.MISSING else NEVER


def _delegates(call: ToolCall) -> bool:
    return call.started.kind is ev.ToolKind.DELEGATE
