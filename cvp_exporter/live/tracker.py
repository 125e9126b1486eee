"""Keep running turns folded, forecast and on the board."""

import heapq
import time
from collections.abc import Callable, Iterable

from cvp_exporter import events as ev
from cvp_exporter.forecast.forecast import Forecast
from cvp_exporter.forecast.track import Track
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.timeline import Observer, Session, Timeline
from cvp_exporter.live.board import Board
from cvp_exporter.live.lessons import Tutor
from cvp_exporter.settings import Settings
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.dsh.liveness import ABANDONED_MS, Liveness
from cvp_exporter.sources.dsh.peek import peek
from cvp_exporter.sources.followers import Followed, Followers
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics
from cvp_exporter.turns.fold import SessionFold
from cvp_exporter.turns.state import Finished, Phase
from cvp_exporter.views.sessions import live_view, title_of, turn_record

MAX_LIVE_TURNS = 5000
MAX_SERVED = 20_000  # forecasts that wait to be put on spans
BLOCKS_PER_ROUND = 4


class _Live:
    """A session's turns up to `held` are over and done with. Whether that one is, only later rows can tell."""

    def __init__(self, session: Session, learned_turn: int) -> None:
        self.session = session
        self.learned_turn = learned_turn
        self.held: list[ev.Event] | None = []  # None once the present has been reached

    @property
    def fold(self) -> SessionFold:
        return self.session.fold


