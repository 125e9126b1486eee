"""The sessions on a timeline, and what a parent's turn shares with its subagents': signs of life, and waits."""

from collections.abc import Callable, Iterator

from cvp_exporter.events import SessionInfo, ToolKind
from cvp_exporter.forecast.call_lengths import CallLengths
from cvp_exporter.forecast.history import SessionHistory
from cvp_exporter.forecast.track import Reading, Track
from cvp_exporter.turns.fold import Context, Memory, SessionFold
from cvp_exporter.turns.kin import MAX_DEPTH, Kin
from cvp_exporter.turns.state import NEVER, STALL_MS, Finished, Pause, Phase, Turn, Wait

LOST_MS = 2 * 3_600_000  # of silence, after which nothing is said about a turn
LOST_WAITING_MS = 24 * 3_600_000  # the same for a turn that waits for a person, or on subagents

_BLOCKING = {ToolKind.DELEGATE, ToolKind.POLL}


class Beat:
    """Instants at a fixed period from a turn's start. `due_ms` is the next one's, on the turn's clock."""

    __slots__ = ("due_ms", "number", "period_ms")

    def __init__(self, period_ms: float) -> None:
        self.period_ms, self.number, self.due_ms = period_ms, 0, NEVER


class Session:
    """One reading of one log. The timeline's time is its turn's time plus `offset_ms`."""

    def __init__(
        self,
        info: SessionInfo,
        finished: Callable[["Session", Finished], None],
        context: Context,
        memory: Memory,
        periods_ms: tuple[float, float],
    ) -> None:
        self.info = info
        self.fold = SessionFold(info, lambda what: finished(self, what), context, memory)
        self.history = SessionHistory()
        self.track: Track | None = None
        self.forecast_from_ms = NEVER  # on its turn's clock
        self.ticks, self.probes = Beat(periods_ms[0]), Beat(periods_ms[1])
        self.offset_ms = 0
        self.heard_ms = 0  # the log's last stamp, which may be that of a row that gives no event
        self.log_ends_ms = NEVER
        self.last_tick: Reading | None = None
        self.read_since_event = False

    @property
    def forecasting(self) -> bool:
        return self.forecast_from_ms != NEVER


class Family:
    """The sessions that have an open turn. All times are the timeline's."""

    def __init__(self, lengths: CallLengths) -> None:
        self._lengths = lengths
        self.kin = Kin[Session]()

    def subagents(self, session: Session) -> Iterator[tuple[Session, Turn]]:
        for child in self.kin.subagents(session.info):
            if child.fold.turn is not None:
                yield child, child.fold.turn

    def share_wait(self, session: Session, now_ms: int) -> None:
        """A turn that waits for a subagent that waits for a person is waiting too."""
        if (turn := session.fold.turn) is None:
            return
        blocked = turn.step is not None and any(call.started.kind in _BLOCKING for call in turn.step.running.values())
        since_ms = [
            theirs.waiting.start_ms + child.offset_ms
            for child, theirs in (self.subagents(session) if blocked else ())
            if theirs.waiting is not None and theirs.last_ms + child.offset_ms >= turn.start_ms + session.offset_ms
        ]
        at_ms = min(since_ms, default=now_ms) - session.offset_ms
        set_pause(turn, {Wait.SUBAGENT}, Wait.SUBAGENT if since_ms else None, at_ms)

    def phase(self, session: Session, turn: Turn, now_ms: int) -> Phase:
        own_ms = now_ms - session.offset_ms
        phase = turn.phase(own_ms)
        if phase is Phase.WAITING:
            return Phase.LOST if own_ms - turn.last_ms > LOST_WAITING_MS else phase
        if phase is Phase.STALLED:
            if self._works(session, turn, now_ms, MAX_DEPTH):
                return turn.phase(own_ms, patience_ms=NEVER)
            if self.silence_ms(session, turn, now_ms) > LOST_MS:
                return Phase.LOST
        return phase

    def silence_ms(self, session: Session, turn: Turn, now_ms: int) -> int:
        """On the working clock, since the turn or one of its subagents last logged anything."""
        own_ms = turn.work_silence_ms(now_ms - session.offset_ms)
        theirs = (now_ms - child.offset_ms - each.last_ms for child, each in self.subagents(session))
        return own_ms if own_ms > LOST_WAITING_MS else min(own_ms, *theirs, NEVER)

    def _works(self, session: Session, turn: Turn, now_ms: int, depth: int) -> bool:
        """Whether its silence is short, or has a known reason: a call that is usually long, or a subagent at work."""
        silence_ms = turn.work_silence_ms(now_ms - session.offset_ms)
        if turn.waiting is not None or silence_ms > LOST_WAITING_MS:
            return False
        usual = (self._lengths.usual(call.started) for call in turn.step.running.values()) if turn.step else ()
        if silence_ms <= min(max([STALL_MS, *(each.limit_ms for each in usual if each)]), LOST_MS):
            return True
        return depth > 0 and any(self._works(child, each, now_ms, depth - 1) for child, each in self.subagents(session))


def set_pause(turn: Turn, among: set[Wait], wait: Wait | None, at_ms: int) -> None:
    """Begin or end a wait that is known from outside the turn's log. `among` are the kinds that this covers."""
    standing = next((pause for pause in turn.pauses if pause.end_ms == NEVER and pause.wait in among), None)
    if standing is not None and wait is None:
        standing.end_ms = max(at_ms, standing.start_ms)
        turn.pauses.sort(key=lambda pause: pause.end_ms)
    elif standing is None and wait is not None:
        turn.pauses.append(Pause(max(at_ms, turn.last_ms), wait=wait))
