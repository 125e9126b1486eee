"""Every metric, defined once under its OpenTelemetry name. Its Prometheus name follows by the standard translation."""

from typing import Literal

from msgspec import Struct

from cvp_exporter.telemetry import attributes as a

Kind = Literal["counter", "gauge", "histogram"]


class Metric(Struct, frozen=True):
    name: str
    kind: Kind
    unit: str
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()

    @property
    def family(self) -> str:
        """The Prometheus name, less a counter's `_total`."""
        return self.name.replace(".", "_") + {"s": "_seconds", "1": "_ratio"}.get(self.unit, "")

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(label.replace(".", "_") for label in self.labels)


ALL: list[Metric] = []


def _define(kind: Kind, name: str, unit: str, help: str, *labels: str, buckets: tuple[float, ...] = ()) -> Metric:
    ALL.append(Metric(name, kind, unit, help, labels, buckets))
    return ALL[-1]


def _gauge(name: str, unit: str, help: str, *labels: str) -> Metric:
    return _define("gauge", name, unit, help, *labels)


def _counter(name: str, unit: str, help: str, *labels: str) -> Metric:
    return _define("counter", name, unit, help, *labels)


def _seconds(name: str, help: str, *labels: str, first: float = 0.01, count: int = 17) -> Metric:
    """The conventions' buckets, doubled further: coding turns and their tools outlast the advised range."""
    return _define("histogram", name, "s", help, *labels, buckets=tuple(round(first * 2**n, 2) for n in range(count)))


_TURN = "session", "workspace"
REMAINING = _gauge("cvp.turn.remaining", "s", "Median of the remaining working time.", *_TURN)
LOWER = _gauge("cvp.turn.remaining.lower", "s", "Lower bound of the 80% interval.", *_TURN)
UPPER = _gauge("cvp.turn.remaining.upper", "s", "Upper bound of the 80% interval.", *_TURN)
PROGRESS = _gauge("cvp.turn.progress", "1", "Share of the turn that is done; it never falls.", *_TURN)
ELAPSED = _gauge("cvp.turn.elapsed", "s", "Working time so far.", *_TURN)
SILENCE = _gauge("cvp.turn.silence", "s", "Wall time since the turn last logged anything.", *_TURN)
STEPS = _gauge("cvp.turn.steps", "", "Steps finished.", *_TURN)
REPEATS = _gauge("cvp.turn.repeated_calls", "", "Identical tool calls in a row, polling aside.", *_TURN)
OVERDUE = _gauge("cvp.turn.overdue", "", "1 while a call has run far longer than this user's like calls did.", *_TURN)
TURN_COST = _gauge("cvp.turn.cost_usd", "", "Cost so far, at list prices; absent while no call has a price.", *_TURN)
INFO = _gauge(
    "cvp.turn.info", "", "What a live turn is doing.", *_TURN, "agent", "phase", "confidence", "model", "origin"
)
PER_TURN = (REMAINING, LOWER, UPPER, PROGRESS, ELAPSED, SILENCE, STEPS, REPEATS, OVERDUE, TURN_COST, INFO)

_SPENDER = "agent", "workspace", "model"
TOKENS = _counter("cvp.tokens", "", "Tokens by kind; the kinds add up.", *_SPENDER, "type")
COST = _counter("cvp.cost_usd", "", "Cost of the calls that have a price, at list prices.", *_SPENDER)
UNPRICED_TOKENS = _counter("cvp.unpriced_tokens", "", "Tokens of the calls that have no price.", *_SPENDER)

TURNS = _counter("cvp.turns", "", "Turns that ended.", "reason")
AGENT_TURNS = _counter("cvp.agent.turns", "", "The same, by agent and workspace.", "agent", "workspace", "reason")
SOFT_CUTS = _counter("cvp.soft_cuts", "", "Answers that a plugin cut short before carrying on.")
LOOPS = _counter("cvp.loops", "", "Runs of five or more identical tool calls.")
LOG_ERRORS = _counter("cvp.log_errors", "", "Problems with logs, once for each file and kind.", "kind")

FROM_LOGS = a.PROVIDER, a.REQUEST_MODEL, a.TOOL_NAME, a.ERROR_TYPE, "workspace", "model"
_CALL = a.OPERATION, a.PROVIDER, a.REQUEST_MODEL
TURN_DURATION = _seconds("gen_ai.invoke_agent.duration", "Wall time of turns.", a.AGENT_NAME, a.ERROR_TYPE, first=0.1)
CALL_DURATION = _seconds("gen_ai.client.operation.duration", "Wall time of model calls.", *_CALL, a.ERROR_TYPE)
FIRST_CHUNK = _seconds("gen_ai.client.operation.time_to_first_chunk", "Wait for a model's output.", *_CALL, count=15)
TOOL_DURATION = _seconds(
    "gen_ai.execute_tool.duration", "Wall time of tool calls.", a.TOOL_NAME, a.TOOL_TYPE, a.AGENT_NAME, a.ERROR_TYPE
)
TOKEN_USAGE = _define(
    "histogram",
    "gen_ai.client.token.usage",
    "{token}",
    "Tokens of each model call; input includes the cache.",
    *_CALL,
    a.TOKEN_TYPE,
    buckets=tuple(4.0**n for n in range(14)),
)

