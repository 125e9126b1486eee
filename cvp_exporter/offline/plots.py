"""An evaluation's plots, as points on axes. The page's template draws them."""

from collections.abc import Iterable
from math import ceil, log1p

from msgspec import Struct

from cvp_exporter.forecast.forecast import QUANTILES
from cvp_exporter.learning.scoring import Stage
from cvp_exporter.offline.evaluation import ROLLING_TURNS, Report, SampleTurn
from cvp_exporter.offline.verdict import AIM

Point = tuple[float, float]

MIN_BIN_SHARE = 0.02  # a thinner bin would plot noise as boldly as the rest
_STAGES = {Stage.MODEL: ("second", "model alone"), Stage.CALIBRATED: ("first", "published")}
_DURATIONS = {0: "0", 10: "10 s", 60: "1 min", 600: "10 min", 7200: "2 h"}


class Axis(Struct, frozen=True):
    title: str
    labels: dict[float, str]  # by position; the outermost set the range

    def share(self, value: float) -> float:
        low, high = min(self.labels), max(self.labels)
        return (min(max(value, low), high) - low) / (high - low or 1)


class Line(Struct, frozen=True):
    style: str
    name: str
    points: list[Point]


class Plot(Struct, frozen=True):
    caption: str
    x: Axis
    y: Axis
    lines: list[Line]
    band: list[Point] = []  # its outline


def _percent(title: str, levels: Iterable[float]) -> Axis:
    return Axis(title, {level: f"{level:.0%}" for level in levels})


def _quarters(title: str, top: float, form: str) -> Axis:
    return Axis(title, {top * part / 4: f"{top * part / 4:{form}}" for part in range(5)})


def summary_plots(report: Report) -> list[Plot]:
    diagonal, quarters = Line("aim", "target", [(0, 0), (1, 1)]), (0, 0.25, 0.5, 0.75, 1)
    turns, bands = 4 * ceil(report.scored_turns / 4), report.by_elapsed.values()
    errors = {
        ("first", "forecast"): [band.forecast.log_error for band in bands],
        ("second", "table"): [band.survival_table.log_error for band in bands],
        ("third", "counting"): [band.step_counting.log_error for band in bands],
    }
    chances = [
        Line(style, name, [(each.chance, each.frequency.value) for each in bins if each.share >= MIN_BIN_SHARE])
        for style, name, bins in (
            ("first", "within 1 min", report.done_1m.bins),
            ("third", "within 5 min", report.done_5m.bins),
        )
    ]
    return [
        Plot(
            "Error beside the baselines; lower is better",
            Axis("Time elapsed", dict(enumerate(report.by_elapsed))),
            _quarters("Log error", 0.4 * ceil(max(map(max, errors.values())) / 0.4), ".1f"),
            [Line(*key, list(enumerate(values))) for key, values in errors.items()],
        ),
        Plot(
            "How often the interval held",
            _quarters("Turns so far", turns, ",.0f"),
            _percent(f"Coverage of the last {ROLLING_TURNS} turns", (0.2, 0.4, 0.6, 0.8, 1)),
            [
                Line("aim", "target", [(0, AIM), (turns, AIM)]),
                *(Line(*key, list(report.rolling_coverage[stage])) for stage, key in _STAGES.items()),
            ],
        ),
        Plot(
            "Calibration of the median and the bounds",
            _percent("Quantile", quarters),
            _percent("Truth at or under it", quarters),
            [
                diagonal,
                *(Line(*key, list(zip(QUANTILES, report.share_below[at], strict=True))) for at, key in _STAGES.items()),
            ],
        ),
        Plot(
            "Calibration of the chances of ending",
            _percent("Chance given", quarters),
            _percent("How often it happened", quarters),
            [diagonal, *chances],
        ),
    ]


def sample_plot(sample: SampleTurn) -> Plot:
    lower, median, upper, truth = (
        [(at, log1p(value)) for at, value in zip(sample.elapsed_s, values, strict=True)]
        for values in (*sample.quantiles_s, sample.left_s)
    )
    return Plot(
        f"{sample.session}, turn {sample.turn}",
        _quarters("Seconds elapsed", 20 * ceil(sample.elapsed_s[-1] / 20), ",.0f"),
        Axis("Time left (log scale)", {log1p(seconds): label for seconds, label in _DURATIONS.items()}),
        [Line("aim", "truth", truth), Line("first", "median, in its 80% interval", median)],
        band=[*lower, *reversed(upper)],
    )
