"""How a turn's forecasts did."""

from collections.abc import Iterable
from enum import StrEnum
from math import exp, expm1

import numpy as np
from msgspec import Struct, structs

from cvp_exporter.forecast.forecast import QUANTILES, TICK_S
from cvp_exporter.forecast.ticks import Array, tick_weights
from cvp_exporter.forecast.track import Tick
from cvp_exporter.learning.outcome import Outcome


class Stage(StrEnum):
    MODEL = "model"
    CALIBRATED = "calibrated"


class Score(Struct, frozen=True, gc=False, array_like=True):
    """Sums over ticks, in weighted seconds. Divide by `scored` for a share or a mean."""

    scored: float = 0
    covered: float = 0
    underestimated: float = 0
    overrun: float = 0
    log_error: float = 0
    log_width: float = 0

    def astuple(self) -> tuple[float, ...]:
        return structs.astuple(self)


def quantiles_of(outcome: Outcome, stage: Stage) -> Array:
    first = Tick.MODEL if stage is Stage.MODEL else Tick.CALIBRATED
    return outcome.ticks[:, first : first + 3]


def score(outcome: Outcome, stage: Stage, served_only: bool = False) -> Score:
    weights = TICK_S * tick_weights(outcome.ticks[:, Tick.ELAPSED])
    if served_only:
        weights *= outcome.ticks[:, Tick.SERVED]
    truth = np.log1p(outcome.left_s)
    lower, median, upper = quantiles_of(outcome, stage).T
    figures = [(lower <= truth) & (truth <= upper), truth > median, truth > upper, abs(truth - median), upper - lower]
    return Score(float(weights.sum()), *(np.array(figures) @ weights).tolist())


def verdict_of(outcome: Outcome | None) -> tuple[float, float, float, float] | None:
    """The length that the first tick forecast, in the log's seconds; coverage; under-estimation; the error's factor."""
    if outcome is None or outcome.unscored is not None:
        return None
    sums, first = score(outcome, Stage.CALIBRATED), outcome.ticks[0].tolist()
    return (
        round((first[Tick.ELAPSED] + expm1(first[Tick.CALIBRATED + 1])) / outcome.time_scale, 1),
        round(sums.covered / sums.scored, 3),
        round(sums.underestimated / sums.scored, 3),
        round(exp(sums.log_error / sums.scored), 3),
    )


def score_estimate(outcome: Outcome) -> tuple[float, float, float]:
    """Weighted seconds with an outside estimate, and over those its summed log error and the model's."""
    ticks = outcome.ticks
    known = ~np.isnan(ticks[:, Tick.ESTIMATE])
    weights, truth = TICK_S * tick_weights(ticks[known, Tick.ELAPSED]), np.log1p(outcome.left_s[known])
    theirs, ours = (abs(ticks[known, column] - truth) @ weights for column in (Tick.ESTIMATE, Tick.MODEL + 1))
    return float(weights.sum()), float(theirs), float(ours)


def total(scores: Iterable[Score]) -> Score:
    return Score(*map(sum, zip(*map(Score.astuple, scores), strict=True)))


def pinball(quantiles: Array, truth: Array) -> Array:
    """The loss that the three quantiles minimise, for each row."""
    miss, levels = truth[:, None] - quantiles, np.array(QUANTILES)
    losses: Array = np.maximum(levels * miss, (levels - 1) * miss).sum(axis=1)
    return losses


def weighted_quantile(values: Array, weights: Array, level: float) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
