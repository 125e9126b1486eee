"""The exporter's loop. One thread does all the work in short slices, and running turns always come first."""

import heapq
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from opentelemetry.sdk.resources import Resource

from cvp_exporter import __version__
from cvp_exporter.clock import wall_clock
from cvp_exporter.delivery.dispatch import Courier
from cvp_exporter.delivery.outbox import Outbox
from cvp_exporter.errors import UserError
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Forecaster
from cvp_exporter.learning.learner import Learner
from cvp_exporter.learning.scoring import Stage, total
from cvp_exporter.live.board import Board, Snapshot, Status
from cvp_exporter.live.lessons import Tutor
from cvp_exporter.live.rebuilds import Rebuilder
from cvp_exporter.live.tracker import Tracker
from cvp_exporter.settings import Settings
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.dsh.liveness import Liveness
from cvp_exporter.sources.problems import ProblemKind, ProblemLog
from cvp_exporter.sources.watcher import Watcher
from cvp_exporter.store.registry import Registry
from cvp_exporter.store.state import State
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics
from cvp_exporter.telemetry.otlp import Backend
from cvp_exporter.telemetry.spans import SpanBuilder

POLL_MS = 1000
SETTLE_MS = 300  # dsh holds rows back for up to about this long, and a tick should see them
SLICE_S = 0.02  # of catching up, between two looks at the running turns
WATERMARK_POLLS = 60
TRIM_POLLS = 3600
GLANCED_SESSIONS = 10
FLUSH_S = 3.0  # at shutdown


