import doctest
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvp_exporter.forecast import calibration
from cvp_exporter.forecast.calibration import AdaptiveConformal
from cvp_exporter.forecast.chances import chance_within
from cvp_exporter.forecast.forecast import Confidence, Forecast

RAW = (3.0, 4.0, 5.0)
LEVELS = [0.1, 0.5, 0.9]


def calibrated(calibrator, elapsed, group="person", raw=RAW):
    return calibrator.predict_one({"elapsed": elapsed, "quantiles": raw, "groups": (group,)})


def teach(calibrator, elapsed, left, group="person"):
    stood = np.array([calibrated(calibrator, at, group) for at in elapsed])
    turn = {"elapsed": np.array(elapsed), "quantiles": stood, "groups": {group: np.ones(len(left), dtype=bool)}}
    calibrator.learn_one(turn, np.array(left))
    return np.log1p(left)[:, None] <= stood


def test_each_bound_finds_its_level_in_each_band():
    random, calibrator = np.random.default_rng(0), AdaptiveConformal()
    early, late = np.arange(5, 30, 5), np.arange(125, 300, 5)
    below = []
    for _ in range(1500):
        left = [np.expm1(abs(random.normal(3, 0.4)))] * len(early) + [np.expm1(random.normal(5.5, 1.2))] * len(late)
        below.append(teach(calibrator, [*early, *late], left)[[0, -1]])
    assert np.mean(below[500:], axis=0) == pytest.approx(np.array([LEVELS] * 2), abs=0.02)


def test_each_bound_finds_its_level_in_each_group():
    random, calibrator = np.random.default_rng(0), AdaptiveConformal()
    below = {"person": [], "subagent": []}
    for _ in range(1500):
        for group, spread in ("person", 1.3), ("subagent", 0.4):
            below[group].append(teach(calibrator, [5.0], [np.expm1(abs(random.normal(4, spread)))], group)[0])
    for hits in below.values():
        assert np.mean(hits[500:], axis=0) == pytest.approx(LEVELS, abs=0.02)


def test_a_new_group_starts_from_what_the_whole_has_learned():
    calibrator = AdaptiveConformal()
    for _ in range(60):
        teach(calibrator, np.arange(5, 30, 5), [1000] * 5)
    learned, new = (calibrated(calibrator, 5, group)[2] - RAW[2] for group in ("person", "subagent"))
    assert new > 0.8 * learned > 1


def test_no_single_turn_can_wreck_it():
    teach(calibrator := AdaptiveConformal(), np.arange(5, 7200, 5), np.full(1439, 1e9))
    assert np.abs(np.subtract(calibrated(calibrator, 60), RAW)).max() < 1


@given(st.lists(st.sampled_from([0, 1e9]), max_size=20), st.tuples(*[st.floats(-50, 50)] * 3), st.floats(0, 10))
def test_bounds_are_never_infinite_or_empty(truths, raw, later_s):
    calibrator = AdaptiveConformal(rate=50)
    for truth in truths:
        teach(calibrator, [5.0], [truth])
    quantiles = calibrated(calibrator, 5, raw=raw)
    lower, median, upper = map(math.expm1, quantiles)
    soon, later = (chance_within(math.log1p(seconds), quantiles) for seconds in (60, 300))
    shown = Forecast(median, lower, upper, Confidence.LOW, soon, later).after(later_s)
    assert 0 <= shown.lower_s < shown.remaining_s < shown.upper_s < math.inf
    assert 0 < shown.done_1m <= shown.done_5m < 1


def test_chances_agree_with_the_interval():
    assert [chance_within(bound, (2.0, 4.0, 4.5)) for bound in (2.0, 4.0, 4.5)] == pytest.approx(LEVELS)


def test_the_example_in_the_docstring_runs():
    results = doctest.testmod(calibration)
    assert (results.failed, results.attempted > 0) == (0, True)
