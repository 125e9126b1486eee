"""Take down what running turns finish: in the metrics, the history and the learner."""

from cvp_exporter.learning.outcome import Outcome, Unscored
from cvp_exporter.live.counts import Counts
from cvp_exporter.live.lessons import Lessons, record_of
from cvp_exporter.live.newness import Newness
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.store.history import History
from cvp_exporter.telemetry.metrics import Metrics
from cvp_exporter.turns.state import LooseCall, Step, Turn
from cvp_exporter.views.sessions import TurnRecord


class Recorder:
    """What is not new is left to catching up, which finds the logs that hold it in `behind`."""

    def __init__(self, metrics: Metrics, newness: Newness, history: History, lessons: Lessons) -> None:
        self.counts = Counts(metrics, newness)
        self.behind: set[str] = set()  # places
        self._metrics, self._history, self._lessons = metrics, history, lessons

    def expect(self, turn: Turn) -> None:
        self._metrics.expect(turn)

    def finished(self, what: Step | LooseCall, log: LogFile, present: bool, store: bool) -> None:
        if isinstance(what, Step):
            self.counts.step(what, present)
        else:
            self.counts.loose_call(what, present)
        if present or store:
            self._history.add(what, log)
        else:
            self.behind.add(log.place)

    def ended(
        self, turn: Turn, outcome: Outcome | None, log: LogFile, *, new: bool, whole: bool, closed: bool
    ) -> TurnRecord:
        """`whole` says that it was forecast from its start, and `closed` that it was we who ended it."""
        record = record_of(turn, outcome if whole else None)
        if new or closed:
            self._history.add_turn(turn, record, log)
        if new:
            self._metrics.turn(turn)
        if new and outcome is not None and (whole or outcome.unscored is not Unscored.TOO_SHORT):
            self._metrics.scored(outcome)
        if new and whole and outcome is not None:
            self._lessons.take(outcome)
        elif not closed:
            self.behind.add(log.place)
        return record
