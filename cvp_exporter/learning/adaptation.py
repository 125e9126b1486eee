"""How a forecaster's personal correction and calibration follow ended turns and new models."""

from collections.abc import Iterable

import numpy as np

from cvp_exporter.forecast.forecast import BAND_NAMES
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.ticks import bands_of
from cvp_exporter.forecast.track import Forecaster, Tick
from cvp_exporter.learning.outcome import Example, Outcome, Rows
from cvp_exporter.learning.scoring import Stage, quantiles_of

CARRY_OVER_TURNS = 50


def adapt(forecaster: Forecaster, outcome: Outcome) -> None:
    """Learn from a scored turn's errors. Any turn with a summary also belongs in `forecaster.history`."""
    if outcome.example is None:
        return
    forecaster.flush()
    stood = {"elapsed": outcome.ticks[:, Tick.ELAPSED], "quantiles": quantiles_of(outcome, Stage.CALIBRATED)}
    forecaster.calibrator.learn_one(stood, outcome.left_s)
    if outcome.example.samples:
        rows = Rows.of([outcome.example])
        forecaster.personal.learn_many(rows.features, outcome.phrases, rows.target[:, None] - outcome.aims, rows.weight)


def carry_over(forecaster: Forecaster, model: Model, examples: Iterable[Example]) -> None:
    """Change models without moving the published forecasts' level, which is what keeps their coverage."""
    forecaster.flush()
    if recent := [example for example in examples if example.samples][-CARRY_OVER_TURNS:]:
        rows = Rows.of(recent)
        moved = model.predict(rows.features) - forecaster.model.predict(rows.features)
        overall, bands = np.average(moved, axis=0, weights=rows.weight), bands_of(rows.elapsed)
        by_band = [
            np.average(moved[mask], axis=0, weights=rows.weight[mask]) - overall if mask.any() else np.zeros(3)
            for mask in (bands == band for band in range(len(BAND_NAMES)))
        ]
        forecaster.calibrator.set_shifts(forecaster.calibrator.shifts - np.array([overall, *by_band]))
    forecaster.model = model
