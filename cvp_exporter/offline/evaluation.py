"""Accuracy and calibration of replayed forecasts, beside the baselines."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from cvp_exporter.events import Origin
from cvp_exporter.forecast.forecast import BAND_NAMES, Array, Confidence, bands_of, tick_weights
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Reading, Tick
from cvp_exporter.learning import baselines
from cvp_exporter.learning.outcome import Outcome, Unscored
from cvp_exporter.learning.scoring import Stage, quantiles_of, weighted_quantile

LENGTH_EDGES_S = (60, 300, 1200)
LENGTH_NAMES = ("under 1 min", "1 to 5 min", "5 to 20 min", "over 20 min")
MIN_TOLERANCE_BASE_S = 3  # ±30% of less than this would be a matter of milliseconds
ROLLING_TURNS = 50
MAX_CURVE_POINTS = 400
SAMPLE_TURNS = 6
FORECASTERS = ("forecast", "survival_table", "step_counting")


class Figures(Struct, frozen=True, omit_defaults=True):
    mae_s: float
    median_error_s: float
    bias_s: float  # forecast minus truth
    log_error: float
    within_30pct: float
    underestimation: float
    coverage: float | None = None
    overrun: float | None = None
    width_s: float | None = None  # the median width
    width_factor: float | None = None  # the typical ratio of the bounds


class Group(Struct, frozen=True):
    turns: int
    share: float  # of all weighted ticks
    forecast: Figures
    survival_table: Figures
    step_counting: Figures


class SampleTurn(Struct, frozen=True):
    session: str
    turn: int
    elapsed_s: list[float]
    left_s: list[float]
    quantiles_s: list[list[float]]


class Report(Struct, frozen=True):
    model: str
    scored_turns: int
    fitted_turns: int  # scored turns that the model was fitted on, whose figures flatter it
    unscored_turns: dict[str, int]
    overall: Group
    by_turn_length: dict[str, Group]
    by_elapsed: dict[str, Group]
    by_origin: dict[str, Group]
    by_confidence: dict[str, Group]
    share_below: dict[Stage, list[float]]  # how often the truth was at or under each of the three quantiles
    rolling_coverage: dict[Stage, list[tuple[int, float]]]
    samples: list[SampleTurn]


class Evaluation:
    def __init__(self, model: Model) -> None:
        self.unscored = Counter[str]()
        self._model = model
        self._turns: list[tuple[str, Outcome]] = []
        self._extras: list[Array] = []  # per tick: the two baselines, and the confidence
        self._steps: dict[Origin, tuple[int, int]] = {}

    def add(self, session_id: str, outcome: Outcome, readings: Sequence[Reading]) -> None:
        """The readings are those of the turn's ticks."""
        if (summary := outcome.summary) is not None:
            steps, turns = self._steps.get(summary.origin, (0, 0))
            self._steps[summary.origin] = steps + summary.steps, turns + 1
        if summary is None or outcome.unscored is not None:
            self.unscored[str(outcome.unscored)] += 1
            return
        if len(readings) != len(outcome.ticks):  # it waited for longer than a replay follows a turn
            self.unscored[Unscored.TOO_LONG.value] += 1
            return
        rows = np.array([reading.row for reading in readings], dtype=np.float32)
        table = baselines.survival_table(self._model.manifest.baseline_table, rows)
        counting = baselines.step_counting(rows, steps / turns if turns else None)
        tiers = [list(Confidence).index(reading.forecast.confidence) for reading in readings]
        self._turns.append((session_id, outcome))
        self._extras.append(np.column_stack([table, counting, tiers]))

    def report(self) -> Report | None:
        if not (outcomes := [outcome for _, outcome in self._turns]):
            return None
        summaries = [outcome.summary for outcome in outcomes if outcome.summary]
        turn = np.repeat(np.arange(len(outcomes)), [len(outcome.ticks) for outcome in outcomes])
        elapsed = np.concatenate([outcome.ticks[:, Tick.ELAPSED] for outcome in outcomes])
        truth, weight = np.concatenate([outcome.left_s for outcome in outcomes]), tick_weights(elapsed)
        stages = {stage: np.expm1(np.concatenate([quantiles_of(each, stage) for each in outcomes])) for stage in Stage}
        table, counting, tier = np.concatenate(self._extras).T

        def group(mask: NDArray[np.bool_]) -> Group:
            lower, median, upper = stages[Stage.CALIBRATED][mask].T
            return Group(
                len(np.unique(turn[mask])),
                round(float(weight[mask].sum() / weight.sum()), 4),
                _figures(truth[mask], weight[mask], median, (lower, upper)),
                _figures(truth[mask], weight[mask], table[mask]),
                _figures(truth[mask], weight[mask], counting[mask]),
            )

        def groups(index: Array | NDArray[np.intp], names: Sequence[str]) -> dict[str, Group]:
            return {str(name): group(index == number) for number, name in enumerate(names) if (index == number).any()}

        def rolling(quantiles: Array) -> list[tuple[int, float]]:
            covered = (quantiles[:, 0] <= truth) & (truth <= quantiles[:, 2])
            hits, mass = (
                np.convolve(np.bincount(turn, part), np.ones(ROLLING_TURNS))[: len(outcomes)]
                for part in (weight * covered, weight)
            )
            stride = 1 + len(outcomes) // MAX_CURVE_POINTS
            return [(n + 1, round(float(hits[n] / mass[n]), 3)) for n in range(0, len(outcomes), stride)]

        lengths = np.digitize([summary.seconds for summary in summaries], LENGTH_EDGES_S)
        origins = np.array([list(Origin).index(summary.origin) for summary in summaries])
        examples = [outcome.example for outcome in outcomes if outcome.example]
        return Report(
            model=self._model.id,
            scored_turns=len(outcomes),
            fitted_turns=sum(self._model.was_fitted_on(example.session, example.turn) for example in examples),
            unscored_turns=dict(self.unscored),
            overall=group(turn >= 0),
            by_turn_length=groups(lengths[turn], LENGTH_NAMES),
            by_elapsed=groups(bands_of(elapsed), BAND_NAMES),
            by_origin=groups(origins[turn], list(Origin)),
            by_confidence=groups(tier, list(Confidence)),
            share_below={
                stage: np.average(truth[:, None] <= quantiles, axis=0, weights=weight).round(4).tolist()
                for stage, quantiles in stages.items()
            },
            rolling_coverage={stage: rolling(quantiles) for stage, quantiles in stages.items()},
            samples=self._samples(),
        )

    def _samples(self) -> list[SampleTurn]:
        """Evenly spaced in time among the turns of a minute or more, however well they went."""
        turns = [pair for pair in self._turns if len(pair[1].ticks) >= 12] or self._turns
        return [
            SampleTurn(
                session_id,
                outcome.turn,
                outcome.ticks[:, Tick.ELAPSED].round(1).tolist(),
                outcome.left_s.round(1).tolist(),
                np.expm1(quantiles_of(outcome, Stage.CALIBRATED)).T.round(1).tolist(),
            )
            for session_id, outcome in turns[:: max(1, len(turns) // SAMPLE_TURNS)][-SAMPLE_TURNS:]
        ]


def _figures(truth: Array, weight: Array, median: Array, bounds: tuple[Array, Array] | None = None) -> Figures:
    def mean(values: ArrayLike) -> float:
        return round(float(np.average(np.asarray(values), weights=weight)), 4)

    error = abs(median - truth)
    figures = {
        "mae_s": mean(error),
        "median_error_s": round(weighted_quantile(error, weight, 0.5), 2),
        "bias_s": mean(median - truth),
        "log_error": mean(abs(np.log1p(median) - np.log1p(truth))),
        "within_30pct": mean(error <= 0.3 * np.maximum(truth, MIN_TOLERANCE_BASE_S)),
        "underestimation": mean(truth > median),
    }
    if bounds is not None:
        lower, upper = bounds
        figures |= {
            "coverage": mean((lower <= truth) & (truth <= upper)),
            "overrun": mean(truth > upper),
            "width_s": round(weighted_quantile(upper - lower, weight, 0.5), 2),
            "width_factor": round(float(np.exp(mean(np.log1p(upper) - np.log1p(lower)))), 2),
        }
    return Figures(**figures)
