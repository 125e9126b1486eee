"""Fold one session's events into turns: where each begins and ends, and which ids it bears."""

from collections.abc import Callable
from copy import copy
from typing import Any

from msgspec import Struct, structs

from cvp_exporter import events as ev
from cvp_exporter.turns import clock
from cvp_exporter.turns.calls import Price
from cvp_exporter.turns.state import Finished, Turn
from cvp_exporter.turns.steps import INTERRUPTED, StepFold


class Context(Struct, frozen=True):
    """What a log cannot tell about itself."""

    price: Price | None = None
    sleeps: clock.Sleeps = ()
    # Whether the turn that starts at this time is the first to have this key. A restored log forgets earlier ones.
    is_first: Callable[[str, int], bool] = lambda key, start_ms: True


class Memory(Struct, frozen=True):
    """What a fold needs to take up a log at a turn's start. It holds no text."""

    last_turn: int = 0
    provider: str = ""
    model: str = ""


PLAIN, BLANK = Context(), Memory()


class SessionFold(StepFold):
    """Calls `finished` with each step, loose call and turn as it ends.

    Missing starts and endings are supplied, so a damaged log still gives a sound tree that holds all its calls.
    """

    def __init__(
        self,
        session: ev.SessionInfo,
        finished: Callable[[Finished], None],
        context: Context = PLAIN,
        memory: Memory = BLANK,
    ) -> None:
        super().__init__(session, finished, context.price, context.sleeps)
        self.label = ""
        self._is_first = context.is_first
        self._last_turn, self._provider, self._model = memory.last_turn, memory.provider, memory.model
        self._begun: set[int] = set()  # hashes of the turns' uids
        self._repeating = False  # the log holds a turn for the second time

    def memory(self) -> Memory:
        return Memory(self._last_turn, self._provider, self._model)

    def has_begun(self, turn: Turn) -> bool:
        """Whether this log holds the start of a turn, or of the one that it continues."""
        return hash(_first_uid(turn)) in self._begun

    def apply(self, event: ev.Event) -> None:
        kind = type(event)
        if self._repeating and self._is_repeat(event):
            return
        if (within_turn := _WITHIN_TURN.get(kind)) is None:
            _ANY_TIME[kind](self, event)
        elif (turn := self.turn or (self._take_up(event) if kind in _WORK else None)) is not None:
            if event.time_ms != turn.last_ms or turn.shift_ms:  # half of all events share the last one's stamp
                clock.advance(turn, event.time_ms, self._sleeps)
            if kind is not ev.Activity:
                turn.event_ms = turn.last_ms
                turn.work_event_ms = turn.last_ms - turn.start_ms - turn.waited_ms - turn.slept_ms
                within_turn(self, event, turn)

    def abandon(self, last_ms: int = 0) -> None:
        """End the open turn, which its log did not end, at its last row's time."""
        if (turn := self.turn) is None:
            return None
        if turn.at_rest:
            return self._end_turn(turn, ev.EndReason.COMPLETED, None)
        self._move(turn, max(last_ms, turn.last_ms - turn.shift_ms))
        return self._end_turn(turn, ev.EndReason.INTERRUPTED, None)

    def as_if_abandoned(self, last_ms: int) -> list[Finished]:
        """What `abandon` would finish. The turn itself stays open, so that rows which still come are not lost."""
        records: list[Finished] = []
        if self.turn is not None:
            twin = copy(self)
            twin.turn, twin._compaction, twin._approvals = _copy_of(self.turn), copy(self._compaction), {}
            twin._finished = records.append
            twin.abandon(last_ms)
        return records

    def _is_repeat(self, event: ev.Event) -> bool:
        latest = self.turn or self.ended
        if type(event) is ev.TurnStarted or latest is None or event.time_ms > latest.last_ms:
            self._repeating = False
        return self._repeating

    def _turn_started(self, event: ev.TurnStarted) -> None:
        numbered = f"{self.session.key}/{event.turn}"
        uid = f"{self.session.agent}/{event.id}" if event.id else f"{numbered}@{event.time_ms}"
        if hash(uid) in self._begun:
            self._repeating = True
            return
        self._begun.add(hash(uid))
        if (turn := self.turn) is not None:
            # Rows that gave no event since may have been the next turn's, or a resume's.
            turn.last_ms = turn.event_ms
            turn.waited_ms = min(turn.waited_ms, turn.last_ms - turn.start_ms - turn.work_event_ms)
            turn.slept_ms = turn.last_ms - turn.start_ms - turn.work_event_ms - turn.waited_ms
            self.abandon()
        first = not event.id and event.turn > self._last_turn and self._is_first(numbered, event.time_ms)
        self._last_turn, self._last_step = max(event.turn, self._last_turn), 0
        origin = ev.Origin.SUBAGENT if self.session.subagent else ev.Origin.PERSON
        self._open(event.turn, numbered if first else uid, uid, event.time_ms, origin)

    def _open(self, number: int, key: str, uid: str, time_ms: int, origin: ev.Origin) -> Turn:
        self._drop_compaction()
        self.turn = Turn(self.session, number, key, uid, time_ms, origin, time_ms, self._provider, self._model)
        self.turn.event_ms = time_ms
        return self.turn

    def _take_up(self, event: ev.Event) -> Turn | None:
        """Work outside any turn continues the last one, or is of a turn whose start was lost."""
        ended = self.ended
        number = event.turn if type(event) is ev.StepStarted else ended.number if ended else self._last_turn + 1
        if ended is not None and number == ended.number:
            uid = f"{_first_uid(ended)}+{self._last_step}@{event.time_ms}"
            self._open(number, uid, uid, event.time_ms, ended.origin).continues = ended.key
        else:
            self._turn_started(ev.TurnStarted(event.time_ms, number))
        if self.turn is not None:
            self.turn.irregular = True
        return self.turn

    def _turn_ended(self, event: ev.TurnEnded, turn: Turn) -> None:
        if event.turn == turn.number:
            self._end_turn(turn, event.reason, event.error_type)

    def _end_turn(self, turn: Turn, reason: ev.EndReason, error_type: str | None) -> None:
        self._end_step(turn)
        self._end_compaction(turn.last_ms, INTERRUPTED)
        turn.end_ms, turn.reason = turn.last_ms, reason
        turn.error_type = INTERRUPTED if reason is ev.EndReason.INTERRUPTED else error_type
        self.turn, self.ended = None, turn
        self._finished(turn)

    def _step_started(self, event: ev.StepStarted) -> None:
        turn = self.turn
        if (turn is None or event.turn > turn.number) and (turn := self._take_up(event)) is None:
            return
        if (step := turn.step) is not None:
            if step.number == event.step and step.start_ms == event.time_ms:
                return
            self._end_step(turn)
        self._move(turn, event.time_ms)
        self._open_step(turn, event.step, event.id).presumed = event.presumed

    def _failed_any_time(self, event: ev.RequestFailed) -> None:
        if (turn := self.turn or (self._take_up(event) if event.usage is not None else None)) is not None:
            self._move(turn, event.time_ms)
            self._request_failed(event, turn)

    def _labelled(self, event: ev.Labelled) -> None:
        self.label = event.label


