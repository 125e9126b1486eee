"""An evaluation as plain tables and sentences, for the terminal and the HTML page alike."""

from msgspec import Struct

from cvp_exporter.offline.evaluation import Figures, Report

_HEADINGS = ["MAE", "Median error", "Bias", "Log error", "Within ±30%", "Under", "Overrun", "Coverage", "Width"]
LEGEND = (
    "Bias is forecast minus truth. Log error is the mean of |log(1 + forecast) - log(1 + truth)|. Under: the truth was "
    "above the median (50% is right). Overrun: above the upper bound (10%). Coverage: inside the interval (80%). "
    "Table and Counting are the log errors of the two baselines. By turn length the shares cannot be on target, "
    "because long turns are by definition those that ran longer than expected."
)


class Table(Struct, frozen=True):
    headings: list[str]
    rows: list[list[str]]


def _cells(figures: Figures) -> list[str]:
    shares = figures.within_30pct, figures.underestimation, figures.overrun, figures.coverage
    return [
        *(f"{figures.mae_s:.0f} s", f"{figures.median_error_s:.0f} s", f"{figures.bias_s:+.0f} s"),
        f"{figures.log_error:.3f}",
        *("" if share is None else f"{share:.1%}" for share in shares),
        "" if figures.width_s is None else f"{figures.width_s:.0f} s",
    ]


def tables(report: Report) -> list[Table]:
    overall = report.overall
    rivals = {
        "Forecast": overall.forecast,
        "Survival table": overall.survival_table,
        "Step counting": overall.step_counting,
    }
    splits = {
        "Turn length": report.by_turn_length,
        "Elapsed": report.by_elapsed,
        "Origin": report.by_origin,
        "Confidence": report.by_confidence,
    }
    return [
        Table(["Overall", *_HEADINGS], [[name, *_cells(figures)] for name, figures in rivals.items()]),
        *(
            Table(
                [title, "Turns", *_HEADINGS, "Table", "Counting"],
                [
                    [
                        *(name, str(group.turns), *_cells(group.forecast)),
                        *(f"{group.survival_table.log_error:.3f}", f"{group.step_counting.log_error:.3f}"),
                    ]
                    for name, group in groups.items()
                ],
            )
            for title, groups in splits.items()
        ),
    ]


def headline(report: Report) -> str:
    left_out = ", ".join(
        f"{count} {reason.replace('_', ' ')}" for reason, count in sorted(report.unscored_turns.items())
    )
    return f"Model {report.model} on {report.scored_turns} completed turns." + (
        left_out and f" Not scored: {left_out}."
    )


def caveat(report: Report) -> str | None:
    if report.fitted_turns:
        return (
            f"The model was fitted on {report.fitted_turns} of these {report.scored_turns} turns, "
            "so these figures are better than it will do on new ones."
        )
    return "With under 100 turns, these figures are mostly chance." if report.scored_turns < 100 else None