class Tracker(Observer):
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        liveness: Liveness,
        report: Report,
        tutor: Tutor,
        metrics: Metrics,
        board: Board,
    ) -> None:
        self.followers = Followers(catalog, liveness, report, self._open)
        self.served: dict[tuple[str, int, int], Forecast] = {}  # by session, turn and step; step 0 is the turn's first
        self.on_prompt: Callable[[Track], None] = lambda track: None
        self._settings, self._catalog, self._liveness, self._report = settings, catalog, liveness, report
        self._tutor, self._metrics, self._board = tutor, metrics, board
        self._forecaster = tutor.learner.forecaster
        self._timeline = Timeline(self._forecaster, self)
        self._changed: set[Session] = set()
        self._counting = False  # whether what is being folded is new, rather than a session's past

    def find_running(self, now_ms: int) -> None:
        """At start-up: queue the logs that may hold a turn that is running, or was at that instant."""
        recent_ns = (now_ms - ABANDONED_MS) * 1_000_000
        for place, log in self._catalog.logs.items():
            if log.mtime_ns > recent_ns or self._liveness.is_held(log):
                ending = peek(log)
                if not ending.between_turns or ending.last_ms >= now_ms:
                    self.followers.notice([place])

    def read(self, now_ms: int, deadline_s: float) -> None:
        """Take what is new in order of time. Catching up with a long log stops at the deadline, and goes on later."""
        followers, arrivals, catching_up = self.followers, [], []
        for place in list(followers.unread):
            known = followers.at(place)
            if known is None or known.state.held is not None:
                catching_up.append(place)
            else:
                arrivals.append(self._read_present(place))
        for place in catching_up:
            if time.monotonic() > deadline_s:
                break
            arrivals.append(self._catch_up(place, now_ms, deadline_s))
        for live, event in heapq.merge(*arrivals, key=lambda arrival: arrival[1].time_ms):
            self._timeline.advance(min(event.time_ms, now_ms))
            self._apply(live, event, present=True)

    def _read_present(self, place: str) -> list[tuple[_Live, ev.Event]]:
        arrivals: list[tuple[_Live, ev.Event]] = []
        for _ in range(BLOCKS_PER_ROUND):
            followed, events = self.followers.read(place)
            if followed is not None:
                self._changed.add(followed.state.session)
                arrivals += [(followed.state, event) for event in events or ()]
            if events is None:
                break
        return arrivals

    def _catch_up(self, place: str, now_ms: int, deadline_s: float) -> list[tuple[_Live, ev.Event]]:
        while True:
            followed, events = self.followers.read(place)
            if followed is not None:
                live = followed.state
                if events is None and live.held is not None:
                    if self._is_past(followed, live.held, now_ms):
                        self._release_past(live)
                        live.fold.abandon(followed.heard_ms)
                    events, live.held = live.held, None
                elif events is not None and live.held is not None:
                    events = self._skip_past(live, live.held, events)
                if live.held is None:
                    return [(live, event) for event in events or ()]
            if events is None:
                return []
            if time.monotonic() > deadline_s:
                self.followers.unread[place] = self.followers.unread.pop(place)  # others get their turn first
                return []

    def _is_past(self, followed: Followed[_Live], held: list[ev.Event], now_ms: int) -> bool:
        """Whether a log's last turn, which has no ending, died before the start or has been closed already."""
        turns = [event.turn for event in held if type(event) is ev.TurnStarted]
        if turns and turns[-1] <= followed.state.learned_turn:
            return True
        return bool(turns) and followed.heard_ms < self._metrics.since_ms and self.followers.is_over(followed, now_ms)

    def _skip_past(self, live: _Live, held: list[ev.Event], events: list[ev.Event]) -> list[ev.Event]:
        """Fold, without forecasts, the turns that ended before the start or have been learned from."""
        for index, event in enumerate(events):
            held.append(event)
            if type(event) is ev.TurnEnded:
                if event.time_ms >= self._metrics.since_ms and event.turn > live.learned_turn:
                    live.held = None
                    return held + events[index + 1 :]
                self._release_past(live)
        return []

    def _release_past(self, live: _Live) -> None:
        for event in live.held or ():
            self._apply(live, event, present=False)
        if live.held:
            live.held.clear()

    def _apply(self, live: _Live, event: ev.Event, present: bool) -> None:
        session, self._counting = live.session, live.held is None
        if present and session.track is None and type(event) in (ev.TurnStarted, ev.StepStarted):
            present = self._has_room(live)
        turn = session.fold.turn
        soft_cuts, loops = (turn.soft_cuts, turn.loops) if turn else (0, 0)
        self._timeline.apply(session, event, present)
        self._changed.add(session)
        if turn is None or not self._counting or event.time_ms < self._metrics.since_ms:
            return
        if turn.soft_cuts > soft_cuts or turn.loops > loops:
            self._metrics.add(d.SOFT_CUTS if turn.soft_cuts > soft_cuts else d.LOOPS)
        elif turn.prompt is event and session.forecasting and session.track is not None:
            self.on_prompt(session.track)

    def _has_room(self, live: _Live) -> bool:
        if self._timeline.running < MAX_LIVE_TURNS:
            return True
        cause = f"over the limit of {MAX_LIVE_TURNS} live turns; this turn gets spans but no gauges"
        self._report(Problem(live.session.info.id, ProblemKind.TOO_MANY_TURNS, cause))
        return False

    def close_dead(self, now_ms: int) -> None:
        for followed in self.followers.with_open_turn():
            if followed.state.held is None and self.followers.is_over(followed, now_ms):
                self._timeline.advance(min(followed.heard_ms, now_ms))
                self._counting = True
                followed.state.fold.abandon(followed.heard_ms)
        self.followers.retry_unreadable(now_ms)
        if not self._tutor.warming_up:  # until then the learned marks would not say what a second reading may skip
            self.followers.drop_idle()

    def live_places(self) -> Iterable[str]:
        return [place for followed in self.followers.with_open_turn() for place in followed.files]

    def publish(self, ticks_until_ms: int, now_ms: int) -> None:
        timeline, forecaster = self._timeline, self._forecaster
        timeline.advance(ticks_until_ms)
        sessions = [each for each in self._changed | timeline.touched if each.track and each.forecasting]
        for session in sessions:
            timeline.preview(session)
        forecaster.flush()
        for session in sessions:
            if session.track is not None and (phase := timeline.phase(session, now_ms)) is not None:
                self._show(session.track, phase, self.followers.sessions[session.info.key])
        self._changed.clear()
        timeline.touched.clear()

    def _show(self, track: Track, phase: Phase, followed: Followed[_Live]) -> None:
        turn = track.turn
        title = title_of(turn) if self._settings.show_titles else None
        live = live_view(track, phase, followed.heard_ms, self._settings.time_scale, title)
        self._board.live[followed.key] = live
        if (forecast := live.view.forecast) is not None and turn.step and turn.step.start_ms >= self._metrics.since_ms:
            self.served.setdefault((followed.key, turn.number, turn.step.number), forecast)
            if turn.start_ms >= self._metrics.since_ms:
                self.served.setdefault((followed.key, turn.number, 0), forecast)
            while len(self.served) > MAX_SERVED:
                del self.served[next(iter(self.served))]

    def _open(self, info: ev.SessionInfo, place: str) -> _Live:
        return _Live(self._timeline.open(info), self._tutor.learned_turn(info.key))

    def finished(self, what: Finished) -> None:
        if self._counting:
            self._metrics.finished(what)

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        turn = track.turn
        record = turn_record(turn, outcome, self._settings.time_scale)
        self._board.finish(record.view(title_of(turn) if self._settings.show_titles else None))
        self._board.live.pop(turn.session.key, None)
        if outcome is not None and not turn.revived:
            self._metrics.scored(outcome)
        self._tutor.take(turn.session, record, outcome)
