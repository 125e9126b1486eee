"""Collect training examples by replaying users' homes, so that they hold the very features that are served."""

import numpy as np
from numpy.typing import NDArray

from cvp_exporter.forecast.forecast import Confidence
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.forecast.track import Forecaster, Track
from cvp_exporter.learning.lexicon import WordCollector
from cvp_exporter.learning.outcome import Example, Outcome
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.offline.play import play
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.selection import Selection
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


class Collector(Observer):
    """Takes one user after another. A turn that several logs hold counts once, for the first user who has it."""

    def __init__(self) -> None:
        self.words = WordCollector()
        self.users: list[list[Example]] = []
        self._forecaster = Forecaster(_NoModel(self.words))
        self.open_turns = 0
        self._seen: set[str] = set()

    def add_user(self, selection: Selection, report: Report) -> None:
        self._forecaster = Forecaster(_NoModel(self.words))
        self.users.append([])
        sessions = distinct_sessions(stored_logs(selection, report), report)
        for _ in play(timeline := Timeline(self._forecaster, self), sessions, report):
            pass
        self.open_turns += timeline.running

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        if outcome is None or outcome.summary is None or outcome.uid in self._seen:
            return
        self._seen.add(outcome.uid)
        self._forecaster.history.add(outcome.summary)
        if outcome.example is not None:
            self.users[-1].append(outcome.example)
