"""Show how the exporter itself and its forecasts are doing."""

from collections.abc import Callable

from msgspec import structs

from cvp_exporter.clock import Clock
from cvp_exporter.delivery.dispatch import Dispatch
from cvp_exporter.learning.scoring import Stage, total
from cvp_exporter.live.board import Board
from cvp_exporter.live.lessons import Lessons
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.names import clean
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics


class Health:
    def __init__(
        self,
        *,
        board: Board,
        metrics: Metrics,
        catalog: Catalog,
        lessons: Lessons,
        model_source: Callable[[], str],
        clock: Clock,
    ) -> None:
        self._board, self._metrics, self._catalog, self._lessons = board, metrics, catalog, lessons
        self._model_source, self._clock = model_source, clock

    def show_learning(self) -> None:
        learner = self._lessons.learner
        self._metrics.show(learner)
        self._metrics.set(d.WARMING_UP, value=self._lessons.catching_up)
        window = learner.windows[Stage.CALIBRATED]
        sums = total(judged.score for judged in window)
        self._board.status = structs.replace(
            self._board.status,
            model_id=learner.model.id,
            model_source=self._model_source(),
            coverage=sums.covered / sums.scored if window else None,
            underestimation=sums.underestimated / sums.scored if window else None,
            scored_turns=len(window),
            warming_up=self._lessons.catching_up,
        )
        self.show_homes()

    def show_homes(self) -> None:
        missing = tuple(clean(home.name) for home in self._catalog.missing)
        self._board.status = structs.replace(
            self._board.status, agents=tuple(self._catalog.agents), missing_homes=missing
        )

    def show(self, dispatch: Dispatch, file_events: bool) -> None:
        metrics = self._metrics
        metrics.set(d.HEARTBEAT, value=self._clock.wall_ms() / 1000)
        metrics.set(d.FILE_EVENTS, value=file_events)
        metrics.set(d.BACKLOG_SPANS, value=dispatch.waiting_spans)
        metrics.set(d.BACKLOG_LOGS, value=len(dispatch.followers.unread))
        metrics.set(d.EXPORT_LAG, value=dispatch.lag_s)
        self.show_homes()
