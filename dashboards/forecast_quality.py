"""Whether the forecasts can be trusted, and what the exporter does when they drift."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery

from dashboards.panels import NO_DATA, NO_EXPORTER, NO_TURN, SOURCE, board, lines, name, number
from dashboards.queries import fresh, live_turns, per_minute, series, total

NO_SCORE = "No turn has been scored yet"
PUBLISHED = 'stage="calibrated"'


def _staged(title: str, about: str, unit: str, gauge: str, target: float | None = None) -> object:
    """Hosts weigh by their scored time."""
    weight = series("cvp_forecast_window_seconds")
    query = f"sum by (stage) {fresh(f'{gauge} * {weight}')} / sum by (stage) {fresh(weight)}"
    about += " Over each host's last 30 turns. `model` is before calibration, and `calibrated` is what is published."
    return lines(title, about, unit, NO_SCORE, {"{{stage}}": query}, target=target)


def _marks(title: str, colour: str, counter: str) -> AnnotationQuery:
    query = AnnotationQuery().name(title).datasource(SOURCE).enable(True).icon_color(colour).placement(None)
    query.expr(f"increase({series(counter)}[$__rate_interval]) > 0")
    return query.title_format(title).text_format("{{instance}} {{outcome}}")


def dashboard() -> object:
    covered = total(series("cvp_forecast_covered_seconds_total", PUBLISHED))
    scored = total(series("cvp_forecast_scored_seconds_total", PUBLISHED))
    in_use = fresh(f"topk by (job, instance) (1, timestamp({series('cvp_model_info')}))")
    panels = [
        number(
            "Coverage",
            "Of the published interval, over the time range. 80% is right.",
            "percentunit",
            NO_SCORE,
            f"{covered} / ({scored} > 0)",
            width=6,
        ),
        number(
            "Turns scored",
            "The sample in the time range.",
            "short",
            NO_SCORE,
            f"round({total(series('cvp_forecast_scored_turns_total', PUBLISHED))})",
            width=6,
        ),
        number(
            "Drift detections",
            "In the time range.",
            "short",
            NO_DATA,
            f"round({total(series('cvp_drift_detections_total'))})",
            warn=True,
            width=6,
        ),
        name(
            "Model",
            "The model in use.",
            NO_EXPORTER,
            f'count by (model) (label_join({in_use}, "model", " ", "source", "id"))',
            label="model",
        ),
        _staged(
            "Coverage against 80%",
            "How often the truth was inside the interval.",
            "percentunit",
            "cvp_forecast_coverage_ratio",
            target=0.8,
        ),
        _staged(
            "Under-estimation against 50%",
            "How often it was above the median.",
            "percentunit",
            "cvp_forecast_underestimation_ratio",
            target=0.5,
        ),
        _staged(
            "Overrun against 10%",
            "How often it was above the upper bound.",
            "percentunit",
            "cvp_forecast_overrun_ratio",
            target=0.1,
        ),
        _staged("Width", "The upper bound over the lower.", "suffix:×", "cvp_forecast_width_factor"),
        _staged("Error", "The typical ratio of the median to the truth.", "suffix:×", "cvp_forecast_error_factor"),
        lines(
            "What has moved",
            "Effect size of the last 30 turns against earlier ones; 0.8 is large.",
            "none",
            "Needs 60 turns",
            {"{{input}}": f"avg by (input) {fresh(series('cvp_drift_input_shift'))}"},
        ),
        lines(
            "Rebuilds",
            "Since each exporter started.",
            "none",
            NO_DATA,
            {"{{outcome}}": f"sum by (outcome) {fresh(series('cvp_model_rebuilds_total'))}"},
        ),
        lines(
            "Turns not scored",
            "Per minute, by cause.",
            "opm",
            NO_DATA,
            {"{{reason}}": per_minute(series("cvp_forecast_unscored_turns_total"), "reason")},
        ),
        lines(
            "Confidence now",
            "Running turns by their forecast's tier.",
            "none",
            NO_TURN,
            {"{{confidence}}": "count by (confidence) " + live_turns('confidence!=""')},
        ),
    ]
    built = board("forecast-quality", "Forecast quality", panels)
    built.annotation(_marks("Drift", "orange", "cvp_drift_detections_total"))
    return built.annotation(_marks("Rebuild", "green", "cvp_model_rebuilds_total"))