class Service:
    def __init__(
        self,
        settings: Settings,
        state: State,
        backend: Backend | None,
        resource: Resource,
        clock: Callable[[], int] = wall_clock,
        started_ms: int | None = None,
    ) -> None:
        started_ms = started_ms or clock()
        self.board = Board(clock)
        self.metrics = metrics = Metrics(self.board.live_turns, started_ms)
        self._settings, self._state, self._clock = settings, state, clock
        self._wake, self._stopping = threading.Event(), False
        self._touched: deque[str] = deque()
        self._watcher = Watcher(self._on_file_events)
        metrics.start_at_zero(d.LOG_ERRORS, ProblemKind)
        state.on_error = lambda: metrics.add(d.STATE_ERRORS)
        report = ProblemLog(lambda kind: metrics.add(d.LOG_ERRORS, kind))

        registry = Registry(state.db, settings.state_dir or Path(), Model.load(settings.model_dir))
        model = registry.base
        with suppress(UserError):  # the model that the calibration belongs to; the rebuilder goes on from there
            model = registry.load(state.learner.model_id if state.learner else model.id)
        weight = settings.estimate.weight if settings.estimate else 0
        self.learner = Learner(model, Forecaster(model, settings.time_scale, started_ms, weight))
        self._tutor = Tutor(self.learner, registry.base, state, metrics, self.board)
        self._rebuilder = Rebuilder(settings, registry, self._tutor, metrics)

        self._catalog, self._liveness = Catalog(settings.homes, report), Liveness(settings.locks)
        self._catalog.poll()
        self._tracker = Tracker(settings, self._catalog, self._liveness, report, self._tutor, metrics, self.board)
        if settings.estimate is not None:
            from cvp_exporter.live.estimator import Estimator

            self._tracker.on_prompt = Estimator(settings.estimate, metrics).ask
        outbox = None if backend is None else Outbox(backend, settings.capture)
        self.courier = Courier(
            *(self._catalog, self._liveness, report, state, outbox, SpanBuilder(resource, settings.capture)),
            *(self._tracker.served, metrics, clock, self._wake.set),
        )
        self._warm_up: Iterator[bool] = self._tutor.warm_up(self._catalog, report)
        self._polled_ms = started_ms
        self._polls = 0
        self._tracker.find_running(started_ms)
        self._starting = list(self._tracker.followers.unread)
        self._save()

    def run(self) -> None:
        """Until `stop` is called."""
        try:
            while not self._stopping:
                self._wake.clear()
                if not self.step():
                    self._wake.wait(min(POLL_MS, max(self._polled_ms + POLL_MS - self._clock(), 1)) / 1000)
        finally:
            self.close()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def poll_now(self) -> None:
        """Make the next round look at the logs, however recently the last one did."""
        self._polled_ms = 0

    def _on_file_events(self, paths: Iterable[str]) -> None:
        self._touched.extend(paths)
        self._wake.set()

    def step(self) -> bool:
        """One round. True if there is more to do at once."""
        now_ms, tracker = self._clock(), self._tracker
        self.board.beat_s = time.monotonic()
        if now_ms < self.metrics.since_ms:  # the clock has stepped back
            self.metrics.since_ms = self.learner.forecaster.served_from_ms = now_ms
        polling = not 0 <= now_ms - self._polled_ms < POLL_MS
        changed = self._catalog.touch([self._touched.popleft() for _ in range(len(self._touched))])
        if polling:
            self._polled_ms = now_ms
            self._liveness.refresh()
            changed |= self._catalog.poll(tracker.live_places())
        tracker.followers.notice(changed)
        self.courier.followers.notice(changed)

        tracker.read(now_ms, time.monotonic() + 2 * SLICE_S)
        if polling:
            tracker.close_dead(now_ms)
        tracker.publish(self._polled_ms - SETTLE_MS, now_ms)
        if not self.board.ready:
            self._starting = [place for place in self._starting if place in tracker.followers.unread]
            self.board.ready = not self._starting
            if not self.board.ready:
                return True

        more = self.courier.work(time.monotonic() + SLICE_S)
        more |= self._learn(time.monotonic() + SLICE_S)
        if polling or not self._polls:
            self._housekeep(now_ms)
        if polling or not (more or self._state.failing):
            self._save()
        return more or bool(tracker.followers.unread)

    def glance(self) -> Snapshot:
        """Follow only the running turns and the latest sessions: no learning from history, no spans, no rebuilds."""
        now_ms, tracker, logs = self._clock(), self._tracker, self._catalog.logs
        if not self.board.ready:
            tracker.followers.notice(heapq.nlargest(GLANCED_SESSIONS, logs, key=lambda place: logs[place].mtime_ns))
            self._tutor.warming_up, self.board.ready = False, True
        self._liveness.refresh()
        tracker.followers.notice(self._catalog.poll(tracker.live_places()))
        while tracker.followers.unread:
            tracker.read(now_ms, time.monotonic() + 1)
        tracker.close_dead(now_ms)
        tracker.publish(now_ms - SETTLE_MS, now_ms)
        self._tutor.changed = True
        self._save()
        return self.board.snapshot()

    def _learn(self, deadline_s: float) -> bool:
        while (more := next(self._warm_up, False)) and time.monotonic() < deadline_s:
            pass
        return more

    def _housekeep(self, now_ms: int) -> None:
        if self._settings.file_events:
            self._watcher.watch(self._catalog.roots.values())
        self.courier.check_liveness()
        self._rebuilder.check(now_ms, state_is_saved=not (self._tutor.changed or self._state.failing))
        self._polls += 1
        if not (self._polls % WATERMARK_POLLS and self._state.bookmarks.learned_through_ms):
            self._mark_learned(now_ms)
        if self._polls % TRIM_POLLS == WATERMARK_POLLS:
            self._state.trim(self._catalog.logs, now_ms)
        self._show_health(now_ms)

    def _mark_learned(self, now_ms: int) -> None:
        if not (self._tutor.warming_up or self._tracker.followers.unread):
            self._tutor.mark_up_to_date(now_ms)

    def _save(self) -> None:
        tutor, settings = self._tutor, self._settings
        if tutor.changed:
            tutor.changed = False
            self._state.set_learner(self.learner.state())
            self.metrics.show(self.learner)
            self.metrics.set(d.WARMING_UP, value=tutor.warming_up)
            window = self.learner.windows[Stage.CALIBRATED]
            sums = total(judged.score for judged in window)
            self.board.status = Status(
                version=__version__,
                model_id=self.learner.model.id,
                model_source=self._rebuilder.source,
                coverage=sums.covered / sums.scored if window else None,
                underestimation=sums.underestimated / sums.scored if window else None,
                scored_turns=len(window),
                warming_up=tutor.warming_up,
                simulated=settings.simulated,
                time_scale=settings.time_scale,
            )
        self._state.commit()

    def _show_health(self, now_ms: int) -> None:
        metrics, courier = self.metrics, self.courier
        metrics.set(d.HEARTBEAT, value=now_ms / 1000)
        metrics.set(d.FILE_EVENTS, value=self._watcher.active)
        metrics.set(d.BACKLOG_SPANS, value=courier.backlog_spans)
        metrics.set(d.BACKLOG_LOGS, value=len(courier.followers.unread))
        metrics.set(d.EXPORT_LAG, value=courier.lag_s)

    def close(self) -> None:
        """Send what has been logged by now, if the backend is quick, and save."""
        deadline_s = time.monotonic() + FLUSH_S
        self._rebuilder.stop()
        self._watcher.stop()
        self.courier.followers.notice(self._catalog.poll(self._tracker.live_places()))
        self.courier.finish(deadline_s)
        self._mark_learned(self._polled_ms)
        self._save()
