"""Two simple forecasts to set the model's beside."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cvp_exporter.forecast.features import FEATURES
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.learning.outcome import Rows
from cvp_exporter.learning.scoring import weighted_quantile

ELAPSED_EDGES_S = (10, 20, 40, 80, 160, 320, 640, 1280)
STEP_EDGES = (1, 2, 3, 5, 8, 13, 21, 34)
SHRINK_TURNS = 20  # a cell with this many turns is trusted halfway

PLAN_BLEND = 0.65
FIRST_STEPS, FIRST_STEP_S = 8.0, 10.0  # guesses until the user's own turns tell


def _column(features: NDArray[np.float32], name: str) -> Array:
    return features[:, FEATURES.index(name)].astype(np.float64)


def _cells(features: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return np.digitize(_column(features, "elapsed"), ELAPSED_EDGES_S), np.digitize(
        _column(features, "steps"), STEP_EDGES
    )


def fit_survival_table(rows: Rows) -> tuple[tuple[float, ...], ...]:
    """Median log time left by elapsed time and steps done, shrunk toward the same by elapsed time alone."""

    def shrunk(mask: NDArray[np.bool_], prior: float) -> float:
        turns = len(np.unique(rows.example[mask]))
        median = weighted_quantile(rows.target[mask], rows.weight[mask], 0.5) if turns else prior
        return round(prior + (median - prior) * turns / (turns + SHRINK_TURNS), 3)

    elapsed, steps = _cells(rows.features)
    overall = weighted_quantile(rows.target, rows.weight, 0.5)
    coarse = [shrunk(elapsed == row, overall) for row in range(len(ELAPSED_EDGES_S) + 1)]
    return tuple(
        tuple(shrunk((elapsed == row) & (steps == column), prior) for column in range(len(STEP_EDGES) + 1))
        for row, prior in enumerate(coarse)
    )


def survival_table(table: Sequence[Sequence[float]], features: NDArray[np.float32]) -> Array:
    seconds: Array = np.expm1(np.array(table)[_cells(features)])
    return seconds


def step_counting(features: NDArray[np.float32], steps_per_turn: float | None) -> Array:
    """Steps left times the moving average of step length. A plan's items count as one step each."""
    left = np.maximum(2, (steps_per_turn or FIRST_STEPS) - _column(features, "steps"))
    planned = _column(features, "plan_left")
    left = np.where(planned > 0, left + PLAN_BLEND * (planned - left), left)
    seconds: Array = left * np.nan_to_num(_column(features, "step_average"), nan=FIRST_STEP_S)
    return seconds
