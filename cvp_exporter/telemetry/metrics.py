"""Count what agents do, and how the forecasts fare."""

from collections.abc import Callable, Iterable
from math import exp

from prometheus_client import CollectorRegistry

from cvp_exporter import __version__
from cvp_exporter.events import EndReason, Origin
from cvp_exporter.learning.drift import input_shifts
from cvp_exporter.learning.learner import Learner
from cvp_exporter.learning.outcome import Outcome, Unscored
from cvp_exporter.learning.scoring import Stage, score, score_estimate, total
from cvp_exporter.telemetry import attributes as a
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry import ids
from cvp_exporter.telemetry.instruments import Instruments, LabelCap, LiveTurns
from cvp_exporter.turns.state import Compaction, Finished, ModelCall, Step, Turn
from cvp_exporter.views.sessions import SessionView

_SUMS = d.SCORED, d.COVERED, d.UNDERESTIMATED, d.OVERRUN, d.LOG_ERROR, d.LOG_WIDTH  # in the order of Score's fields
_MEANS = d.COVERAGE, d.UNDERESTIMATION, d.OVERRUN_SHARE, d.ERROR_FACTOR, d.WIDTH_FACTOR


class Metrics(Instruments):
    """Only what ended at or after `since_ms` is counted, so a restart never counts anything twice."""

    def __init__(self, live_turns: Callable[[], Iterable[SessionView]], since_ms: int) -> None:
        self.registry = CollectorRegistry()
        self.since_ms = since_ms
        super().__init__(self.registry)
        self._models, self._providers, self._tools, self._errors = (LabelCap() for _ in range(4))
        self.registry.register(LiveTurns(live_turns, self._models))
        self.start_at_zero(d.TURNS, EndReason)
        self.start_at_zero(d.UNSCORED_TURNS, Unscored)
        for metric in (*_SUMS, d.SCORED_TURNS):
            self.start_at_zero(metric, Stage)
        self.set(d.BUILD_INFO, __version__, value=1)

    def finished(self, what: Finished) -> None:
        if isinstance(what, Compaction):
            self._model_call(what.call, ids.trace_id(what.session, what.turn), 0)
        elif (what.end_ms or 0) >= self.since_ms:
            self._step(what) if isinstance(what, Step) else self._turn(what)

    def _turn(self, turn: Turn) -> None:
        if not turn.revived:
            self.add(d.TURNS, str(turn.reason))
            trace = ids.trace_id(turn.session, turn.number)
            labels, seconds = (a.AGENT, self._errors(turn.error_type or "")), (turn.last_ms - turn.start_ms) / 1000
            self.observe(d.TURN_DURATION, labels, seconds, _exemplar(trace, ids.turn_span_id(trace)))

    def _step(self, step: Step) -> None:
        trace = ids.trace_id(step.turn.session, step.turn.number)
        for request in step.model_calls:
            self._model_call(request, trace, step.number)
        for key, call in step.calls.items():
            if call.end_ms is not None and call.end_ms >= self.since_ms:
                labels = self._tools(call.started.name), "function", a.AGENT, self._errors(call.error_type or "")
                exemplar = _exemplar(trace, ids.tool_span_id(trace, step.number, key))
                self.observe(d.TOOL_DURATION, labels, (call.end_ms - call.start_ms) / 1000, exemplar)

    def _model_call(self, call: ModelCall, trace: int, step: int) -> None:
        if call.end_ms < self.since_ms:
            return
        labels = "chat", self._providers(call.provider), self._models(call.model)
        exemplar = _exemplar(trace, ids.chat_span_id(trace, step, call))
        error_type = self._errors(call.error_type or "")
        self.observe(d.CALL_DURATION, (*labels, error_type), (call.end_ms - call.start_ms) / 1000, exemplar)
        if call.first_chunk_ms is not None:
            self.observe(d.FIRST_CHUNK, labels, (call.first_chunk_ms - call.start_ms) / 1000, exemplar)
        if call.usage is not None:
            self.observe(d.TOKEN_USAGE, (*labels, "input"), call.usage.input, exemplar)
            self.observe(d.TOKEN_USAGE, (*labels, "output"), call.usage.output, exemplar)

    def scored(self, outcome: Outcome) -> None:
        if outcome.end_ms < self.since_ms:
            return
        if outcome.unscored is not None:
            self.add(d.UNSCORED_TURNS, outcome.unscored)
            return
        for stage in Stage:
            if (sums := score(outcome, stage, served_only=True)).scored:
                self.add(d.SCORED_TURNS, stage)
                for metric, amount in zip(_SUMS, sums.astuple(), strict=True):
                    self.add(metric, stage, amount=amount)
        seconds, theirs, ours = score_estimate(outcome)
        if seconds:
            self.add(d.ESTIMATE_SCORED, amount=seconds)
            self.add(d.ESTIMATE_ERROR, "llm", amount=theirs)
            self.add(d.ESTIMATE_ERROR, "model", amount=ours)

    def show(self, learner: Learner) -> None:
        for stage, window in learner.windows.items():
            scored, covered, under, overrun, error, width = total(judged.score for judged in window).astuple()
            self.set(d.WINDOW, stage, value=scored)
            self.set(d.WINDOW_TURNS, stage, value=len(window))
            self.set(d.WINDOW_LIVE_TURNS, stage, value=sum(judged.live for judged in window))
            if scored:
                means = covered / scored, under / scored, overrun / scored, exp(error / scored), exp(width / scored)
                for metric, mean in zip(_MEANS, means, strict=True):
                    self.set(metric, stage, value=mean)
            else:
                for metric in _MEANS:
                    self.remove(metric, stage)
        for name, shift in input_shifts(list(learner.forecaster.history.turns[Origin.PERSON])).items():
            self.set(d.INPUT_SHIFT, name, value=shift)


def _exemplar(trace: int, span: int) -> dict[str, str]:
    return {"trace_id": f"{trace:032x}", "span_id": f"{span:016x}"}
