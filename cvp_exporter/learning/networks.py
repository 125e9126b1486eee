"""Fit the small networks, by Adam on the pinball loss of many quantiles.

All the rows of a turn share its one ending, so a network that trains for long learns to recognise turns. A first
ensemble therefore trains briefly, and only teaches a second. That one's targets are mostly temporal differences [1]:
the time until a later row of the turn, plus a draw from what the teacher forecasts there. Those have nearly the
distribution of the truth, without one turn's luck.

[1]: Dabney, Rowland, Bellemare and Munos, Distributional Reinforcement Learning with Quantile Regression, 2018.
"""

from collections.abc import Callable
from itertools import pairwise
from math import ceil

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cvp_exporter.forecast.features import CATEGORICAL, FEATURES
from cvp_exporter.forecast.forecast import MAX_TURN_S, QUANTILES
from cvp_exporter.forecast.network import Encoder, Inputs, Network, compressed
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.learning.outcome import Rows

Floats = NDArray[np.float32]


class Recipe(Struct, frozen=True):
    members: int
    epochs: float
    dropout: float  # of the inputs
    decay: float  # of the weights, per unit of rate


TEACHER = Recipe(members=3, epochs=1, dropout=0.2, decay=1)
STUDENT = Recipe(members=6, epochs=2.5, dropout=0.12, decay=0.4)
LEVELS = (np.arange(15, dtype=np.float32) + 0.5) / 15  # equally likely, and QUANTILES are among them
HIDDEN = (32, 16)
MIN_BATCH, MAX_BATCH = 16, 256
EPOCH_STEPS = 500  # few rows get small batches, or the tails would have no time to settle
RATE = 0.003
LOOK_AHEAD_S, LOOK_AHEAD_SHARE = 6.0, 0.2  # on average: these seconds, and this share of the time so far
TRUE_SHARE = 0.1  # of the student's targets stay the truth
RESIDUAL_DRAWS = 6
RESIDUAL_TRUTH = 0.2  # a further share, for the words, which also tell of what lies far ahead


