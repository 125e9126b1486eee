"""An evaluation's detail as plain tables, for the terminal and the page alike."""

from collections.abc import Callable

from msgspec import Struct

from cvp_exporter.offline.evaluation import Group, Report
from cvp_exporter.offline.figures import Chances, Estimate, Figures
from cvp_exporter.offline.verdict import percent

BASELINES = {
    "Table": "The median time that the training turns had left, given only the time elapsed and the steps done.",
    "Counting": "The steps that your turns usually still take, or the plan's open items, times the recent step length.",
}


class Table(Struct, frozen=True):
    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str = ""


def _number(estimate: Estimate, form: str = ".2f", unit: str = "") -> str:
    margin = "" if estimate.margin is None else f" ± {estimate.margin:{form.lstrip('+')}}"
    return f"{estimate.value:{form}}{margin}{unit}"


_FIGURES: dict[str, tuple[str, Callable[[Estimate], str]]] = {
    "Log error": ("log_error", _number),
    "Mean error": ("mae_s", lambda estimate: _number(estimate, ".0f", " s")),
    "Median error": ("median_error_s", lambda estimate: _number(estimate, ".0f", " s")),
    "Bias": ("bias_s", lambda estimate: _number(estimate, "+z.0f", " s")),
    "Within 30%": ("within_30pct", percent),
    "Under": ("underestimation", percent),
    "Overrun": ("overrun", percent),
    "Coverage": ("coverage", percent),
    "Median width": ("width_s", lambda estimate: _number(estimate, ".0f", " s")),
    "Interval score": ("interval_score", _number),
}


def _cell(figures: Figures, heading: str) -> str:
    name, written = _FIGURES[heading]
    return "" if getattr(figures, name) is None else written(figures.estimate(name))


def _split(title: str, groups: dict[str, Group], note: str = "") -> Table:
    ours = "Log error", "Under", "Coverage"
    rows = [
        [
            name,
            f"{group.turns:,}",
            *(_cell(group.forecast, heading) for heading in ours),
            *(f"{baseline.log_error:.2f}" for baseline in (group.survival_table, group.step_counting)),
        ]
        for name, group in groups.items()
    ]
    return Table(title, ["", "Turns", *ours, *BASELINES], rows, note)


def _chances(title: str, chances: Chances) -> Table:
    rows = [[f"{each.chance:.0%}", percent(each.frequency), f"{each.share:.0%}"] for each in chances.bins]
    note = (
        f"Brier score {_number(chances.brier, '.3f')}, against {chances.brier_of_constant:.3f} for always giving "
        "the overall frequency. Lower is better."
    )
    return Table(title, ["Chance given", "Happened", "Share of ticks"], rows, note)


def tables(report: Report) -> list[Table]:
    rivals = report.overall.forecast, report.overall.survival_table, report.overall.step_counting
    return [
        Table(
            "Overall",
            ["", "Forecast", *BASELINES],
            [[heading, *(_cell(figures, heading) for figures in rivals)] for heading in _FIGURES],
            "Log error is the mean of |log(1 + forecast) - log(1 + truth)|. Bias is forecast minus truth. "
            "Under: the truth was above the median (50% is right). Overrun: above the upper bound (10%). "
            "Coverage: inside the interval (80%). The interval score adds its log width and ten times any miss.",
        ),
        _split("By elapsed time", report.by_elapsed, "Under Table and Counting stand the baselines' log errors."),
        _split("By origin", report.by_origin),
        _split("By agent", report.by_agent),
        _split("By confidence", report.by_confidence),
        _split(
            "By turn length",
            report.by_turn_length,
            "These shares cannot be on target: long turns are by definition those that ran longer than expected.",
        ),
        _chances("Ending within 1 minute", report.done_1m),
        _chances("Ending within 5 minutes", report.done_5m),
    ]
