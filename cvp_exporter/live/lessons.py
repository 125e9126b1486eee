"""Feed ended turns to the learner, once each and in order: history first, then live turns."""

import logging
from collections import deque

from cvp_exporter.forecast.call_lengths import CallLengths
from cvp_exporter.learning.learner import KEPT_EXAMPLES, Learner
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.scoring import verdict_of
from cvp_exporter.store.learned import Learned, Lesson
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics
from cvp_exporter.turns.state import Turn
from cvp_exporter.views.sessions import TurnRecord, Verdict, turn_record

log = logging.getLogger(__name__)


def record_of(turn: Turn, outcome: Outcome | None) -> TurnRecord:
    figures = verdict_of(outcome)
    return turn_record(turn, Verdict(*figures) if figures else None, outcome.unscored if outcome else None)


class Lessons:
    def __init__(self, learner: Learner, lengths: CallLengths, learned: Learned, metrics: Metrics) -> None:
        self.learner = learner
        self.catching_up = True  # live turns wait meanwhile
        self.changed = True  # the learner has not been saved since it changed
        self._lengths, self._learned, self._metrics = lengths, learned, metrics
        self._queue: deque[Outcome] = deque()
        self._unsaved: dict[str, Lesson] = {}

    def has(self, uid: str) -> bool:
        return uid in self._unsaved or self._learned.has(uid)

    def take(self, outcome: Outcome) -> None:
        """A live turn."""
        self._queue.append(outcome)
        while self._queue and not self.catching_up:
            self.learn(self._queue.popleft(), live=True)

    def caught_up(self) -> None:
        self.catching_up, self.changed = False, True
        while self._queue:
            self.learn(self._queue.popleft(), live=True)

    def learn(self, outcome: Outcome, live: bool) -> None:
        if self.has(outcome.uid):
            return
        example = outcome.example if self.learner.teaches(outcome) else None
        if self.learner.learn(outcome) and live:
            self._metrics.add(d.DRIFT_DETECTIONS)
            log.info("The model's errors have shifted: drift")
        self._unsaved[outcome.uid], self.changed = Lesson(outcome.uid, outcome.end_ms, example), True

    def save(self) -> None:
        self._learned.save(self.learner.state(), self._lengths.state(), self._unsaved.values(), KEPT_EXAMPLES)
        self._unsaved, self.changed = {}, False
