"""Figures over weighted ticks, each with its standard error."""

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from cvp_exporter.forecast.forecast import QUANTILES
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.learning.scoring import weighted_quantile

MIN_TOLERANCE_BASE_S = 3  # ±30% of less than this would be a matter of milliseconds
MIN_TURNS = 5  # for a standard error
CHANCE_BINS = 10
VISIBLE_STEP = 5e-5  # of progress; less is lost when it is written with four decimals

Mask = NDArray[np.bool_]


class Estimate(Struct, frozen=True):
    value: float
    standard_error: float | None  # None where the turns are too few, or all alike

    @property
    def margin(self) -> float | None:
        """Half of its 95% interval."""
        return None if self.standard_error is None else 1.96 * self.standard_error


class Figures(Struct, frozen=True, omit_defaults=True):
    mae_s: float
    median_error_s: float
    bias_s: float  # forecast minus truth
    log_error: float
    within_30pct: float
    underestimation: float
    standard_errors: dict[str, float | None]  # of the figures that are means
    coverage: float | None = None
    overrun: float | None = None
    interval_score: float | None = None
    width_s: float | None = None  # the median width
    width_factor: float | None = None  # the typical ratio of the bounds

    @property
    def error_factor(self) -> float:
        return float(np.exp(self.log_error))

    def estimate(self, name: str) -> Estimate:
        return Estimate(getattr(self, name), self.standard_errors.get(name))


class ChanceBin(Struct, frozen=True):
    share: float  # of all weighted ticks
    chance: float
    frequency: Estimate


class Chances(Struct, frozen=True):
    gap: float  # between chance and frequency, as a mean over the bins by their shares
    brier: Estimate
    brier_of_constant: float  # had the overall frequency been given every time
    bins: list[ChanceBin]


class Progress(Struct, frozen=True):
    error: Estimate  # against the true share of the turn that had passed
    frozen: Estimate | None  # the share of ticks, after each turn's first, on which it did not move


class Sample(Struct, frozen=True):
    """Ticks, by their weights and their turns' numbers."""

    weight: Array
    turn: NDArray[np.intp]

    def where(self, mask: Mask) -> "Sample":
        return Sample(self.weight[mask], self.turn[mask])

    @property
    def turns(self) -> int:
        return int(np.count_nonzero(np.bincount(self.turn)))

    def mean(self, values: ArrayLike) -> Estimate:
        return self.ratio(values, np.ones(len(self.weight)))

    def ratio(self, above: ArrayLike, below: Array) -> Estimate:
        """A turn's ticks are near copies of each other, so the error goes by how the turns differ."""
        tops, bottoms = (np.bincount(self.turn, self.weight * np.asarray(values)) for values in (above, below))
        total, turns = max(bottoms.sum(), 1e-9), self.turns
        ratio = tops.sum() / total
        error = np.sqrt(((tops - ratio * bottoms) ** 2).sum() * turns / max(turns - 1, 1)) / total
        return Estimate(round(float(ratio), 4), round(float(error), 4) if turns >= MIN_TURNS and error > 1e-9 else None)

    def median(self, values: Array) -> float:
        return round(weighted_quantile(values, self.weight, 0.5), 2)


def log_errors(truth_s: Array, median_s: Array) -> Array:
    errors: Array = abs(np.log1p(median_s) - np.log1p(truth_s))
    return errors


def figures_of(sample: Sample, truth: Array, median: Array, bounds: tuple[Array, Array] | None = None) -> Figures:
    """All in seconds."""
    error = abs(median - truth)
    means: dict[str, ArrayLike] = {
        "mae_s": error,
        "bias_s": median - truth,
        "log_error": log_errors(truth, median),
        "within_30pct": error <= 0.3 * np.maximum(truth, MIN_TOLERANCE_BASE_S),
        "underestimation": truth > median,
    }
    others = {"median_error_s": sample.median(error)}
    if bounds is not None:
        lower, upper, actual = np.log1p([*bounds, truth])
        missed_by = (lower - actual).clip(0) + (actual - upper).clip(0)
        means |= {
            "coverage": missed_by == 0,
            "overrun": actual > upper,
            "interval_score": upper - lower + missed_by / QUANTILES[0],  # Winkler's
        }
        others["width_s"] = sample.median(bounds[1] - bounds[0])
        others["width_factor"] = round(float(np.exp(sample.mean(upper - lower).value)), 2)
    estimates = {name: sample.mean(values) for name, values in means.items()}
    return Figures(
        **{name: estimate.value for name, estimate in estimates.items()},
        **others,
        standard_errors={name: estimate.standard_error for name, estimate in estimates.items()},
    )


def chances_of(sample: Sample, chance: Array, happened: Mask) -> Chances:
    places = (chance * CHANCE_BINS).astype(np.intp).clip(0, CHANCE_BINS - 1)
    bins = [
        ChanceBin(
            sample.mean(mask).value,
            sample.where(mask).mean(chance[mask]).value,
            sample.where(mask).mean(happened[mask]),
        )
        for mask in (places == place for place in np.unique(places))
    ]
    gap = sum(each.share * abs(each.chance - each.frequency.value) for each in bins)
    overall = sample.mean(happened).value
    return Chances(round(gap, 4), sample.mean((chance - happened) ** 2), round(overall * (1 - overall), 4), bins)


def progress_of(sample: Sample, progress: Array, true_share: Array) -> Progress:
    later = np.diff(sample.turn, prepend=-1) == 0
    still = np.diff(progress, prepend=0) < VISIBLE_STEP
    frozen = sample.where(later).mean(still[later]) if later.any() else None
    return Progress(sample.mean(abs(progress - true_share)), frozen)
