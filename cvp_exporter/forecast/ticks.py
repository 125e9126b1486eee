"""Arrays of ticks: their elapsed bands, and their weights in any score."""

import numpy as np
from numpy.typing import NDArray

from cvp_exporter.forecast.forecast import BAND_EDGES_S, FULL_WEIGHT_S

Array = NDArray[np.float64]


def bands_of(elapsed_s: Array | NDArray[np.float32]) -> NDArray[np.intp]:
    return np.searchsorted(BAND_EDGES_S, elapsed_s, side="right")


def tick_weights(elapsed_s: Array) -> Array:
    return FULL_WEIGHT_S / np.maximum(elapsed_s, FULL_WEIGHT_S)
