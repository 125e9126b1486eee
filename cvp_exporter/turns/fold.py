"""Fold one session's events into its open turn."""

from collections.abc import Callable
from copy import copy
from typing import Any

from msgspec import Struct, structs

from cvp_exporter import events as ev
from cvp_exporter.turns import clock
from cvp_exporter.turns.calls import ModelCalls, Price, ToolCalls, earlier, note
from cvp_exporter.turns.state import Finished, LooseCall, ModelCall, Note, NoteKind, Pause, Step, Turn

INTERRUPTED = str(ev.EndReason.INTERRUPTED)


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


class SessionFold:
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
        self.session = session
        self.turn: Turn | None = None
        self.ended: Turn | None = None  # the last turn that did
        self.label = ""
        self._finished, self._context = finished, context
        self._models, self._tools = ModelCalls(context.price), ToolCalls()
        self._last_turn, self._provider, self._model = memory.last_turn, memory.provider, memory.model
        self._last_step = 0
        self._begun: set[int] = set()  # hashes of the turns' uids
        self._repeating = False  # the log holds a turn for the second time
        self._compaction: ModelCall | None = None
        self._last_cut_id: str | None = None
        self._approvals: dict[str, list[Note]] = {}

    def memory(self) -> Memory:
        return Memory(self._last_turn, self._provider, self._model)

    def apply(self, event: ev.Event) -> None:
        kind = type(event)
        if self._repeating and self._is_repeat(event):
            return
        if (within_turn := _WITHIN_TURN.get(kind)) is None:
            _ANY_TIME[kind](self, event)
        elif (turn := self.turn or (self._take_up(event) if kind in _WORK else None)) is not None:
            if event.time_ms != turn.last_ms or turn.shift_ms:  # half of all events share the last one's stamp
                clock.advance(turn, event.time_ms, self._context.sleeps)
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

    def _move(self, turn: Turn, stamp_ms: int) -> None:
        clock.advance(turn, stamp_ms, self._context.sleeps)
        turn.event_ms = turn.last_ms
        turn.work_event_ms = turn.last_ms - turn.start_ms - turn.waited_ms - turn.slept_ms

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
        first = not event.id and event.turn > self._last_turn and self._context.is_first(numbered, event.time_ms)
        self._last_turn, self._last_step = max(event.turn, self._last_turn), 0
        origin = ev.Origin.SUBAGENT if self.session.subagent else ev.Origin.PERSON
        self._open(event.turn, numbered if first else uid, uid, event.time_ms, origin)

    def _open(self, number: int, key: str, uid: str, time_ms: int, origin: ev.Origin) -> Turn:
        self._compaction = None
        self.turn = Turn(self.session, number, key, uid, time_ms, origin, time_ms, self._provider, self._model)
        self.turn.event_ms = time_ms
        return self.turn

    def _take_up(self, event: ev.Event) -> Turn | None:
        """Work outside any turn continues the last one, or is of a turn whose start was lost."""
        ended = self.ended
        number = event.turn if type(event) is ev.StepStarted else ended.number if ended else self._last_turn + 1
        if ended is not None and number == ended.number:
            uid = f"{ended.uid.partition('+')[0]}+{self._last_step}@{event.time_ms}"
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

    def _rested(self, event: ev.Rested, turn: Turn) -> None:
        turn.at_rest = True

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

    def _open_step(self, turn: Turn, number: int, key: str = "") -> Step:
        if number > self._last_step:
            self._last_step, key = number, key or str(number)
        key = key or f"{number}@{turn.last_ms}.{turn.steps}"  # two writers, or a log that was cut back
        turn.step = Step(turn, number, key, turn.last_ms, turn.work_event_ms, turn.last_ms)
        turn.at_rest = False
        return turn.step

    def _step_of(self, turn: Turn) -> Step:
        """For a call whose step's start was lost."""
        if turn.step is None:
            turn.irregular = True
            step = self._open_step(turn, self._last_step + 1, f"@{turn.last_ms}.{turn.steps}")
            step.request_start_ms = None
            self._last_step -= 1
            return step
        return turn.step

    def _step_ended(self, event: ev.StepEnded, turn: Turn) -> None:
        if turn.step is not None and event.step == turn.step.number and event.turn == turn.number:
            self._end_step(turn)

    def _end_step(self, turn: Turn) -> None:
        if (step := turn.step) is None:
            return
        if self._compaction is not None:
            self._end_compaction(turn.last_ms, INTERRUPTED)
        if step.presumed and step.reply is None and not step.calls:
            turn.step = None
            turn.notes += step.notes
            for call in step.model_calls:
                call.step_key = f"{step.key}/"
                self._finished(LooseCall(self.session, turn, call))
            return
        if step.request_start_ms is not None:
            self._models.end(step, "error", None).error_type = INTERRUPTED
        if step.running:
            for key in list(step.running):
                self._tools.ended(ev.ToolEnded(turn.last_ms, key, ev.OUTCOME_UNKNOWN), step)
        if turn.waiting_for:
            turn.waiting_for.clear()
            self._approvals.clear()
        step.end_ms, step.work_end_ms = turn.last_ms, turn.work_event_ms
        turn.step = None
        turn.steps += 1
        self._finished(step)

    def _prompted(self, event: ev.Prompted, turn: Turn) -> None:
        if turn.steps or turn.prompt is not None:
            note(turn, NoteKind.STEERING)
        else:
            turn.prompt = event
            if turn.origin is ev.Origin.AUTOMATIC:
                turn.origin = ev.Origin.PERSON

    def _notified(self, event: ev.Notified, turn: Turn) -> None:
        turn.instructions = turn.instructions or event.text
        if turn.prompt is None and not turn.steps and turn.origin is ev.Origin.PERSON and turn.continues is None:
            turn.origin = ev.Origin.AUTOMATIC

    def _soft_cut(self, event: ev.SoftCut, turn: Turn) -> None:
        if not event.message_id or event.message_id != self._last_cut_id:
            self._last_cut_id = event.message_id
            turn.soft_cuts += 1
            note(turn, NoteKind.SOFT_CUT)

    def _model_selected(self, event: ev.ModelSelected) -> None:
        self._provider, self._model = event.provider, event.model
        if self.turn is not None:
            self.turn.provider, self.turn.model = event.provider, event.model

    def _labelled(self, event: ev.Labelled) -> None:
        self.label = event.label

    def _replied(self, event: ev.Replied, turn: Turn) -> None:
        if event.model:
            self._provider, self._model = turn.provider, turn.model = event.provider, event.model
        self._models.replied(event, turn.step or self._step_of(turn))

    def _request_failed(self, event: ev.RequestFailed, turn: Turn) -> None:
        if turn.step is not None or event.usage is not None:
            self._models.failed(event, self._step_of(turn))

    def _failed_any_time(self, event: ev.RequestFailed) -> None:
        if (turn := self.turn or (self._take_up(event) if event.usage is not None else None)) is not None:
            self._move(turn, event.time_ms)
            self._request_failed(event, turn)

    def _asked_aside(self, event: ev.AskedAside) -> None:
        self._now(event)
        call = self._models.aside(event, self.turn)
        if self.turn is None or self.turn.step is None:
            self._finished(LooseCall(self.session, self.turn or self.ended, call))

    def _retry_scheduled(self, event: ev.RetryScheduled, turn: Turn) -> None:
        if turn.step is not None and turn.step.request_start_ms is not None:
            self._request_failed(ev.RequestFailed(event.time_ms, event.error_type), turn)
        note(turn, NoteKind.RETRY, number=event.retry, delay_seconds=event.delay_ms / 1000)

    def _retry_started(self, event: ev.RetryStarted, turn: Turn) -> None:
        if turn.step is not None:
            turn.step.request_start_ms = turn.last_ms

    def _tool_started(self, event: ev.ToolStarted, turn: Turn) -> None:
        turn.at_rest = False
        self._tools.started(event, turn.step or self._step_of(turn))

    def _tool_ended(self, event: ev.ToolEnded, turn: Turn) -> None:
        if turn.step is not None:
            self._tools.ended(event, turn.step)

    def _job_changed(self, event: ev.JobChanged, turn: Turn) -> None:
        if turn.step is not None and (call := turn.step.running.get(event.call_id)) is not None:
            call.job_running = event.running

    def _approval_asked(self, event: ev.ApprovalAsked, turn: Turn) -> None:
        call = turn.step.running.get(event.call_id or "") if turn.step else None
        notes = self._approvals[event.approval_id] = (call or turn.step or turn).notes
        turn.waiting_for[event.approval_id] = Pause(turn.last_ms)
        note(turn, NoteKind.APPROVAL_ASKED, notes)

    def _approval_decided(self, event: ev.ApprovalDecided, turn: Turn) -> None:
        if (notes := self._approvals.pop(event.approval_id, None)) is not None:
            turn.waiting_for.pop(event.approval_id, None)
            note(turn, NoteKind.APPROVAL_DECIDED, notes, outcome=event.outcome)

    def _waited(self, event: ev.Waited) -> None:
        if (turn := self.turn) is not None:
            turn.pauses.insert(0, Pause(event.since_ms + turn.shift_ms, event.time_ms + turn.shift_ms))
            self._move(turn, event.time_ms)

    def _plan_changed(self, event: ev.PlanChanged, turn: Turn) -> None:
        turn.plan = event
        note(turn, NoteKind.PLAN, total=event.total, done=event.done)

    def _now(self, event: ev.Event) -> int:
        if self.turn is None:
            return event.time_ms
        self._move(self.turn, event.time_ms)
        return self.turn.last_ms

    def _compaction_started(self, event: ev.CompactionStarted) -> None:
        now_ms = start_ms = self._now(event)
        if event.began_ms is not None:
            turn = self.turn
            start_ms = earlier(turn, event.began_ms, (turn.step or turn).start_ms) if turn else event.began_ms
        self._compaction = ModelCall(start_ms, now_ms, self._provider, self._model, 0, event.compaction_id)

    def _compaction_answered(self, event: ev.CompactionAnswered) -> None:
        if self._compaction is None:
            self._compaction_started(ev.CompactionStarted(event.time_ms, event.compaction_id))
        if (call := self._compaction) is not None:
            call.provider, call.model, call.finish = event.provider or call.provider, event.model or call.model, "stop"
            self._models.bill(call, event.usage, self.turn)

    def _compaction_ended(self, event: ev.CompactionEnded) -> None:
        now_ms = self._now(event)
        self._end_compaction(now_ms, ev.OTHER_ERROR if event.failed else None)
        if self.turn is not None and self.turn.step is not None and self.turn.step.reply is None and not event.failed:
            self.turn.step.request_start_ms = now_ms

    def _end_compaction(self, now_ms: int, error_type: str | None) -> None:
        call, self._compaction = self._compaction, None
        if call is None:
            return
        call.end_ms, call.error_type = max(now_ms, call.start_ms), error_type
        if self.turn is not None and self.turn.step is not None:
            self.turn.step.model_calls.append(call)
        else:
            self._finished(LooseCall(self.session, self.turn or self.ended, call))


def _copy_of(turn: Turn) -> Turn:
    """As deep as ending it reaches."""
    twin = structs.replace(turn, waiting_for=dict(turn.waiting_for), notes=list(turn.notes))
    if (step := turn.step) is not None:
        calls = {key: copy(call) for key, call in step.calls.items()}
        running = {key: calls[key] for key in step.running}
        twin.step = structs.replace(step, turn=twin, model_calls=list(step.model_calls), calls=calls, running=running)
    return twin


_WORK = {ev.Replied, ev.ToolStarted}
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
