"""Keep the board and the feed in step with the turns that run."""

from msgspec import Struct, structs

from cvp_exporter.clock import Clock
from cvp_exporter.events import SessionInfo
from cvp_exporter.forecast.forecast import Forecast
from cvp_exporter.forecast.track import Forecaster, Track
from cvp_exporter.learning.sessions import LOST_WAITING_MS, Session
from cvp_exporter.learning.timeline import Timeline
from cvp_exporter.live.announcer import Announcer, Condition, Work
from cvp_exporter.live.board import Board
from cvp_exporter.live.turn_view import call_in_view, live_view
from cvp_exporter.store.marks import TurnMarks
from cvp_exporter.turns.state import Phase, Turn
from cvp_exporter.views.sessions import LiveView, SessionView, TurnRecord, title_of

AWAY_MS = 2000  # a file that is being moved or written again is gone for less
MAX_SERVED = 20_000  # forecasts that wait to be put on spans
MAX_ENDINGS = 1000

_HALTS = {Phase.WAITING, Phase.STALLED, Phase.LOST}


class _Shown:
    """A session's running turn, as its furthest reading has it."""

    def __init__(self, session: Session, track: Track) -> None:
        self.session, self.track = session, track
        self.phase = Phase.PREPARING
        self.away_since_ms: int | None = None
        self.lost_since_ms: int | None = None


class _Ending(Struct, frozen=True):
    info: SessionInfo
    uid: str
    record: TurnRecord
    view: SessionView
    announced: bool


