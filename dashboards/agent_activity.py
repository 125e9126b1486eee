"""What the agents do, how fast, and what fails."""

from dashboards.panels import NO_DATA, NO_TURN, board, lines, number
from dashboards.queries import WHOSE, fresh, live_turns, or_zero, per_minute, rate, series, total

AGENT, FAILED = 'gen_ai_agent_name=~"$agent"', 'error_type!=""'
MODEL_CALLS, TOOL_CALLS = "gen_ai_client_operation_duration_seconds", "gen_ai_execute_tool_duration_seconds"


def _count(title: str, selector: str, warn: bool = False) -> object:
    query = or_zero(f"round({total(selector)})")
    return number(title, "In the time range.", "short", NO_DATA, query, warn=warn)


def _quantiles(title: str, about: str, buckets: str, by: str, levels: tuple[int, ...] = (50, 90)) -> object:
    rates = rate(buckets, f"le, {by}")
    queries = {f"{{{{{by}}}}} p{level}": f"histogram_quantile({level / 100}, {rates})" for level in levels}
    return lines(title, f"{about} A dot opens its trace.", "s", NO_DATA, queries)


def dashboard() -> object:
    turns, model = series("cvp_agent_turns_total", WHOSE), "gen_ai_request_model"
    model_errors, tool_errors = series(f"{MODEL_CALLS}_count", FAILED), series(f"{TOOL_CALLS}_count", AGENT, FAILED)
    errors = {
        "model {{error_type}}": per_minute(model_errors, "error_type"),
        "tool {{error_type}}": per_minute(tool_errors, "error_type"),
    }
    tokens = {"{{model}} {{type}}": per_minute(series("cvp_tokens_total", WHOSE), "model, type")}
    stuck = {"loops": per_minute(series("cvp_loops_total")), "soft cuts": per_minute(series("cvp_soft_cuts_total"))}
    spans = {
        "sent": rate(series("cvp_spans_sent_total")),
        "refused": rate(series("cvp_spans_dropped_total")),
        "failed requests": rate(series("cvp_span_export_failures_total")),
    }
    lag = {"{{instance}}": fresh(series("cvp_span_export_lag_seconds"))}
    faults = {
        "{{kind}}": per_minute(series("cvp_log_errors_total"), "kind"),
        "state": per_minute(series("cvp_state_errors_total")),
    }
    panels = [
        _count("Turns", turns),
        _count("Failed turns", series("cvp_agent_turns_total", WHOSE, 'reason="error"'), warn=True),
        _count("Model calls", series(f"{MODEL_CALLS}_count")),
        _count("Failed model calls", model_errors, warn=True),
        _count("Tool calls", series(f"{TOOL_CALLS}_count", AGENT)),
        _count("Failed tool calls", tool_errors),
        lines("Turns by outcome", "Per minute.", "opm", NO_DATA, {"{{reason}}": per_minute(turns, "reason")}),
        lines(
            "Running turns", "By workspace.", "none", NO_TURN, {"{{workspace}}": f"count by (workspace) {live_turns()}"}
        ),
        _quantiles(
            "Turn length",
            "Wall time.",
            series("gen_ai_invoke_agent_duration_seconds_bucket", AGENT),
            by="gen_ai_agent_name",
        ),
        _quantiles("Model latency", "Whole calls.", series(f"{MODEL_CALLS}_bucket"), by=model),
        _quantiles(
            "Time to first chunk",
            "Until a model's first output.",
            series("gen_ai_client_operation_time_to_first_chunk_seconds_bucket"),
            by=model,
        ),
        _quantiles(
            "Tool latency",
            "Waits for approval included.",
            series(f"{TOOL_CALLS}_bucket", AGENT),
            by="gen_ai_tool_name",
            levels=(90,),
        ),
        lines("Tokens", "Per minute. `input` is what no cache held.", "short", NO_DATA, tokens),
        lines("Errors", "Failed model and tool calls per minute.", "opm", "No errors", errors),
        lines("Loops and soft cuts", "Signs of a stuck agent, per minute.", "opm", NO_DATA, stuck),
        lines("Exporter: spans", "Per second.", "ops", NO_DATA, spans),
        lines("Exporter: delivery lag", "How long spans have waited for the backend.", "s", NO_DATA, lag),
        lines("Exporter: faults", "Problems with logs and with the state, per minute.", "opm", NO_DATA, faults),
    ]
    return board("agent-activity", "Agent activity", panels)
