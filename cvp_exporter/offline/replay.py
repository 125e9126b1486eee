"""The whole loop in event time, from empty state: what `replay` and `evaluate` run."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Forecaster, Reading, Track
from cvp_exporter.learning.learner import Learner
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.rebuild import challenge
from cvp_exporter.learning.schedule import COOL_DOWN_S
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.offline.play import play
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.stored import distinct_sessions, stored_logs

MAX_UNREAD = 2048

Probe = tuple[Track, int, Reading | None]


class Replay(Observer):
    """`happenings` lists when drift was detected and challengers were promoted or rejected. Rebuilds take no time."""

    def __init__(
        self,
        model: Model,
        every_s: float,
        on_probes: Callable[[list[Probe]], None],
        on_outcome: Callable[[Track, Outcome], None] = lambda track, outcome: None,
        rebuild: bool = True,
    ) -> None:
        self.happenings: list[tuple[int, str]] = []
        self._base = model
        self._rebuild = rebuild
        self._on_probes, self._on_outcome = on_probes, on_outcome
        self.learner = Learner(model, Forecaster(model))
        self._timeline = Timeline(self.learner.forecaster, self, every_s * 1000)
        self._probes: list[Probe] = []

    def run(self, homes: Sequence[Path], report: Report) -> Iterator[float]:
        """Yields the share that is done."""
        sessions = distinct_sessions(stored_logs(homes, report), report)
        for done in play(self._timeline, sessions, report):
            yield done / len(sessions)
        self._hand_over()

    def probed(self, track: Track, time_ms: int, reading: Reading | None) -> None:
        self._probes.append((track, time_ms, reading))
        if len(self._probes) >= MAX_UNREAD:
            self._hand_over()

    def _hand_over(self) -> None:
        self.learner.forecaster.flush()
        probes, self._probes = self._probes, []
        self._on_probes(probes)

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        self._hand_over()
        if outcome is None:
            return
        self._on_outcome(track, outcome)
        learner, now_ms = self.learner, outcome.end_ms
        if learner.learn(outcome):
            self.happenings.append((now_ms, "drift"))
        if self._rebuild and (turns := learner.schedule.due(learner.turns, now_ms, COOL_DOWN_S * 1000)):
            learner.schedule.attempted(learner.turns, now_ms)
            if trial := challenge(self._base, learner.model, list(learner.examples)[-turns:]):
                self.happenings.append((now_ms, "promoted" if trial.won else "rejected"))
                if trial.won:
                    learner.adopt(trial.challenger)
