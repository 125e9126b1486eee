"""How a forecaster's personal correction and calibration follow ended turns and new models."""

from collections.abc import Iterable

import numpy as np

from cvp_exporter.forecast.forecast import BAND_NAMES, Confidence
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.ticks import bands_of
from cvp_exporter.forecast.track import Forecaster, Tick
from cvp_exporter.learning.outcome import Example, Outcome, Rows
from cvp_exporter.learning.scoring import Stage, quantiles_of

CARRY_OVER_TURNS = 50


def adapt(forecaster: Forecaster, outcome: Outcome) -> None:
    """Learn from a scored turn's errors. Any turn with a summary also belongs in `forecaster.history`."""
    if outcome.example is None or outcome.summary is None:
        return
    forecaster.flush()
    ticks = outcome.ticks
    groups = {level: ticks[:, Tick.CONFIDENCE] == place for place, level in enumerate(Confidence)}
    stood = {
        "elapsed": ticks[:, Tick.ELAPSED],
        "quantiles": quantiles_of(outcome, Stage.CALIBRATED),
        "groups": dict.fromkeys((outcome.summary.origin, outcome.agent), np.ones(len(ticks), dtype=bool)) | groups,
    }
    forecaster.calibrator.learn_one(stood, outcome.left_s)
    if outcome.example.samples:
        rows = Rows.of([outcome.example])
        misses = rows.target[:, None] - rows.published
        misses[:, 1] = rows.target - outcome.own_medians
        forecaster.personal.learn_many(rows.features, outcome.phrases, misses, rows.weight)


def carry_over(forecaster: Forecaster, model: Model, examples: Iterable[Example]) -> None:
    """Change models without moving the published forecasts' level, which is what keeps their coverage."""
    forecaster.flush()
    if recent := [example for example in examples if example.samples][-CARRY_OVER_TURNS:]:
        rows = Rows.of(recent)
        moved = model.predict(rows.features) - forecaster.model.predict(rows.features)
        bands = bands_of(rows.elapsed)
        for band in range(len(BAND_NAMES)):
            chosen = bands == band if band in bands else bands >= 0
            forecaster.carried[band] -= np.average(moved[chosen], axis=0, weights=rows.weight[chosen])
    forecaster.model = model
