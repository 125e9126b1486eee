"""A few small neural networks whose mean is added to the trees' output. They are smooth where trees are stepped."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cvp_exporter.forecast.ticks import Array

MAX_DEVIATIONS = 4.0  # an input further from the usual counts as this far


class Inputs(Struct, frozen=True):
    """How a model's columns become a network's inputs."""

    centres: list[float]
    scales: list[float]
    optional: list[int]  # columns that may be unknown, which is then an input of its own
    kinds: list[tuple[int, float]]  # a column and one of its categories


class Layer(Struct, frozen=True):
    """Of all the networks."""

    weights: list[list[list[float]]]
    biases: list[list[list[float]]]


class Stored(Struct, frozen=True):
    inputs: Inputs
    layers: list[Layer]


def compressed(rows: NDArray[np.float32]) -> Array:
    """Lengths and counts differ by factors, not by amounts."""
    values: Array = np.copysign(np.log1p(abs(rows), dtype=np.float64), rows)
    return values


class Encoder:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._centres, self._scales = np.array(inputs.centres), np.array(inputs.scales)
        self._optional = np.array(inputs.optional, dtype=np.intp)
        self._kind_columns = np.array([column for column, _ in inputs.kinds], dtype=np.intp)
        self._kinds = np.array([kind for _, kind in inputs.kinds])

    def encode(self, rows: NDArray[np.float32]) -> Array:
        unknown = np.isnan(rows)
        values = ((compressed(rows) - self._centres) * self._scales).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        values[unknown] = 0
        return np.concatenate([values, unknown[:, self._optional], rows[:, self._kind_columns] == self._kinds], axis=1)


class Network:
    def __init__(self, encoder: Encoder, layers: list[tuple[Array, Array]]) -> None:
        self.encoder, self.layers = encoder, layers

    @classmethod
    def of(cls, stored: Stored) -> "Network":
        layers = [(np.array(layer.weights), np.array(layer.biases)) for layer in stored.layers]
        return cls(Encoder(stored.inputs), layers)

    def stored(self) -> Stored:
        return Stored(
            self.encoder.inputs, [Layer(weights.tolist(), biases.tolist()) for weights, biases in self.layers]
        )

    def predict(self, rows: NDArray[np.float32]) -> Array:
        values = self.encoder.encode(rows)
        for weights, biases in self.layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        weights, biases = self.layers[-1]
        # A product's last digits depend on the size of its batch, and a forecast must not.
        quantiles: Array = (values @ weights + biases).mean(axis=0).round(5)
        return quantiles
