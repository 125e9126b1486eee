"""Notice when the uncalibrated model's errors shift, and say which inputs moved."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from math import acos, log, log1p, sqrt
from statistics import fmean, pvariance
from typing import Any

import numpy as np

from cvp_exporter.forecast.history import Summary
from cvp_exporter.forecast.ticks import Array, bands_of, tick_weights
from cvp_exporter.forecast.track import Tick
from cvp_exporter.learning.outcome import Outcome

Signals = tuple[float, float]

TESTS = (0.6, 14.0), (0.4, 5.0)  # for each signal: the shift that is ignored, and the excess that is drift
MIN_TURNS = 20
REQUEST_TOKENS = 200  # a request takes about as long to begin as this many tokens take to write
KEPT_SIGNALS = 400
ONSET_SEARCH_TURNS = 60
RECENT_TURNS = 30
INPUTS = ("step_length", "steps_per_turn", "tool_mix", "model_mix")


def _new_detectors() -> list[Any]:
    from river.drift import PageHinkley  # here, because it loads scipy.stats, which start-up can do without

    return [PageHinkley(min_instances=MIN_TURNS, delta=delta, threshold=threshold) for delta, threshold in TESTS]


def signals_of(outcome: Outcome, summary: Summary, carried: Array) -> Signals:
    """A turn's mean log residual, plain and steadied. With what is `carried` over, they run on across rebuilds.

    Most of a residual is luck in how much work the task turned out to be. Step length and the time for each token do
    not share that luck but move with any change of speed, so mixing them in finds a slowdown within ten turns. The
    time for each token holds steady even where steps vary widely. The plain residual still catches changes in the
    amount of work.
    """
    elapsed = outcome.ticks[:, Tick.ELAPSED]
    median = outcome.ticks[:, Tick.MODEL + 1] + carried[bands_of(elapsed), 1]
    residual = float(np.average(np.log1p(outcome.left_s) - median, weights=tick_weights(elapsed)))
    per_step = (log(0.1 + summary.seconds / summary.steps) + log(0.1 + summary.think_seconds / summary.steps)) / 2
    per_token = log((0.1 + summary.think_seconds) / (summary.output_tokens + REQUEST_TOKENS * summary.steps))
    return residual, (residual + per_step) / 4 + per_token / 2


class DriftMonitor:
    """Two Page-Hinkley tests. Its state is the signals since the last detection, so nothing needs pickling."""

    def __init__(self, signals: Iterable[Signals] = ()) -> None:
        self.signals = deque(signals, maxlen=KEPT_SIGNALS)
        self._detectors: list[Any] = []

    def update(self, signals: Signals) -> int | None:
        """On a detection, how many of the latest turns came after the change."""
        self.signals.append(signals)
        if len(self.signals) < MIN_TURNS:
            return None
        unseen = [signals] if self._detectors else self.signals
        self._detectors = self._detectors or _new_detectors()
        for which, detector in enumerate(self._detectors):
            for each in unseen:
                detector.update(each[which])
            if detector.drift_detected:
                since = _turns_since_change(np.array(self.signals)[:, which])
                self.signals.clear()
                self._detectors = []
                return since
        return None


def _turns_since_change(values: Array) -> int:
    """The split with the largest standardised difference of means."""
    after = np.arange(1, min(len(values), ONSET_SEARCH_TURNS + 1))
    excess = np.cumsum((values - values.mean())[::-1])[: len(after)]
    return int(after[np.argmax(abs(excess) / np.sqrt(after * (len(values) - after)))])


def input_shifts(turns: Sequence[Summary]) -> dict[str, float]:
    """The latest turns against those before: Cohen's d on a log scale for sizes, and Cohen's h for mixes.

    By the usual reading, 0.2 is small, 0.5 medium and 0.8 large. Empty while there are too few turns to tell.
    """
    before, recent = turns[:-RECENT_TURNS], turns[-RECENT_TURNS:]
    if len(before) < RECENT_TURNS:
        return {}
    groups = before, recent
    tools = [Counter[str](), Counter[str]()]
    for counts, group in zip(tools, groups, strict=True):
        for turn in group:
            counts.update(turn.tool_mix)
    shifts = (
        _cohens_d(*([log1p(turn.seconds / turn.steps) for turn in group] for group in groups)),
        _cohens_d(*([log1p(turn.steps) for turn in group] for group in groups)),
        _cohens_h(*tools),
        _cohens_h(*(Counter(turn.model for turn in group) for group in groups)),
    )
    return dict(zip(INPUTS, shifts, strict=True))


def _cohens_d(before: list[float], after: list[float]) -> float:
    spread = sqrt((pvariance(before) + pvariance(after)) / 2)
    return (fmean(after) - fmean(before)) / max(spread, 0.01)


def _cohens_h(before: Counter[str], after: Counter[str]) -> float:
    """Twice the angle between the square roots of two distributions, which for two classes is Cohen's h."""
    if not (before.total() and after.total()):
        return 0.0
    overlap = sum(sqrt(count * after[key]) for key, count in before.items()) / sqrt(before.total() * after.total())
    return 2 * acos(min(overlap, 1))
