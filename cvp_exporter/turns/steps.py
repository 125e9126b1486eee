"""Fold the events within a turn: its steps, messages, requests, calls, waits and compactions."""

from collections.abc import Callable

from cvp_exporter import events as ev
from cvp_exporter.turns import clock
from cvp_exporter.turns.calls import ModelCalls, Price, ToolCalls, earlier, note
from cvp_exporter.turns.state import Finished, LooseCall, ModelCall, Note, NoteKind, Pause, Step, Turn

INTERRUPTED = str(ev.EndReason.INTERRUPTED)


class StepFold:
    """The half of `SessionFold` that never opens or ends a turn.

    A handler that is given `turn` finds that turn's clock moved up to its event already.
    """

    def __init__(
        self, session: ev.SessionInfo, finished: Callable[[Finished], None], price: Price | None, sleeps: clock.Sleeps
    ) -> None:
        self.session = session
        self.turn: Turn | None = None
        self.ended: Turn | None = None  # the last turn that did
        self._finished, self._sleeps = finished, sleeps
        self._models, self._tools = ModelCalls(price), ToolCalls()
        self._provider = self._model = ""
        self._last_step = 0
        self._compaction: ModelCall | None = None
        self._last_cut_id: str | None = None
        self._approvals: dict[str, list[Note]] = {}  # where each open one's notes go

    def _move(self, turn: Turn, stamp_ms: int) -> None:
        clock.advance(turn, stamp_ms, self._sleeps)
        turn.event_ms = turn.last_ms
        turn.work_event_ms = turn.last_ms - turn.start_ms - turn.waited_ms - turn.slept_ms

    def _rested(self, event: ev.Rested, turn: Turn) -> None:
        turn.at_rest = True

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

    def _replied(self, event: ev.Replied, turn: Turn) -> None:
        if event.model:
            self._provider, self._model = turn.provider, turn.model = event.provider, event.model
        self._models.replied(event, turn.step or self._step_of(turn))

    def _request_failed(self, event: ev.RequestFailed, turn: Turn) -> None:
        if turn.step is not None or event.usage is not None:
            self._models.failed(event, self._step_of(turn))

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
        self._drop_compaction()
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
            call.end_ms = clock.time_of(self.turn, event.time_ms) if self.turn else event.time_ms
            self._models.bill(call, event.usage, self.turn)

    def _compaction_ended(self, event: ev.CompactionEnded) -> None:
        now_ms = self._now(event)
        self._end_compaction(now_ms, ev.OTHER_ERROR if event.failed else None)
        if self.turn is not None and self.turn.step is not None and self.turn.step.reply is None and not event.failed:
            self.turn.step.request_start_ms = now_ms

    def _drop_compaction(self) -> None:
        """Its end was never logged. If it was answered, its tokens count all the same."""
        if (call := self._compaction) is not None and call.usage is not None:
            self._end_compaction(call.end_ms, INTERRUPTED)
        self._compaction = None

    def _end_compaction(self, now_ms: int, error_type: str | None) -> None:
        call, self._compaction = self._compaction, None
        if call is None:
            return
        call.end_ms, call.error_type = max(now_ms, call.start_ms), error_type
        if self.turn is not None and self.turn.step is not None:
            self.turn.step.model_calls.append(call)
        else:
            self._finished(LooseCall(self.session, self.turn or self.ended, call))
