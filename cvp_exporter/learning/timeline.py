"""Sessions' events and their turns' ticks in one order of time. Every command that forecasts runs on this."""

import heapq
from collections.abc import Callable
from itertools import count

from cvp_exporter import events as ev
from cvp_exporter.forecast.forecast import TICK_S
from cvp_exporter.forecast.history import SessionHistory
from cvp_exporter.forecast.track import Forecaster, Reading, Track
from cvp_exporter.learning.outcome import Outcome, flaw_of, outcome_of
from cvp_exporter.turns.fold import SessionFold
from cvp_exporter.turns.state import STALL_MS, Finished, Phase, Step, Turn

MAX_PROBED_MS = 31 * 24 * 3_600_000  # a wild timestamp must not ask for billions of rows
NEVER = 1 << 62
_TICK, _PROBE = 0, 1


class Session:
    def __init__(self, info: ev.SessionInfo, finished: Callable[["Session", Finished], None]) -> None:
        self.info = info
        self.fold = SessionFold(info, lambda what: finished(self, what))
        self.history = SessionHistory()
        self.track: Track | None = None
        self.forecasting = False
        self.next_tick, self.next_tick_ms = 0, NEVER
        self.log_ends_ms = NEVER
        self.last_tick: Reading | None = None
        self.read_since_event = False


class Observer:
    """Override what is of interest."""

    def finished(self, what: Finished) -> None:
        """A step, compaction or turn has ended."""

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        """A turn has ended; it has an outcome if it was forecast. No reading is pending, so learning is safe."""

    def probed(self, track: Track, time_ms: int, reading: Reading | None) -> None:
        """The reading is filled in by the next flush. It is None while there is no forecast."""


