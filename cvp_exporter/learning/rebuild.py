"""Fit challengers to a user's own turns, and judge them on turns that they have not seen."""

from collections.abc import Sequence

import numpy as np

from cvp_exporter.forecast.model import Model
from cvp_exporter.learning.outcome import Example, Rows
from cvp_exporter.learning.policy import MIN_TURNS
from cvp_exporter.learning.scoring import pinball
from cvp_exporter.learning.training import conformal_offsets, extend
from cvp_exporter.learning.trial import Finding, Trial


def challenge(base: Model, current: Model, examples: Sequence[Example]) -> tuple[Trial, Model | None]:
    examples = [example for example in examples if example.samples]
    cut = len(examples) - max(12, len(examples) // 3)
    if len(examples) < MIN_TURNS:
        return Trial(Finding.TOO_FEW, len(examples)), None
    rows = Rows.of(examples[:cut])
    shifts = np.array(conformal_offsets(rows, base.predict(rows.features)))
    challenger = extend(
        base,
        examples[:cut],
        np.array(base.manifest.offsets) + shifts,
        12,
        learning_rate=0.03,
        num_leaves=4,
        min_data_in_leaf=40,
    )
    trial = Rows.of(examples[cut:])
    theirs, ours = (trial.weight @ pinball(m.predict(trial.features), trial.target) for m in (current, challenger))
    gain = float(1 - ours / theirs)
    won = gain > 0.01
    return Trial(
        Finding.REFITTED if won else Finding.UNCLEAR, len(examples), len(examples) - cut, gain
    ), challenger if won else None
