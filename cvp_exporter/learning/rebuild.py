"""Fit challengers to a user's own turns, and judge them on turns that they have not seen.

A trial walks forward through the turns: it fits on those before a point, scores those after it, and moves the point on.
So all but the first few turns are evidence, and a later trial has all the evidence of the one before.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from cvp_exporter.forecast.forecast import QUANTILES
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.ticks import Array, bands_of
from cvp_exporter.forecast.track import Forecaster
from cvp_exporter.learning.adaptation import carry_over
from cvp_exporter.learning.outcome import Example, Rows
from cvp_exporter.learning.policy import LONG_HISTORY_TURNS, MIN_TURNS
from cvp_exporter.learning.scoring import pinball, weighted_quantile
from cvp_exporter.learning.training import extend
from cvp_exporter.learning.trial import Finding, Trial

LEVEL_TURNS = 100  # the latest, which set a model's level
LEVEL_SHRINK_TURNS = 10  # this many are trusted halfway with the level
TAIL_SHRINK_TURNS = 60  # and this many with how far the bounds lie from the median
FIRST_JUDGED_TURN, JUDGED_AT_ONCE = 8, 4
TREE_ROUNDS = 20
SETTLED_TURNS = 100  # after this many without a gain, none is to be had


class _Bar(Struct, frozen=True):
    gain: float  # as a share of the loss
    standard_errors: float


LEVEL_BAR = _Bar(0.01, 0.5)  # low, because a new level cannot harm the published forecast
TREES_BAR = _Bar(0.005, 2)


class _Losses(Struct, frozen=True):
    """For each judged turn."""

    current: Array
    challenger: Array

    @classmethod
    def of(cls, rows: Rows, current: Array, challenger: Array) -> "_Losses":
        turn = np.unique(rows.example, return_inverse=True)[1]
        losses = (np.bincount(turn, rows.weight * pinball(each, rows.target)) for each in (current, challenger))
        return cls(*(each.astype(np.float64) for each in losses))

    @property
    def gain(self) -> float:
        return float(1 - self.challenger.sum() / self.current.sum())

    def clears(self, bar: _Bar) -> bool:
        leads = self.current - self.challenger
        return self.gain >= bar.gain and leads.mean() >= bar.standard_errors * leads.std(ddof=1) / len(leads) ** 0.5


def challenge(base: Model, current: Model, examples: Sequence[Example]) -> tuple[Trial, Model | None]:
    """The trial, and its winner if there is one. The examples must be in order of time."""
    examples = [example for example in examples if example.samples]
    unseen = _unseen_by(current, examples)
    if len(unseen) < MIN_TURNS:
        return Trial(Finding.TOO_FEW, len(unseen)), None

    trees_gain = 0.0
    if len(examples) >= LONG_HISTORY_TURNS and (judged := _judge_trees(base, current, examples)) is not None:
        alone, published = judged
        if published.clears(TREES_BAR) and alone.gain > 0:
            trial = Trial(Finding.SHARPER, len(examples), len(alone.current), alone.gain, published.gain)
            return trial, with_trees(base, examples)
        trees_gain = published.gain

    alone = _judge_level(current, unseen)
    if alone.clears(LEVEL_BAR):
        return Trial(Finding.REFITTED, len(unseen), len(alone.current), alone.gain), levelled(current, unseen)
    settled = len(unseen) >= SETTLED_TURNS and alone.gain < LEVEL_BAR.gain
    finding = Finding.NO_NEED if settled else Finding.UNCLEAR
    return Trial(finding, len(unseen), len(alone.current), alone.gain, trees_gain), None


def levelled(model: Model, examples: list[Example]) -> Model:
    """The same model, moved to the latest turns. Adopting it leaves the published forecast as it is."""
    rows = Rows.of(examples[-LEVEL_TURNS:])
    return extend(model, examples, np.array(model.manifest.offsets) + _shift(rows, model.predict(rows.features)), 0)


def with_trees(base: Model, examples: list[Example]) -> Model:
    """Always on the base model, so that rebuilds do not pile trees up."""
    rows = Rows.of(examples)
    offsets = np.array(base.manifest.offsets) + _shift(rows, base.predict(rows.features))
    leaf = max(40, len(rows.target) // 25)
    return levelled(extend(base, examples, offsets, TREE_ROUNDS, learning_rate=0.03, min_data_in_leaf=leaf), examples)


def _shift(rows: Rows, predicted: Array) -> Array:
    """What to add to the three quantiles. A few dozen turns place the median well, but not the tails."""
    misses, turns = rows.target[:, None] - predicted, len(np.unique(rows.example))
    own = np.array([weighted_quantile(misses[:, which], rows.weight, level) for which, level in enumerate(QUANTILES)])
    shift: Array = own[1] + (own - own[1]) * turns / (turns + TAIL_SHRINK_TURNS)
    return shift * turns / (turns + LEVEL_SHRINK_TURNS)


def _unseen_by(model: Model, examples: list[Example]) -> list[Example]:
    return [example for example in examples if not model.was_fitted_on(example.session, example.turn)]


def _judge_level(current: Model, examples: list[Example]) -> _Losses:
    rows = Rows.of(examples)
    predicted = current.predict(rows.features)
    moved = predicted.copy()
    for cut in range(FIRST_JUDGED_TURN, len(examples), JUDGED_AT_ONCE):
        earlier = (cut - LEVEL_TURNS <= rows.example) & (rows.example < cut)
        next_few = (cut <= rows.example) & (rows.example < cut + JUDGED_AT_ONCE)
        moved[next_few] += _shift(rows.where(earlier), predicted[earlier])
    judged = rows.example >= FIRST_JUDGED_TURN
    return _Losses.of(rows.where(judged), predicted[judged], moved[judged])


def _judge_trees(base: Model, current: Model, examples: list[Example]) -> tuple[_Losses, _Losses] | None:
    """The losses of the models alone, and of the forecasts that were published and would have been."""
    judged: list[Example] = []
    ours, carried = [], []
    for cut, end in pairwise(len(examples) * quarters // 4 for quarters in (2, 3, 4)):
        if later := _unseen_by(current, examples[cut:end]):
            challenger, rows = with_trees(base, examples[:cut]), Rows.of(later)
            carry_over(forecaster := Forecaster(current), challenger, examples[:cut])
            judged += later
            ours.append(challenger.predict(rows.features))
            carried.append(forecaster.carried[bands_of(rows.elapsed)])
    if len(judged) < MIN_TURNS:
        return None
    rows, predicted = Rows.of(judged), np.concatenate(ours)
    theirs = current.predict(rows.features)
    would_publish = rows.published + predicted + np.concatenate(carried) - theirs
    return _Losses.of(rows, theirs, predicted), _Losses.of(rows, rows.published, would_publish)
