"""Sessions' events and their turns' ticks in one order of time. Every command that forecasts runs on this."""

import heapq
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import count

from cvp_exporter import events as ev
from cvp_exporter.forecast.call_lengths import CallLengths
from cvp_exporter.forecast.track import Forecaster, Reading, Track
from cvp_exporter.learning.outcome import Outcome, add_to_session, conclude
from cvp_exporter.learning.sessions import LOST_MS, LOST_WAITING_MS, Beat, Family, Session
from cvp_exporter.turns import clock
from cvp_exporter.turns.fold import BLANK, PLAIN, Context, Memory
from cvp_exporter.turns.state import NEVER, STALL_MS, Finished, Phase, Step, Turn

_NO_FORECAST = {Phase.WAITING, Phase.STALLED, Phase.LOST}


class Observer:
    """Override what is of interest."""

    def finished(self, what: Finished) -> None:
        """A step, loose call or turn has ended."""

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        """A turn has ended; it has an outcome if it was forecast. No reading is pending, so learning is safe."""

    def probed(self, track: Track, time_ms: int, reading: Reading | None) -> None:
        """The reading is filled in by the next flush. It is None while there is no forecast."""


class Timeline:
    """A tick at time T sees the events up to and including T. With `probe_ms`, turns are also read that often."""

    def __init__(
        self,
        forecaster: Forecaster,
        observer: Observer,
        probe_ms: float | None = None,
        *,
        context: Context = PLAIN,
        lengths: CallLengths | None = None,
        served: bool = True,
    ) -> None:
        self.touched: set[Session] = set()  # whose state or forecast has changed; the caller may clear it
        self.running = self.forecasting = 0  # open turns, and those of them that are forecast
        self.observer = observer
        # Work for one session that no event of its own asks for runs within this.
        self.guard: Callable[[Session], AbstractContextManager[None]] = lambda session: nullcontext()
        self.lengths = lengths or CallLengths()
        self.family = Family(self.lengths)
        self._forecaster, self._context, self._served = forecaster, context, served
        self._periods_ms = forecaster.tick_ms, probe_ms or 0
        self._heap: list[tuple[int, bool, int, Session, Beat]] = []
        self._order = count()

    def open(self, info: ev.SessionInfo, memory: Memory = BLANK) -> Session:
        return Session(info, self._finished, self._context, memory, self._periods_ms)

    def apply(self, session: Session, event: ev.Event, wanted: Callable[[Turn], bool] = lambda turn: True) -> None:
        """Call `advance` first. `wanted` says whether a turn that this event opens is to be forecast."""
        shift_ms = 0
        if (turn := session.fold.turn) is not None:
            shift_ms = turn.shift_ms
            if min(session.ticks.due_ms, session.probes.due_ms) < event.time_ms + shift_ms:
                self._catch_up(session, turn, event)
        session.fold.apply(event)
        if (turn := session.fold.turn) is not None:
            if session.track is None:
                self._begin(session, turn, wanted(turn))
            elif turn.shift_ms != shift_ms:
                self.set_offset(session, session.offset_ms + shift_ms - turn.shift_ms)
            session.read_since_event = False
            self.stir(session, turn.last_ms + session.offset_ms)
            if type(event) is ev.PlanChanged and session.track is not None:
                session.track.plan_changed()
                if session.forecasting and turn.waiting is None:
                    self._forecaster.ask(session.track, turn.last_ms, remember=True)

    def stir(self, session: Session, now_ms: int) -> None:
        """After any change to a turn: share its waits, and take up its ticks and its ancestors' if they stopped."""
        if not self.family.kin.has_relatives(session.info):
            return self._resume(session, now_ms)
        for each in session, *self.family.kin.ancestors(session.info):
            self.family.share_wait(each, now_ms)
            self._resume(each, now_ms)
            self.touched.add(each)
        return None

    def take_up(self, session: Session, now_ms: int, progress: float) -> None:
        """Forecast a turn from here on, whose earlier part was not."""
        if (track := session.track) is not None:
            session.forecast_from_ms, track.progress = track.turn.last_ms + 1, max(track.progress, progress)
            self.forecasting += 1
            self._resume(session, now_ms)
            if self._can_forecast(session, track.turn, own_ms := max(now_ms - session.offset_ms, track.turn.last_ms)):
                session.last_tick, session.read_since_event = self._forecaster.ask(track, own_ms, remember=True), True

    def set_offset(self, session: Session, offset_ms: int) -> None:
        if offset_ms != session.offset_ms:
            session.offset_ms = offset_ms
            for beat in session.ticks, session.probes:
                if beat.due_ms != NEVER:
                    self._push(session, beat)

    def close(self, session: Session, last_ms: int) -> None:
        """End the open turn, which its log has not ended. Should rows of it follow, it is taken up again."""
        for what in session.fold.as_if_abandoned(last_ms):
            if isinstance(what, Turn) and session.track is not None:
                session.track.turn = what
            self._finished(session, what)

    def drop(self, session: Session) -> None:
        """Stop following a session's turn, without ending it."""
        if (track := session.track) is not None:
            self.running -= 1
            self.forecasting -= session.forecasting
            session.track = session.last_tick = None
            session.ticks.due_ms = session.probes.due_ms = NEVER
            self.family.kin.remove(session.info, session)
            if session.info.subagent:
                self.stir(session, track.turn.last_ms + session.offset_ms)

    def advance(self, until_ms: int) -> None:
        """Run the ticks that fall before an instant."""
        heap = self._heap
        if len(heap) > 4 * self.running + 1000:  # ticks far ahead, of turns that have ended
            heap[:] = sorted(entry for entry in heap if entry[0] == entry[4].due_ms + entry[3].offset_ms)
        while heap and heap[0][0] < until_ms:
            time_ms, _, _, session, beat = heapq.heappop(heap)
            if time_ms != beat.due_ms + session.offset_ms or beat.due_ms > session.log_ends_ms:
                continue
            # Whether a turn at rest was still running shows only when its next row comes.
            if (track := session.track) is not None and not track.turn.at_rest:
                with self.guard(session):
                    self._beat(session, track, beat)

    def preview(self, session: Session) -> None:
        """Bring the standing forecast up to the last event, without changing what any tick will give."""
        if (track := session.track) is not None and not session.read_since_event and track.turn.waiting is None:
            session.read_since_event = True
            self._forecaster.ask(track, max(track.turn.last_ms, session.last_tick.time_ms if session.last_tick else 0))

    def _catch_up(self, session: Session, turn: Turn, event: ev.Event) -> None:
        """Run the ticks before an event that has come sooner than its stamp says."""
        until_ms, track = clock.time_of(turn, event.time_ms), session.track
        over = type(event) is ev.TurnStarted or (turn.at_rest and type(event) is ev.TurnEnded)
        if over or until_ms - turn.last_ms > LOST_MS or clock.slept_ms(turn, event.time_ms, self._context.sleeps):
            session.ticks.due_ms = session.probes.due_ms = NEVER
        while track is not None and (beat := min(session.ticks, session.probes, key=_due)).due_ms < until_ms:
            self._beat(session, track, beat)

    def _beat(self, session: Session, track: Track, beat: Beat) -> None:
        time_ms, turn = beat.due_ms, track.turn
        if beat is session.ticks:
            self.touched.add(session)
            if goes_on := self._can_forecast(session, turn, time_ms):
                session.last_tick = self._forecaster.ask(track, time_ms, True, beat.number, served=self._served)
                session.read_since_event = True
        else:
            reading = session.last_tick if session.last_tick and session.last_tick.time_ms == time_ms else None
            if reading is None and self._can_forecast(session, turn, time_ms):
                reading = self._forecaster.ask(track, time_ms)
            self.observer.probed(track, time_ms, reading)
            goes_on = time_ms - turn.last_ms < LOST_WAITING_MS
        if goes_on:
            self._schedule(session, turn, beat, beat.number + 1)
        else:
            beat.number, beat.due_ms = beat.number + 1, NEVER  # only an event can bring it back

    def _can_forecast(self, session: Session, turn: Turn, time_ms: int) -> bool:
        if time_ms - turn.last_ms <= STALL_MS:
            return turn.waiting is None
        return self.family.phase(session, turn, time_ms + session.offset_ms) not in _NO_FORECAST

    def _begin(self, session: Session, turn: Turn, forecast: bool) -> None:
        session.track = self._forecaster.track(turn, session.history)
        session.forecast_from_ms = turn.start_ms if forecast else NEVER
        self.forecasting += forecast
        session.ticks.number = session.probes.number = 0
        self.running += 1
        self.family.kin.add(session.info, session)

    def _resume(self, session: Session, now_ms: int) -> None:
        if not session.forecasting or (track := session.track) is None:
            return
        for beat in session.ticks, session.probes:
            if beat.due_ms == NEVER and beat.period_ms and (beat is session.probes or track.turn.waiting is None):
                passed = (now_ms - session.offset_ms - 1 - track.turn.start_ms) // beat.period_ms
                self._schedule(session, track.turn, beat, max(int(passed) + 1, beat.number, 1))

    def _schedule(self, session: Session, turn: Turn, beat: Beat, number: int) -> None:
        beat.number, beat.due_ms = number, turn.start_ms + round(number * beat.period_ms)
        self._push(session, beat)

    def _push(self, session: Session, beat: Beat) -> None:
        entry = beat.due_ms + session.offset_ms, beat is session.probes, next(self._order), session, beat
        heapq.heappush(self._heap, entry)

    def _finished(self, session: Session, what: Finished) -> None:
        self.observer.finished(what)
        if (track := session.track) is None:
            return
        if isinstance(what, Step):
            track.step_ended(what)
            if session.forecasting:
                self.lengths.add(what)
        elif isinstance(what, Turn):
            self.drop(session)
            self.set_offset(session, session.offset_ms + what.shift_ms)  # the next turn starts from its own stamp
            self._forecaster.flush()
            add_to_session(track, session.history)
            self.observer.ended(track, conclude(track) if session.forecasting else None)


def _due(beat: Beat) -> int:
    return beat.due_ms
