"""A small online model of how one user's turns differ from what the model expects."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from river import base

from cvp_exporter.forecast.features import ELAPSED, FEATURES, Phrases
from cvp_exporter.forecast.forecast import QUANTILES, Triple
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.forecast.words import SLOTS, Phrase

MAX_CORRECTION = 2.0  # in log seconds
STATE_VALUE = 0.12  # of a state's feature, where all the words of one text together have about 1
PROMPT_FADES_AFTER_S = 60
PHRASE_VALUES = np.array([0.8, 0.7, 1.1, 0.9, 1.3, 0.5])  # in the order of Phrases

# Each is cut into buckets of log1p(value) times this factor, and each bucket has a weight.
_STATES = {
    **dict.fromkeys(("elapsed", "steps", "since_event", "steps_since_edit", "previous_seconds", "idle_seconds"), 1),
    **dict.fromkeys(("edit_calls", "shell_calls"), 1),
    **dict.fromkeys(("prompt_chars", "plan_left", "context_tokens"), 2),
    **dict.fromkeys(("pending_kind", "last_kind"), 12),  # enough to give each kind a bucket of its own
}
_FOLLOW = np.array([0.7, 0, 0.7])  # the share of the median's correction that each bound takes over
_BUCKETS = 32
_COLUMNS = np.array([FEATURES.index(name) for name in _STATES])
_FACTORS = np.array(list(_STATES.values()), dtype=np.float32)
_FIRST_SLOTS = SLOTS + _BUCKETS * np.arange(len(_STATES))
SIZE = SLOTS + _BUCKETS * len(_STATES)


class PersonalCorrection(base.Estimator):
    """Predicts the model's log errors from hashed words and coarse states, and learns once per turn by AdaGrad.

    The same words mean different things to different people: one person's "continue" is ten seconds, another's ten
    minutes. No shipped model can know that, nor the words of another language.

    Parameters
    ----------
    rates
        The most that one turn can move a weight of the lower bound, the median and the upper bound.
    inertia
        Added to each weight's sum of squared gradients, so that a word's first short turn moves it little.
    decay
        Per turn, of the weights. Their past gradients fade ten times as fast, so learning never freezes.
    """

    def __init__(
        self, rates: Triple = (0.04, 0.065, 0.04), inertia: Triple = (30, 70, 30), decay: float = 0.9995
    ) -> None:
        self.rates = rates
        self.inertia = inertia
        self.decay = decay
        self.memory = np.zeros((2, SIZE, 3), dtype=np.float32)  # weights, and sums of squared gradients
        self._version = 0

    def restore(self, memory: NDArray[np.float32]) -> None:
        self.memory[:] = memory
        self._version += 1

    def predict_many(self, rows: NDArray[np.float32], phrases: Sequence[Phrases]) -> Array:
        """What to add to each row's three log quantiles."""
        flat = [phrase for row_phrases in phrases for phrase in row_phrases]
        if stale := list({phrase: None for phrase in flat if phrase.corrected_at != self._version and phrase.slots}):
            slots, sizes = _slots(stale)
            sums = np.add.reduceat(self.memory[0].take(slots, axis=0), sizes.cumsum() - sizes, dtype=np.float64)
            for phrase, correction in zip(stale, (sums / np.sqrt(sizes)[:, None]).tolist(), strict=True):
                phrase.correction, phrase.corrected_at = correction, self._version
        words = np.fromiter(chain.from_iterable([phrase.correction for phrase in flat]), float).reshape(
            len(rows), -1, 3
        )
        states = self.memory[0].take(_state_slots(rows), axis=0).sum(axis=1, dtype=np.float64)
        own = (words * _phrase_values(rows)[:, :, None]).sum(axis=1) + STATE_VALUE * states
        corrections: Array = (own + own[:, 1:2] * _FOLLOW).clip(-MAX_CORRECTION, MAX_CORRECTION)
        return corrections

    def learn_many(self, rows: NDArray[np.float32], phrases: Sequence[Phrases], misses: Array, weights: Array) -> None:
        """Learn from one turn's rows, and how far the truth lay above each of the three quantiles that stood."""
        pulls = np.array(QUANTILES) - (misses <= 0)
        pulls[:, 1] = (2 * misses[:, 1]).clip(-1, 1)  # the Huber loss: near the median, but with less noise
        pulls *= weights[:, None]
        slots, sizes = _slots([phrase for row_phrases in phrases for phrase in row_phrases])
        values = _phrase_values(rows).ravel() / np.sqrt(sizes.clip(1))
        by_word = (pulls.repeat(len(phrases[0]), axis=0) * values[:, None]).repeat(sizes, axis=0)
        by_slot = np.concatenate([by_word, STATE_VALUE * pulls.repeat(len(_STATES), axis=0)])
        touched, inverse = np.unique(np.concatenate([slots, _state_slots(rows).ravel()]), return_inverse=True)
        gradient = np.array([np.bincount(inverse, column) for column in by_slot.T]).T
        self.memory[0] *= self.decay
        self.memory[1] *= self.decay**10
        self.memory[1, touched] = squares = self.memory[1, touched] + gradient**2
        self.memory[0, touched] += self.rates * gradient / np.sqrt(squares + self.inertia)
        self._version += 1
        if not self._version % 256:
            self.memory[abs(self.memory) < 1e-9] = 0  # left to fade, they would become subnormal, and slow


def _slots(phrases: Sequence[Phrase]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """All their slots in a row, and how many each has."""
    slots = [phrase.slots for phrase in phrases]
    return np.fromiter(chain.from_iterable(slots), np.intp), np.fromiter(map(len, slots), np.intp)


def _state_slots(rows: NDArray[np.float32]) -> NDArray[np.intp]:
    buckets = np.fmin(np.log1p(np.maximum(rows[:, _COLUMNS], 0)) * _FACTORS, _BUCKETS - 1)  # NaN takes the last
    slots: NDArray[np.intp] = buckets.astype(np.intp) + _FIRST_SLOTS
    return slots


def _phrase_values(rows: NDArray[np.float32]) -> Array:
    """The longer a turn has run, the less its prompt says about what is left."""
    values = np.tile(PHRASE_VALUES, (len(rows), 1))
    values[:, :2] *= np.sqrt(PROMPT_FADES_AFTER_S / np.maximum(rows[:, ELAPSED, None], PROMPT_FADES_AFTER_S))
    return values