class Timeline:
    """A tick at time T sees the events up to and including T. With `probe_ms`, turns are also read that often."""

    def __init__(self, forecaster: Forecaster, observer: Observer, probe_ms: float | None = None) -> None:
        self.touched: set[Session] = set()  # whose state or forecast has changed; the caller may clear it
        self.running = 0
        self._forecaster = forecaster
        self._observer = observer
        self._periods_ms = (TICK_S * 1000 / forecaster.time_scale, probe_ms or 0)
        self._heap: list[tuple[int, int, int, int, Session, Track]] = []
        self._order = count()
        self._subagents: dict[str, set[Session]] = {}  # those with an open turn, by their parent's id

    def open(self, info: ev.SessionInfo) -> Session:
        return Session(info, self._finished)

    def apply(self, session: Session, event: ev.Event, forecast: bool = True) -> None:
        """Call `advance` first. A turn is forecast or not as the event that opens it says."""
        while session.next_tick_ms < event.time_ms and session.track is not None:  # the log's clock is ahead of ours
            self._tick(session, session.track)
        session.fold.apply(event)
        if (turn := session.fold.turn) is None:
            return
        if (track := session.track) is None:
            track = self._begin(session, turn, forecast)
        session.read_since_event = False
        if session.next_tick_ms == NEVER and session.forecasting and not turn.waiting_for:
            passed = (turn.last_ms - 1 - turn.start_ms) // self._periods_ms[_TICK]
            self._schedule(session, track, _TICK, max(1, int(passed) + 1))
        if type(event) is ev.PlanChanged:
            track.features.plan_changed()
            if session.forecasting and not turn.waiting_for:
                self._forecaster.ask(track, turn.last_ms, remember=True)

    def advance(self, until_ms: int) -> None:
        """Run the ticks that fall before an instant."""
        heap = self._heap
        if len(heap) > 4 * self.running + 1000:  # ticks far ahead, of turns that have ended
            heap[:] = sorted(
                entry
                for entry in heap
                if entry[5] is entry[4].track and (entry[1] == _PROBE or entry[0] == entry[4].next_tick_ms)
            )
        while heap and heap[0][0] < until_ms:
            time_ms, kind, _, number, session, track = heapq.heappop(heap)
            if track is not session.track or time_ms > session.log_ends_ms:
                continue
            if kind == _PROBE:
                self._probe(session, track, time_ms, number)
            elif time_ms == session.next_tick_ms:
                self._tick(session, track)

    def _tick(self, session: Session, track: Track) -> None:
        self.touched.add(session)
        if self._can_forecast(session, track.turn, session.next_tick_ms):
            session.last_tick = self._forecaster.ask(track, session.next_tick_ms, True, session.next_tick)
            session.read_since_event = True
        elif track.turn.waiting_for or session.info.id not in self._subagents:
            session.next_tick_ms = NEVER  # only an event can bring the forecast back
            return
        self._schedule(session, track, _TICK, session.next_tick + 1)

    def _probe(self, session: Session, track: Track, time_ms: int, number: int) -> None:
        reading = None
        if session.last_tick is not None and session.last_tick.time_ms == time_ms:
            reading = session.last_tick
        elif self._can_forecast(session, track.turn, time_ms):
            reading = self._forecaster.ask(track, time_ms)
        self._observer.probed(track, time_ms, reading)
        if time_ms - track.turn.start_ms < MAX_PROBED_MS:
            self._schedule(session, track, _PROBE, number + 1)

    def _can_forecast(self, session: Session, turn: Turn, time_ms: int) -> bool:
        silent = time_ms - turn.last_ms > STALL_MS
        return not (turn.waiting_for or (silent and self.phase(session, time_ms) is Phase.STALLED))

    def preview(self, session: Session) -> None:
        """Bring the standing forecast up to the last event, without changing what any tick will give."""
        if (track := session.track) is not None and not (session.read_since_event or track.turn.waiting_for):
            session.read_since_event = True
            self._forecaster.ask(track, max(track.turn.last_ms, session.last_tick.time_ms if session.last_tick else 0))

    def phase(self, session: Session, now_ms: int) -> Phase | None:
        turn = session.fold.turn
        return turn.phase(now_ms, now_ms - self._subagents_heard_ms(session) <= STALL_MS) if turn else None

    def _forget(self, session: Session) -> None:
        self.running -= 1
        session.track = session.last_tick = None
        if (siblings := self._subagents.get(parent := session.info.parent_id or "")) is not None:
            siblings.discard(session)
            if not siblings:
                del self._subagents[parent]

    def _subagents_heard_ms(self, session: Session, depth: int = 8) -> int:
        """The last sign of life from any running descendant. One that waits for a person counts as alive."""
        heard_ms = 0
        for child in self._subagents.get(session.info.id, ()) if depth else ():
            if (turn := child.fold.turn) is not None:
                own_ms = NEVER if turn.waiting_for else turn.last_ms
                heard_ms = max(heard_ms, own_ms, self._subagents_heard_ms(child, depth - 1))
        return heard_ms

    def _begin(self, session: Session, turn: Turn, forecast: bool) -> Track:
        session.track = self._forecaster.track(turn, session.history)
        session.forecasting, session.next_tick_ms = forecast, NEVER
        self.running += 1
        if session.info.subagent and session.info.parent_id:
            self._subagents.setdefault(session.info.parent_id, set()).add(session)
        if forecast and self._periods_ms[_PROBE] and not turn.revived:
            self._schedule(session, session.track, _PROBE, 1)
        return session.track

    def _schedule(self, session: Session, track: Track, kind: int, number: int) -> None:
        time_ms = track.turn.start_ms + round(number * self._periods_ms[kind])
        if kind == _TICK:
            session.next_tick, session.next_tick_ms = number, time_ms
        heapq.heappush(self._heap, (time_ms, kind, next(self._order), number, session, track))

    def _finished(self, session: Session, what: Finished) -> None:
        self._observer.finished(what)
        if (track := session.track) is None:
            return
        if isinstance(what, Step):
            track.pace.add(what)
        elif isinstance(what, Turn):
            self._forget(session)
            self._forecaster.flush()
            summary = None if flaw_of(track) else track.pace.summary(what)
            session.history.add(summary, what.last_ms)
            self._observer.ended(track, outcome_of(track, summary) if session.forecasting else None)
