"""Collect training examples by replaying a home, so that they hold the very features that are served."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cvp_exporter.forecast.forecast import Confidence
from cvp_exporter.forecast.history import UserHistory
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.forecast.track import Forecaster, Track
from cvp_exporter.learning.lexicon import WordCollector
from cvp_exporter.learning.outcome import Example, Outcome
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.offline.play import play
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.stored import distinct_sessions, stored_logs


class _NoModel:
    """No feature depends on an earlier forecast, so collecting needs none."""

    id = ""

    def __init__(self, lexicon: WordCollector) -> None:
        self.lexicon = lexicon

    def predict(self, rows: NDArray[np.float32]) -> Array:
        return np.zeros((len(rows), 3))

    def confidence(self, log_width: float) -> Confidence:
        return Confidence.LOW


class _Collector(Observer):
    def __init__(self, history: UserHistory) -> None:
        self.history = history
        self.examples: list[Example] = []

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        if outcome is not None and outcome.summary is not None:
            self.history.add(outcome.summary)
        if outcome is not None and outcome.example is not None:
            self.examples.append(outcome.example)


def collect_examples(home: Path, words: WordCollector, report: Report) -> list[Example]:
    forecaster = Forecaster(_NoModel(words))
    timeline = Timeline(forecaster, collector := _Collector(forecaster.history))
    for _ in play(timeline, distinct_sessions(stored_logs([home], report), report), report):
        pass
    return collector.examples
