"""Feed ended turns to the learner, once each and in order: history first, then live turns."""

import logging
from collections import deque
from collections.abc import Iterator

from cvp_exporter.events import SessionInfo
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Track
from cvp_exporter.learning.learner import Learner
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.schedule import FIRST_START_TURNS
from cvp_exporter.live.board import Board
from cvp_exporter.live.warm_up import WarmUp
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.problems import Report
from cvp_exporter.store.state import State, digest, read_examples
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics
from cvp_exporter.views.sessions import TurnRecord, turn_record

SLACK_MS = 600_000  # rows reach the disk, and a dormant log is noticed, well within this

log = logging.getLogger(__name__)


class Tutor:
    def __init__(self, learner: Learner, base: Model, state: State, metrics: Metrics, board: Board) -> None:
        self.learner = learner
        self.warming_up = True
        self.changed = True  # the learner has not been saved since it changed
        self._base_id = base.id
        self._state, self._metrics, self._board = state, metrics, board
        self._queue: deque[Outcome] = deque()
        self._warmed_roots: list[str] = []
        if state.learner is not None:
            learner.restore(state.learner, state.history, read_examples(state.db, base.id))
        for record in state.recent_turns:
            board.finish(record.view())

    def learned_turn(self, session_key: str) -> int:
        return self._state.learned_turn(session_key)

    def take(self, session: SessionInfo, record: TurnRecord, outcome: Outcome | None) -> None:
        self._state.add_turn(session, record)
        if outcome is not None:
            self._queue.append(outcome)
            self._catch_up()

    def _catch_up(self) -> None:
        while self._queue and not self.warming_up:
            self._learn(self._queue.popleft(), live=True)

    def warm_up(self, catalog: Catalog, report: Report) -> Iterator[bool]:
        """Learn from the turns that ended before this start. It yields often, for the live turns' sake."""
        learner, through = self.learner, self._state.bookmarks.learned_through_ms
        self._warmed_roots = list(catalog.roots.values())
        since = {root: through.get(digest(root), 0) - SLACK_MS for root in self._warmed_roots}
        history = WarmUp(learner.forecaster, self._past_turn, report)
        for _ in history.choose(catalog, since, self._metrics.since_ms, self.learned_turn):
            yield True
        for _ in history.replay():
            yield True
        if history.turns:
            log.info("Learned from %d earlier turns", history.turns)
        if not through:
            # What drift there was is history, and a rebuild from all of it serves better than one from its tail.
            learner.schedule.since = None
            if len(learner.examples) >= FIRST_START_TURNS:
                learner.schedule.want(learner.turns - len(learner.examples))
        self.warming_up, self.changed = False, True
        self._catch_up()

    def _past_turn(self, track: Track, outcome: Outcome) -> None:
        record = turn_record(track.turn, outcome, self.learner.forecaster.time_scale)
        self._state.add_turn(track.turn.session, record)
        self._board.finish(record.view())
        self._learn(outcome, live=False)

    def _learn(self, outcome: Outcome, live: bool) -> None:
        if outcome.turn <= self.learned_turn(outcome.session_key):
            return
        example = outcome.example if self.learner.teaches(outcome) else None
        if self.learner.learn(outcome) and live:
            self._metrics.add(d.DRIFT_DETECTIONS)
            log.info("The model's errors have shifted: drift")
        now_ms = self._board.clock()
        self._state.add_lesson(outcome.session_key, outcome.turn, outcome.summary, example, self._base_id, now_ms)
        self.changed = True

    def mark_up_to_date(self, now_ms: int) -> None:
        """The next start then looks only at logs that changed later, and at homes that appeared after this one."""
        if through := {digest(root): now_ms for root in self._warmed_roots}:
            self._state.set_bookmarks(learned_through_ms=self._state.bookmarks.learned_through_ms | through)
