"""Adaptive conformal inference for the three quantiles of remaining time."""

from collections.abc import Mapping
from math import expm1
from typing import Any

import numpy as np
from river import base, conf

from cvp_exporter.forecast.forecast import BAND_NAMES, QUANTILES, Triple, band_of
from cvp_exporter.forecast.ticks import Array, bands_of, tick_weights

MAX_LOG_S = 12.0  # about two days
MIN_LOG_WIDTH = 0.05
MAX_SHIFT = 3.0  # a factor of twenty
TYPICAL_WEIGHTS = (
    25.0,
    5.0,
    12.0,
    25.0,
    15.0,
)  # of a turn's ticks, in all and by band, until the user's own turns tell


class AdaptiveConformal(base.Estimator):
    """Shifts each predicted quantile until it is exceeded as often as it should be.

    This is adaptive conformal inference [1] in its quantile-tracking form [2]: the update moves the bound itself
    rather than its level, so an interval can never become infinite or empty. After each turn, a bound's shift moves
    by `rate * (target - share of ticks at or under the bound)`. The errors then sum to the total shift divided by the
    rate, so their mean goes to zero whatever the data does. That holds in the long run, not for each turn.

    One sample is a whole turn, since its ticks are near copies of each other. A turn counts by its weight relative
    to the user's average, but never for more than `max_turns` average turns.

    Parameters
    ----------
    rate
        Step of the shift that all ticks share, per average turn, in log seconds.
    band_rates
        Step of each elapsed band's own shift, per average turn that reaches the band. Few reach the last.
    median_gain
        The median's steps relative to the bounds'. Data is denser there, so a step moves it past more ticks.
    max_turns
        The most that one turn can count for.

    Examples
    --------
    >>> calibrator = AdaptiveConformal()
    >>> forecast = {"elapsed": 5.0, "quantiles": (2.0, 3.0, 4.0)}
    >>> round(calibrator.predict_one(forecast, with_interval=True).upper)
    54
    >>> for _ in range(20):
    ...     stood = calibrator.adjust(5.0, (2.0, 3.0, 4.0))
    ...     calibrator.learn_one({"elapsed": np.array([5.0]), "quantiles": np.array([stood])}, np.array([100.0]))
    >>> calibrator.predict_one(forecast, with_interval=True).upper > 54
    True

    References
    ----------
    [1]: Gibbs and Candès, Adaptive Conformal Inference Under Distribution Shift, arXiv 2106.00170.
    [2]: Angelopoulos, Candès and Tibshirani, Conformal PID Control for Time Series Prediction, arXiv 2307.16895.
    """

    def __init__(
        self,
        rate: float = 0.06,
        band_rates: tuple[float, ...] = (0.05, 0.05, 0.06, 0.2),
        median_gain: float = 0.5,
        max_turns: float = 7.0,
    ) -> None:
        self.rate = rate
        self.band_rates = band_rates
        self.median_gain = median_gain
        self.max_turns = max_turns
        # Row 0 is shared by all ticks, and each band has a row after it.
        self.shifts = np.zeros((1 + len(BAND_NAMES), len(QUANTILES)))
        self.mean_weights = np.array(TYPICAL_WEIGHTS)
        self._by_band: list[list[float]] = []
        self.set_shifts(self.shifts)

    def set_shifts(self, shifts: Array) -> None:
        self.shifts = shifts.clip(-MAX_SHIFT, MAX_SHIFT)
        self._by_band = (self.shifts[0] + self.shifts[1:]).tolist()

    def adjust(self, elapsed_s: float, quantiles: Triple) -> Triple:
        """Calibrated quantiles: finite, in order, and with some width."""
        shift = self._by_band[band_of(elapsed_s)]
        median = min(max(quantiles[1] + shift[1], MIN_LOG_WIDTH), MAX_LOG_S)
        lower = min(max(quantiles[0] + shift[0], 0.0), median - MIN_LOG_WIDTH)
        return lower, median, max(min(quantiles[2] + shift[2], MAX_LOG_S), median + MIN_LOG_WIDTH)

    def predict_one(self, x: Mapping[str, Any], with_interval: bool = False) -> float | conf.Interval:
        """The median in seconds, or the 80% interval, for `elapsed` seconds and the model's log `quantiles`."""
        lower, median, upper = self.adjust(x["elapsed"], x["quantiles"])
        return conf.Interval(expm1(lower), expm1(upper)) if with_interval else expm1(median)

    def learn_one(self, x: Mapping[str, Array], y: Array) -> None:
        """Learn from one turn: each tick's `elapsed` seconds, the log `quantiles` that stood, and the seconds left."""
        membership = np.zeros((len(self.shifts), len(y)))
        membership[0] = weights = tick_weights(x["elapsed"])
        membership[1 + bands_of(x["elapsed"]), np.arange(len(y))] = weights
        totals = membership.sum(axis=1)
        errors = membership @ (np.array(QUANTILES) - (np.log1p(y)[:, None] <= x["quantiles"]))
        scale = np.maximum(self.mean_weights, totals / self.max_turns)
        rates = np.array([self.rate, *self.band_rates]) / scale
        self.set_shifts(self.shifts + rates[:, None] * errors * (1, self.median_gain, 1))
        self.mean_weights += 0.02 * (totals - self.mean_weights) * (totals > 0)