class Presenter:
    """Times are on the steady clock."""

    def __init__(
        self, board: Board, timeline: Timeline, forecaster: Forecaster, marks: TurnMarks, clock: Clock, titles: bool
    ) -> None:
        self.served: dict[tuple[str, str], Forecast] = {}  # by turn and step; no step for the turn's first
        self.announcer = Announcer(clock.wall_ms)
        self._board, self._timeline, self._forecaster, self._marks = board, timeline, forecaster, marks
        self._clock, self._titles = clock, titles
        self._shown: dict[str, _Shown] = {}  # by session key, as are the next three
        self._endings: dict[str, _Ending] = {}
        self._changed: set[str] = set()
        self._delegating: set[str] = set()

    def running(self, session: Session, now_ms: int, *, doubt: bool = False, announce: bool = True) -> None:
        """Look at a session's open turn as of an instant. With `doubt`, it is lost whatever its phase."""
        if (track := session.track) is None:
            return
        turn, key = track.turn, session.info.key
        shown = self._shown.get(key)
        if shown is None or shown.track is not track:
            if shown is not None and _is_ahead(shown, turn):
                return
            if shown is not None and shown.track.turn.uid == turn.uid:
                track.progress = max(track.progress, shown.track.progress)
            shown = self._shown[key] = _Shown(session, track)
            self._changed.add(key)
        shown.away_since_ms = None
        phase = Phase.LOST if doubt else self._timeline.family.phase(session, turn, now_ms)
        self._set_phase(shown, phase, now_ms, announce)

    def shows(self, turn: Turn) -> bool:
        return (shown := self._shown.get(turn.session.key)) is not None and shown.track.turn.uid == turn.uid

    def refresh(self, session: Session, now_ms: int) -> None:
        """Look again at a turn that is shown, and is not in doubt."""
        shown = self._shown.get(session.info.key)
        if shown is not None and shown.session is session and shown.away_since_ms is None:
            self.running(session, now_ms, doubt=shown.phase is Phase.LOST and shown.track.turn.at_rest)

    def away(self, session: Session) -> None:
        """This reading's file is gone, or no longer holds what was read."""
        if (shown := self._shown.get(session.info.key)) is not None and shown.session is session:
            shown.away_since_ms = shown.away_since_ms or self._clock.steady_ms()

    def changed(self, turn: Turn) -> None:
        """An open turn has been read further."""
        self._changed.add(key := turn.session.key)
        if (ending := self._endings.get(key)) is not None and not ending.announced and ending.uid != turn.uid:
            del self._endings[key]

    def ended(self, turn: Turn, record: TurnRecord, announce: bool) -> None:
        info, title = turn.session, self._title(turn)
        if self.shows(turn):
            del self._shown[info.key]
            self._changed.add(info.key)
        self._board.finish(view := record.view(title))
        known = self._endings.pop(info.key, None)
        announced = announce or (known is not None and known.uid == turn.uid and known.announced)
        self._endings[info.key] = _Ending(info, turn.uid, record, view, announced)
        if len(self._endings) > MAX_ENDINGS:
            del self._endings[next(iter(self._endings))]
        if announce:
            self.announcer.ended(info, turn.uid, record, title, self._clock.steady_ms())
        else:
            self.announcer.forget(info, turn.uid)

    def review(self) -> None:
        """Once a second: give up on turns whose files stay away."""
        now_ms = self._clock.steady_ms()
        for key, shown in list(self._shown.items()):
            if shown.away_since_ms is not None and now_ms - shown.away_since_ms >= AWAY_MS:
                self._set_phase(shown, Phase.LOST, now_ms, announce=True)
            if shown.lost_since_ms is not None and now_ms - shown.lost_since_ms > LOST_WAITING_MS:
                self._board.live.pop(key, None)
                if shown.session.track is not shown.track:
                    del self._shown[key]
                    self.announcer.forget(shown.session.info, shown.track.turn.uid)

    def find_delegating(self) -> None:
        """An ending from before our start was held then too, if its subagents are at work."""
        for key, ending in self._endings.items():
            if (
                not ending.announced
                and self.announcer.subagents(ending.info)
                and not self.announcer.is_busy(ending.info)
            ):
                self._endings[key] = structs.replace(ending, announced=True)
                now_ms, ago_ms = self._clock.steady_ms(), max(self._clock.wall_ms() - ending.record.ended_ms, 0)
                self.announcer.ended(ending.info, ending.uid, ending.record, ending.view.title, now_ms, ago_ms)

    def publish(self, ticks_until_ms: int) -> None:
        timeline, now_ms = self._timeline, self._clock.steady_ms()
        timeline.advance(ticks_until_ms)
        changed, self._changed = self._changed | {each.info.key for each in timeline.touched}, set()
        timeline.touched.clear()
        for key in changed & self._shown.keys():
            with timeline.guard(session := self._shown[key].session):
                timeline.preview(session)
        self._forecaster.flush()
        self.announcer.release_endings(now_ms)
        delegating = set(self.announcer.holding)  # nothing is shown as done before the feed says so
        for key in changed | delegating | self._delegating:
            if (shown := self._shown.get(key)) is not None:
                with timeline.guard(shown.session):
                    self._show(shown, now_ms)
            elif key in delegating and key in self._endings:
                self._show_delegating(self._endings[key], self.announcer.holding[key], now_ms)
            else:
                self._board.live.pop(key, None)
        self._delegating = delegating
        due, self.announcer.due = self.announcer.due, []
        for transition in due:
            self._board.feed.publish(transition)

    def _set_phase(self, shown: _Shown, phase: Phase, now_ms: int, announce: bool) -> None:
        turn, session = shown.track.turn, shown.session
        call, _, overdue = call_in_view(turn, self._timeline.lengths, now_ms - session.offset_ms)
        overdue_call = call.start_ms if call and overdue and phase is not Phase.LOST else None
        away = shown.away_since_ms is not None
        condition = Condition(phase if phase in _HALTS else None, overdue_call, call.name if call else None, away)
        changed = self.announcer.running(turn, condition, self._title(turn), self._clock.steady_ms(), announce)
        if changed or phase is not shown.phase:
            self._changed.add(session.info.key)
        shown.phase = phase
        shown.lost_since_ms = (shown.lost_since_ms or now_ms) if phase is Phase.LOST else None

    def _show(self, shown: _Shown, now_ms: int) -> None:
        session, track, turn = shown.session, shown.track, shown.track.turn
        if not session.forecasting:
            return
        live = self._board.live[session.info.key] = live_view(
            session,
            track,
            phase=shown.phase,
            now_ms=now_ms,
            lengths=self._timeline.lengths,
            subagents=self.announcer.subagents(session.info),
            title=self._title(turn),
        )
        self._marks.change(turn.uid, progress=track.progress)
        if (forecast := live.view.forecast) is not None and turn.step is not None:
            if turn.step.start_ms >= session.forecast_from_ms:
                self.served.setdefault((turn.uid, turn.step.key), forecast)
            if turn.start_ms >= session.forecast_from_ms:
                self.served.setdefault((turn.uid, ""), forecast)
            while len(self.served) > MAX_SERVED:
                del self.served[next(iter(self.served))]

    def _show_delegating(self, ending: _Ending, work: Work, now_ms: int) -> None:
        progress = self._marks.of(ending.uid).progress
        subagents = self.announcer.subagents(ending.info)
        view = structs.replace(ending.view, phase=Phase.DELEGATING, subagents=subagents, progress=progress)
        if self.announcer.in_doubt(work):
            view = structs.replace(view, phase=Phase.LOST, silence_s=(now_ms - work.subagent_seen_ms) / 1000)
        self._board.live[ending.info.key] = LiveView(view, now_ms)

    def _title(self, turn: Turn) -> str | None:
        return title_of(turn) if self._titles else None


def _is_ahead(shown: _Shown, turn: Turn) -> bool:
    """Whether what is shown comes from a copy of the log that has come at least as far."""
    standing = shown.session.track is shown.track and shown.away_since_ms is None
    return standing and shown.track.turn.last_ms >= turn.last_ms