SCORED = _counter("cvp.forecast.scored", "s", "Weighted time over which served forecasts were scored.", "stage")
COVERED = _counter("cvp.forecast.covered", "s", "Scored time with the truth inside the interval.", "stage")
UNDERESTIMATED = _counter("cvp.forecast.underestimated", "s", "Scored time with the truth above the median.", "stage")
OVERRUN = _counter("cvp.forecast.overrun", "s", "Scored time with the truth above the upper bound.", "stage")
LOG_ERROR = _counter("cvp.forecast.log_error", "s", "Scored time, times the median's absolute log error.", "stage")
LOG_WIDTH = _counter("cvp.forecast.log_width", "s", "Scored time, times the interval's log width.", "stage")
SCORED_TURNS = _counter("cvp.forecast.scored_turns", "", "Turns whose served forecasts were scored.", "stage")
UNSCORED_TURNS = _counter("cvp.forecast.unscored_turns", "", "Turns that could not be scored.", "reason")

COVERAGE = _gauge("cvp.forecast.coverage", "1", "Coverage over the window; 0.8 is right.", "stage")
UNDERESTIMATION = _gauge(
    "cvp.forecast.underestimation", "1", "Under-estimation over the window; 0.5 is right.", "stage"
)
OVERRUN_SHARE = _gauge("cvp.forecast.overrun.ratio", "", "Overrun over the window; 0.1 is right.", "stage")
ERROR_FACTOR = _gauge("cvp.forecast.error_factor", "", "Typical ratio of median to truth over the window.", "stage")
WIDTH_FACTOR = _gauge("cvp.forecast.width_factor", "", "Typical ratio of the bounds over the window.", "stage")
WINDOW_TURNS = _gauge("cvp.forecast.window_turns", "", "Scored turns in the window.", "stage")
WINDOW_LIVE_TURNS = _gauge("cvp.forecast.window_live_turns", "", "Those of them that were served live.", "stage")
WINDOW = _gauge("cvp.forecast.window", "s", "Scored time in the window, by which a fleet weighs its hosts.", "stage")

ESTIMATE_REQUESTS = _counter("cvp.llm_estimate.requests", "", "Size estimates asked of the LLM.", "outcome")
ESTIMATE_SCORED = _counter("cvp.llm_estimate.scored", "s", "Scored time that had an LLM's estimate.")
ESTIMATE_ERROR = _counter("cvp.llm_estimate.log_error", "s", "That time, times the absolute log error.", "source")

DRIFT_DETECTIONS = _counter("cvp.drift.detections", "", "Shifts found in the model's errors.")
INPUT_SHIFT = _gauge("cvp.drift.input_shift", "", "Effect size of the last 30 turns against those before.", "input")
REBUILDS = _counter("cvp.model.rebuilds", "", "Attempts to rebuild the model.", "outcome")
REBUILD_PENDING = _gauge("cvp.model.rebuild_pending", "", "1 while a rebuild runs or waits for more turns.")
MODEL_INFO = _gauge("cvp.model.info", "", "The model in use.", "id", "source")

SPANS_SENT = _counter("cvp.spans.sent", "", "Spans that the backend accepted.")
SPANS_DROPPED = _counter("cvp.spans.dropped", "", "Spans that the backend refused for good.")
EXPORT_FAILURES = _counter("cvp.span_export.failures", "", "Export requests that failed.", "cause")
BACKLOG_SPANS = _gauge("cvp.span_export.backlog_spans", "", "Spans in memory that wait for the backend.")
BACKLOG_LOGS = _gauge("cvp.span_export.backlog_logs", "", "Logs with rows that wait to be turned into spans.")
EXPORT_LAG = _gauge("cvp.span_export.lag", "s", "Time since span delivery was last up to date.")
STATE_ERRORS = _counter("cvp.state.errors", "", "Failed writes to the state.")
FILE_EVENTS = _gauge("cvp.file_events_active", "", "1 while file events speed up polling.")
WARMING_UP = _gauge("cvp.warming_up", "", "1 while history is being learned from.")
HEARTBEAT = _gauge("cvp.heartbeat.timestamp", "s", "When the exporter's loop last ran.")
BUILD_INFO = _gauge("cvp.build.info", "", "The exporter's version.", "version")
