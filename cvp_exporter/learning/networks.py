"""Fit the small networks: two hidden layers each, by Adam on the pinball loss of many quantiles."""

from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cvp_exporter.forecast.forecast import QUANTILES
from cvp_exporter.forecast.network import Encoder, Inputs, Network, compressed
from cvp_exporter.forecast.ticks import Array

Floats = NDArray[np.float32]

# Only QUANTILES are kept. The others make the hidden layers learn from the whole distribution, which is less noisy.
LEVELS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
BATCH = 256


class Recipe(Struct, frozen=True):
    members: int = 4
    hidden: tuple[int, ...] = (64, 32)
    epochs: float = 4
    rate: float = 0.003
    decay: float = 0.3  # of the weights, per unit of rate
    dropout: float = 0.1  # of the inputs


def inputs_for(features: Floats, categorical: list[int]) -> Inputs:
    values = np.ma.masked_invalid(compressed(features))
    spread = values.std(axis=0).filled(0)
    scales = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    scales[categorical] = 0
    kinds = [(column, kind) for column in categorical for kind in np.unique(features[:, column]).tolist() if kind == kind]
    optional = np.flatnonzero(np.isnan(features).any(axis=0)).tolist()
    return Inputs(values.mean(axis=0).filled(0).round(4).tolist(), scales.round(4).tolist(), optional, kinds)


def fit_network(features: Floats, target: Array, weight: Array, *, categorical: list[int], recipe: Recipe, seed: int) -> Network:
    random, encoder = np.random.default_rng(seed), Encoder(inputs_for(features, categorical))
    inputs = np.concatenate([encoder.encode(part).astype(np.float32) for part in np.array_split(features, 20)])
    sizes = inputs.shape[1], *recipe.hidden, len(LEVELS)
    layers = [
        (
            random.standard_normal((recipe.members, before, after), dtype=np.float32) / np.float32(before**0.5),
            np.zeros((recipe.members, 1, after), dtype=np.float32),
        )
        for before, after in pairwise(sizes)
    ]
    layers[-1][0][:] *= 0.1
    layers[-1][1][:] = np.quantile(target, LEVELS)
    parameters = [array for layer in layers for array in layer]
    moments = [(np.zeros_like(array), np.zeros_like(array)) for array in parameters]
    steps = int(recipe.epochs * len(target) / BATCH) + 1
    batches = random.choice(len(target), (steps, recipe.members, BATCH), p=weight / weight.sum())
    masks = (random.random((16 * BATCH, sizes[0])) >= recipe.dropout) / np.float32(1 - recipe.dropout)
    masks, targets = masks.astype(np.float32), target.astype(np.float32)[:, None]
    for step, (batch, start) in enumerate(zip(batches, random.integers(15 * BATCH, size=steps), strict=True), 1):
        gradients = _gradients(layers, inputs[batch] * masks[start : start + BATCH], targets[batch])
        rate = recipe.rate * min(step / 50, 1) * (1 - step / (steps + 1))
        for array, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient + 1e-16 - square)
            array -= rate * (1 - 0.99**step) ** 0.5 * mean / np.sqrt(square)
        for weights, _ in layers:
            weights *= 1 - rate * recipe.decay
    kept = [LEVELS.index(level) for level in QUANTILES]
    layers[-1] = layers[-1][0][..., kept], layers[-1][1][..., kept]
    return Network(encoder, [(weights.astype(np.float64), biases.astype(np.float64)) for weights, biases in layers])


def _gradients(layers: list[tuple[Floats, Floats]], inputs: Floats, targets: Floats) -> list[Floats]:
    values = [inputs]
    for weights, biases in layers[:-1]:
        values.append(np.maximum(values[-1] @ weights + biases, 0))
    quantiles = values[-1] @ layers[-1][0] + layers[-1][1]
    pull = ((quantiles > targets) - np.array(LEVELS, dtype=np.float32)) / BATCH
    gradients: list[Floats] = []
    for (weights, _), value in zip(layers[::-1], values[::-1], strict=True):
        gradients[:0] = value.swapaxes(1, 2) @ pull, pull.sum(axis=1, keepdims=True)
        if value is not inputs:
            pull = (pull @ weights.swapaxes(1, 2)) * (value > 0)
    return gradients
