"""Adaptive conformal inference for the three quantiles of remaining time."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from river import base

from cvp_exporter.forecast.forecast import BAND_NAMES, QUANTILES, Triple, band_of
from cvp_exporter.forecast.ticks import Array, bands_of, tick_weights

MAX_LOG_S = 12.0  # about two days
MIN_LOG_WIDTH = 0.05
MAX_SHIFT = 3.0  # a factor of twenty
WHOLE = "all"
# Of the ticks of a turn that has any, until the user's own turns tell.
TYPICAL_WEIGHTS = {WHOLE: 25.0, **dict(zip(BAND_NAMES, (5.0, 12.0, 25.0, 15.0), strict=True))}
TYPICAL_GROUP_WEIGHT = 15.0
MEMORY = 0.02  # of the newest turn, in running means


class Group(Struct, frozen=True, gc=False, array_like=True):
    """What is known of some ticks, such as one band's or one agent's."""

    weight: float  # of its ticks in a turn that has any
    shift: Triple = (0.0, 0.0, 0.0)
    share: float = 0.5  # of recent ticks


class AdaptiveConformal(base.Estimator):
    """Shifts each predicted quantile until it is exceeded as often as it should be.

    This is adaptive conformal inference [1] in its quantile-tracking form [2]: the update moves the bound itself
    rather than its level, so an interval can never become infinite or empty. After each turn, a bound's shift moves
    by `rate * (target - share of ticks at or under the bound)`. The errors then sum to the total shift divided by the
    rate, so their mean goes to zero whatever the data does. That holds in the long run, not for each turn.

    A tick's shift is the sum of the whole's, its elapsed band's, and those of the `groups` that it is in. Each of
    those starts at zero, so a group with few turns leans on the whole.

    One sample is a whole turn, since its ticks are near copies of each other. A turn counts by its weight relative
    to the user's average, but never for more than `max_turns` average turns.

    Parameters
    ----------
    rate
        Step of the shift that all ticks share, per average turn, in log seconds.
    band_rates
        Step of each elapsed band's own shift, per average turn that reaches the band. Few reach the last.
    group_rate
        Step of a rare group's own shift. It falls to nothing for a group that holds all ticks, as that is the whole.
    median_gain
        The median's steps relative to the bounds'. Data is denser there, so a step moves it past more ticks.
    max_turns
        The most that one turn can count for.

    Examples
    --------
    >>> calibrator = AdaptiveConformal()
    >>> tick = {"elapsed": 5.0, "quantiles": (2.0, 3.0, 4.0), "groups": ("subagent",)}
    >>> calibrator.predict_one(tick)
    (2.0, 3.0, 4.0)
    >>> for _ in range(20):
    ...     stood = np.array([calibrator.predict_one(tick)])
    ...     turn = {"elapsed": np.array([5.0]), "quantiles": stood, "groups": {"subagent": np.array([True])}}
    ...     calibrator.learn_one(turn, np.array([100.0]))
    >>> calibrator.predict_one(tick)[2] > 4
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
        group_rate: float = 0.06,
        median_gain: float = 0.5,
        max_turns: float = 7.0,
    ) -> None:
        self.rate = rate
        self.band_rates = band_rates
        self.group_rate = group_rate
        self.median_gain = median_gain
        self.max_turns = max_turns
        self.groups: dict[str, Group] = {}
        self._shifts: dict[Hashable, list[float]] = {}

    def restore(self, groups: Mapping[str, Group]) -> None:
        self.groups, self._shifts = dict(groups), {}

    def shift(self, names: Sequence[str] = ()) -> list[float]:
        """For ticks in these bands and groups."""
        shifts = [self.groups[name].shift for name in (WHOLE, *names) if name in self.groups]
        return [sum(shift[which] for shift in shifts) for which in range(len(QUANTILES))]

    def predict_one(self, x: Mapping[str, Any]) -> Triple:
        """A tick's log `quantiles`, calibrated for its `elapsed` seconds and its `groups`: finite and in order."""
        key = band, groups = band_of(x["elapsed"]), x["groups"]
        if (shift := self._shifts.get(key)) is None:
            shift = self._shifts[key] = self.shift([BAND_NAMES[band], *groups])
        lower, median, upper = x["quantiles"]
        median = min(max(median + shift[1], MIN_LOG_WIDTH), MAX_LOG_S)
        lower = min(max(lower + shift[0], 0.0), median - MIN_LOG_WIDTH)
        return lower, median, max(min(upper + shift[2], MAX_LOG_S), median + MIN_LOG_WIDTH)

    def learn_one(self, x: Mapping[str, Any], y: Array) -> None:
        """Learn from one turn: each tick's `elapsed` seconds, the log `quantiles` that stood, and the seconds left.

        `groups` says for each group which of the ticks were in it.
        """
        bands = bands_of(x["elapsed"])
        members = {WHOLE: bands >= 0, **{name: bands == band for band, name in enumerate(BAND_NAMES)}, **x["groups"]}
        membership = np.array(list(members.values())) * tick_weights(x["elapsed"])
        totals = dict(zip(members, membership.sum(axis=1).tolist(), strict=True))
        errors = (
            membership @ (np.array(QUANTILES) - (np.log1p(y)[:, None] <= x["quantiles"])) * (1, self.median_gain, 1)
        )
        rates = dict(zip((WHOLE, *BAND_NAMES), (self.rate, *self.band_rates), strict=True))
        groups = {name: Group(old.weight, old.shift, old.share * (1 - MEMORY)) for name, old in self.groups.items()}
        for (name, total), error in zip(totals.items(), errors.tolist(), strict=True):
            if total:
                old = groups.get(name) or Group(TYPICAL_WEIGHTS.get(name, TYPICAL_GROUP_WEIGHT))
                step = rates.get(name, self.group_rate * (1 - old.share)) / max(old.weight, total / self.max_turns)
                lower, median, upper = (
                    min(max(shift + step * miss, -MAX_SHIFT), MAX_SHIFT)
                    for shift, miss in zip(old.shift, error, strict=True)
                )
                weight, share = old.weight + MEMORY * (total - old.weight), old.share + MEMORY * total / totals[WHOLE]
                groups[name] = Group(weight, (lower, median, upper), share)
        self.restore(groups)