class NetworkFit:
    def __init__(self, rows: Rows, seed: int) -> None:
        self._rows, self._elapsed, self._random = rows, rows.elapsed, np.random.default_rng(seed)
        self._order = rows.example * 4.0 * MAX_TURN_S + self._elapsed
        self._encoder = Encoder(_inputs_for(rows.features))
        parts = np.array_split(rows.features, 50)
        self._inputs = np.concatenate([self._encoder.encode(part).astype(np.float32) for part in parts])

    def residuals(self) -> Array:
        """How much more time was left than the teacher expects, with less of each turn's luck."""
        taught, everything = self._teach(), np.arange(len(self._inputs))
        steadier = np.mean([self._steadier_targets(everything, taught) for _ in range(RESIDUAL_DRAWS)], axis=0)
        residuals: Array = steadier + RESIDUAL_TRUTH * (self._rows.target - steadier) - taught.mean(axis=1)
        return residuals

    def network(self, share: float) -> Network:
        """It gives this share of QUANTILES, and its numbers are short enough to be stored as text."""
        taught = self._teach()
        *hidden, (weights, biases) = self._fit(STUDENT, lambda chosen: self._steadier_targets(chosen, taught)).layers
        kept = [int(level * len(LEVELS)) for level in QUANTILES]
        layers = [*hidden, (weights[..., kept] * share, biases[..., kept] * share)]
        return Network(self._encoder, [(w.astype(float).round(4), b.astype(float).round(4)) for w, b in layers])

    def _teach(self) -> Floats:
        """The teacher's LEVELS for each row."""
        teacher = self._fit(TEACHER, lambda chosen: self._rows.target[chosen])
        return np.concatenate([teacher.forward(part)[-1].mean(axis=0) for part in np.array_split(self._inputs, 50)])

    def _steadier_targets(self, chosen: NDArray[np.intp], taught: Floats) -> Array:
        rows, random, elapsed = self._rows, self._random, self._elapsed
        ahead = (LOOK_AHEAD_S + LOOK_AHEAD_SHARE * elapsed[chosen]) * random.exponential(size=chosen.shape) + 4
        later = np.searchsorted(self._order, self._order[chosen] + ahead).clip(0, len(elapsed) - 1)
        runs_on = (rows.example[later] == rows.example[chosen]) & (later > chosen)
        drawn = np.expm1(taught[later, random.integers(len(LEVELS), size=chosen.shape)].clip(0))
        guessed = np.log1p(drawn + (elapsed[later] - elapsed[chosen]).clip(0))
        return np.where(runs_on & (random.random(chosen.shape) > TRUE_SHARE), guessed, rows.target[chosen])

    def _fit(self, recipe: Recipe, targets_of: Callable[[NDArray[np.intp]], Array]) -> "_Ensemble":
        rows, random, (count, width) = self._rows, self._random, self._inputs.shape
        ensemble = _Ensemble(width, recipe.members, np.quantile(rows.target, LEVELS), random)
        size = min(max(count // EPOCH_STEPS, MIN_BATCH), MAX_BATCH)
        steps = ceil(recipe.epochs * count / size)
        draws = random.multinomial(steps * recipe.members * size, rows.weight / rows.weight.sum())
        chosen = np.repeat(np.arange(count), draws)
        batches = random.permutation(len(chosen)).reshape(steps, recipe.members, size)
        targets = targets_of(chosen).astype(np.float32)[:, None]
        masks = (random.random((16 * size, width)) >= recipe.dropout).astype(np.float32) / (1 - recipe.dropout)
        for step, (batch, start) in enumerate(zip(batches, random.integers(15 * size, size=steps), strict=True), 1):
            inputs = self._inputs.take(chosen[batch], axis=0)
            inputs *= masks[start : start + size]
            rate = RATE * min(step / 50, 1) * (1 - step / (steps + 1))
            ensemble.learn(inputs, targets[batch], rate=rate * (1 - 0.99**step) ** 0.5, shrink=1 - rate * recipe.decay)
        return ensemble


class _Ensemble:
    """Networks side by side: each array's first axis is the member."""

    def __init__(self, width: int, members: int, quantiles: Array, random: np.random.Generator) -> None:
        self.layers: list[tuple[Floats, Floats]] = [
            (
                random.standard_normal((members, before, after), dtype=np.float32) / np.float32(before**0.5),
                np.zeros((members, 1, after), dtype=np.float32),
            )
            for before, after in pairwise((width, *HIDDEN, len(LEVELS)))
        ]
        self.layers[-1][0][:] *= 0.1
        self.layers[-1][1][:] = quantiles
        self._moments = [(each, np.zeros_like(each), np.zeros_like(each)) for layer in self.layers for each in layer]

    def forward(self, inputs: Floats) -> list[Floats]:
        """Each layer's input, and then the quantiles."""
        values = [inputs]
        for weights, biases in self.layers[:-1]:
            values.append(np.maximum(values[-1] @ weights + biases, 0))
        return [*values, values[-1] @ self.layers[-1][0] + self.layers[-1][1]]

    def learn(self, inputs: Floats, targets: Floats, *, rate: float, shrink: float) -> None:
        *values, quantiles = self.forward(inputs)
        pull = ((quantiles > targets) - LEVELS) / targets.shape[1]
        gradients: list[Floats] = []
        for (weights, _), value in zip(self.layers[::-1], values[::-1], strict=True):
            gradients[:0] = value.swapaxes(1, 2) @ pull, pull.sum(axis=1, keepdims=True)
            if value is not inputs:
                pull = (pull @ weights.swapaxes(1, 2)) * (value > 0)
            weights *= shrink
        for (array, mean, square), gradient in zip(self._moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient + 1e-16 - square)
            array -= rate * mean / np.sqrt(square)


def _inputs_for(features: Floats) -> Inputs:
    categorical = [FEATURES.index(name) for name in CATEGORICAL]
    values = np.ma.masked_invalid(compressed(features[:: 1 + len(features) // 30_000]))
    spread = values.std(axis=0).filled(0)
    scales = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-3)
    scales[categorical] = 0
    return Inputs(
        centres=values.mean(axis=0).filled(0).round(4).tolist(),
        scales=scales.round(4).tolist(),
        optional=np.flatnonzero(np.isnan(features).any(axis=0)).tolist(),
        kinds=[(at, kind) for at in categorical for kind in np.unique(features[:, at]).tolist() if kind == kind],
    )
