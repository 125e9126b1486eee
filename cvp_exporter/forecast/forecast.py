"""A forecast, and the terms in which forecasts are made and judged. `status` imports this, so it needs no NumPy."""

from bisect import bisect_right
from enum import StrEnum

from msgspec import Struct

QUANTILES = (0.1, 0.5, 0.9)
TICK_S = 5
FULL_WEIGHT_S = 300  # later ticks weigh less, so that a few long turns do not outvote all others
HORIZONS_S = (60, 300)  # of `done_1m` and `done_5m`
MAX_TURN_S = 7200  # longer turns are not scored
BAND_EDGES_S = (30, 120, 600)
BAND_NAMES = ("under 30 s", "30 s to 2 min", "2 to 10 min", "over 10 min")

Triple = tuple[float, float, float]  # lower, median and upper, as log1p of seconds


def band_of(elapsed_s: float) -> int:
    return bisect_right(BAND_EDGES_S, elapsed_s)


class Confidence(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class Forecast(Struct, frozen=True, gc=False):
    """The median of the remaining working time, and its 80% interval."""

    remaining_s: float
    lower_s: float
    upper_s: float
    confidence: Confidence
    done_1m: float  # the chance that the turn ends within a minute of working time
    done_5m: float

    def after(self, seconds: float) -> "Forecast":
        """Count down until the next tick: second for second while much is left, but never to zero."""
        if seconds <= 0:
            return self
        median, lower, upper = self.remaining_s, self.lower_s, self.upper_s
        return Forecast(
            median * (median / (median + seconds)),
            lower * (lower / (lower + seconds)),
            upper * (upper / (upper + seconds)),
            self.confidence,
            self.done_1m,
            self.done_5m,
        )
