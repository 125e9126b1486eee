"""The whole loop in event time, from empty state: what `replay` and `evaluate` run."""

from collections.abc import Callable, Iterable, Iterator

from cvp_exporter.events import Event, SessionInfo
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Forecaster, Reading, Track
from cvp_exporter.learning.learner import Learner
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.policy import COOL_DOWN_S, Order
from cvp_exporter.learning.rebuild import challenge
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.learning.trial import Finding
from cvp_exporter.offline.play import play, play_events
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.selection import Selection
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
        self.learner = Learner(model, Forecaster(model))
        self._base = model
        self._rebuild = rebuild
        self._on_probes, self._on_outcome = on_probes, on_outcome
        self._timeline = Timeline(self.learner.forecaster, self, every_s * 1000)
        self._probes: list[Probe] = []
        self._last_end_ms = 0

    @property
    def open_turns(self) -> int:
        return self._timeline.running

    def run(self, selection: Selection, report: Report) -> Iterator[float]:
        """Finds the logs at once. Iterate to replay them: it yields the share that is done."""
        sessions = distinct_sessions(stored_logs(selection, report), report)
        return (done / len(sessions) for done in self._to_the_end(play(self._timeline, sessions, report)))

    def run_events(self, events: Iterable[tuple[SessionInfo, Event | None]]) -> Iterator[int]:
        """Yields the number of sessions that are done."""
        return self._to_the_end(play_events(self._timeline, events))

    def _to_the_end(self, playing: Iterator[int]) -> Iterator[int]:
        yield from playing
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
        if self.learner.learn(outcome):
            self.happenings.append((outcome.end_ms, "drift"))
        self.learner.policy.rest((outcome.end_ms - self._last_end_ms) / 1000)
        self._last_end_ms = outcome.end_ms
        if self._rebuild and (order := self.learner.policy.due(COOL_DOWN_S)):
            self._try(order, outcome.end_ms)

    def _try(self, order: Order, now_ms: int) -> None:
        learner = self.learner
        trial, winner = challenge(self._base, learner.model, list(learner.examples)[-order.turns :])
        learner.policy.tried(order, drift_is_over=trial.finding is Finding.NO_NEED)
        self.happenings.append((now_ms, trial.result))
        if winner is not None:
            learner.adopt(winner)
