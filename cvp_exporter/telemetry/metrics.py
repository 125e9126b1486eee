"""Count what agents do, and how the forecasts fare."""

from collections.abc import Callable, Iterable
from math import exp

from cvp_exporter import __version__
from cvp_exporter.events import EndReason, Origin, SessionInfo, Usage
from cvp_exporter.learning.drift import input_shifts
from cvp_exporter.learning.learner import Learner
from cvp_exporter.learning.outcome import Outcome, Unscored
from cvp_exporter.learning.scoring import Stage, score, score_estimate, total
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry import ids
from cvp_exporter.telemetry.instruments import Instruments, LabelCap, LiveTurns
from cvp_exporter.turns.state import Finished, LooseCall, ModelCall, Step, ToolCall, Turn
from cvp_exporter.views.sessions import SessionView

MAX_WORKSPACES = 500

_SUMS = d.SCORED, d.COVERED, d.UNDERESTIMATED, d.OVERRUN, d.LOG_ERROR, d.LOG_WIDTH  # in the order of Score's fields
_MEANS = d.COVERAGE, d.UNDERESTIMATION, d.OVERRUN_SHARE, d.ERROR_FACTOR, d.WIDTH_FACTOR


class Metrics(Instruments):
    """Counts whatever it is given: the caller decides what is new."""

    def __init__(self, live_turns: Callable[[], Iterable[SessionView]]) -> None:
        super().__init__()
        self._models, self._providers, self._tools, self._errors = (LabelCap() for _ in range(4))
        self._workspaces = LabelCap(MAX_WORKSPACES)
        self.registry.register(LiveTurns(live_turns, self._models))
        self.start_at_zero(d.TURNS, EndReason)
        self.start_at_zero(d.UNSCORED_TURNS, Unscored)
        for metric in (*_SUMS, d.SCORED_TURNS):
            self.start_at_zero(metric, Stage)
        self.set(d.BUILD_INFO, __version__, value=1)

    def expect(self, turn: Turn) -> None:
        """Start a running turn's series at zero. Not that of its cost, since its model may have no price."""
        agent, workspace = turn.session.agent, self._workspaces(turn.session.workspace)
        self.add(d.AGENT_TURNS, agent, workspace, EndReason.COMPLETED, amount=0)
        if turn.model:
            for kind in _kinds(Usage()):
                self.add(d.TOKENS, agent, workspace, self._models(turn.model), kind, amount=0)

    def finished(self, record: Finished) -> None:
        """A whole record, for a caller that has counted no part of it."""
        if isinstance(record, Turn):
            self.turn(record)
        elif isinstance(record, LooseCall):
            self.model_call(record.session, record.turn_key, "", record.call)
        else:
            for request in record.model_calls:
                self.model_call(record.turn.session, record.turn.key, record.key, request)
            for key, call in record.calls.items():
                self.tool_call(record, key, call)

    def turn(self, turn: Turn) -> None:
        session, trace = turn.session, ids.trace_id(turn.key)
        self.add(d.TURNS, str(turn.reason))
        self.add(d.AGENT_TURNS, session.agent, self._workspaces(session.workspace), str(turn.reason))
        labels, seconds = (session.agent, self._errors(turn.error_type or "")), (turn.last_ms - turn.start_ms) / 1000
        self.observe(d.TURN_DURATION, labels, seconds, _exemplar(trace, ids.turn_span_id(trace)))

    def tool_call(self, step: Step, key: str, call: ToolCall) -> None:
        trace = ids.trace_id(step.turn.key)
        labels = self._tools(call.name), "function", step.turn.session.agent, self._errors(call.error_type or "")
        seconds = ((call.end_ms or call.start_ms) - call.start_ms) / 1000
        self.observe(d.TOOL_DURATION, labels, seconds, _exemplar(trace, ids.tool_span_id(trace, step.key, key)))

    def model_call(self, session: SessionInfo, turn_key: str, step_key: str, call: ModelCall) -> None:
        """`step_key` is empty for a call outside any step."""
        trace = ids.trace_id(turn_key)
        labels = "chat", self._providers(call.provider), self._models(call.model)
        exemplar = _exemplar(trace, ids.chat_span_id(trace, step_key, call))
        error_type = self._errors(call.error_type or "")
        self.observe(d.CALL_DURATION, (*labels, error_type), (call.end_ms - call.start_ms) / 1000, exemplar)
        if call.first_chunk_ms is not None:
            self.observe(d.FIRST_CHUNK, labels, (call.first_chunk_ms - call.start_ms) / 1000, exemplar)
        if (usage := call.usage) is None:
            return
        self.observe(d.TOKEN_USAGE, (*labels, "input"), usage.input, exemplar)
        self.observe(d.TOKEN_USAGE, (*labels, "output"), usage.output, exemplar)
        spender = session.agent, self._workspaces(session.workspace), self._models(call.response_model or call.model)
        for kind, count in _kinds(usage).items():
            self.add(d.TOKENS, *spender, kind, amount=count)
        if call.cost_usd is None:
            self.add(d.UNPRICED_TOKENS, *spender, amount=usage.input + usage.output)
        else:
            self.add(d.COST, *spender, amount=call.cost_usd)

    def scored(self, outcome: Outcome) -> None:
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


def _kinds(usage: Usage) -> dict[str, int]:
    uncached = max(usage.input - usage.cache_read - usage.cache_write, 0)
    return {"input": uncached, "cache_read": usage.cache_read, "cache_write": usage.cache_write, "output": usage.output}


def _exemplar(trace: int, span: int) -> dict[str, str]:
    return {"trace_id": f"{trace:032x}", "span_id": f"{span:016x}"}