def _first_uid(turn: Turn) -> str:
    return turn.uid.rpartition("+")[0] if turn.continues else turn.uid


def _copy_of(turn: Turn) -> Turn:
    """As deep as ending it reaches."""
    twin = structs.replace(turn, waiting_for=dict(turn.waiting_for), notes=list(turn.notes))
    if (step := turn.step) is not None:
        calls = {key: copy(call) for key, call in step.calls.items()}
        running = {key: calls[key] for key in step.running}
        twin.step = structs.replace(step, turn=twin, model_calls=list(step.model_calls), calls=calls, running=running)
    return twin


_WORK = {ev.Replied, ev.ToolStarted}  # outside a turn these open one; the rest of `_WITHIN_TURN` is ignored there
_ANY_TIME: dict[type[ev.Event], Callable[[SessionFold, Any], None]] = {
    ev.TurnStarted: SessionFold._turn_started,
    ev.StepStarted: SessionFold._step_started,
    ev.ModelSelected: SessionFold._model_selected,
    ev.Labelled: SessionFold._labelled,
    ev.RequestFailed: SessionFold._failed_any_time,
    ev.AskedAside: SessionFold._asked_aside,
    ev.Waited: SessionFold._waited,
    ev.CompactionStarted: SessionFold._compaction_started,
    ev.CompactionAnswered: SessionFold._compaction_answered,
    ev.CompactionEnded: SessionFold._compaction_ended,
}
_WITHIN_TURN: dict[type[ev.Event], Callable[[SessionFold, Any, Turn], None]] = {
    ev.Activity: lambda fold, event, turn: None,
    ev.TurnEnded: SessionFold._turn_ended,
    ev.Rested: SessionFold._rested,
    ev.StepEnded: SessionFold._step_ended,
    ev.Prompted: SessionFold._prompted,
    ev.Notified: SessionFold._notified,
    ev.SoftCut: SessionFold._soft_cut,
    ev.Replied: SessionFold._replied,
    ev.RetryScheduled: SessionFold._retry_scheduled,
    ev.RetryStarted: SessionFold._retry_started,
    ev.ToolStarted: SessionFold._tool_started,
    ev.ToolEnded: SessionFold._tool_ended,
    ev.JobChanged: SessionFold._job_changed,
    ev.ApprovalAsked: SessionFold._approval_asked,
    ev.ApprovalDecided: SessionFold._approval_decided,
    ev.PlanChanged: SessionFold._plan_changed,
}
