"""The exporter's loop. One thread does all the work in short slices, and running turns always come first."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from cvp_exporter.clock import Clock
from cvp_exporter.delivery.dispatch import Dispatch
from cvp_exporter.live.catch_up import CatchUp
from cvp_exporter.live.health import Health
from cvp_exporter.live.lessons import Lessons
from cvp_exporter.live.rebuilds import Rebuilds
from cvp_exporter.live.recorder import Recorder
from cvp_exporter.live.watch import POLL_MS, Watch
from cvp_exporter.sources.watcher import Watcher
from cvp_exporter.store.state import State

SLICE_S = 0.02  # of delivering, and of catching up, between two looks at the running turns
FLUSH_S = 3.0  # at shutdown

log = logging.getLogger(__name__)


class Service:
    """Set `wake` to have a round run at once."""

    def __init__(
        self,
        *,
        watch: Watch,
        recorder: Recorder,
        dispatch: Dispatch,
        catch_up: CatchUp,
        lessons: Lessons,
        rebuilds: Rebuilds,
        health: Health,
        state: State,
        clock: Clock,
        wake: threading.Event,
        file_events: bool,
    ) -> None:
        self.watch, self.dispatch = watch, dispatch
        self.on_state_restored: list[Callable[[], None]] = []
        self._recorder, self._catch_up, self._lessons, self._rebuilds = recorder, catch_up, lessons, rebuilds
        self._health, self._state, self._clock, self._wake = health, state, clock, wake
        self._watcher = Watcher(self._on_file_events) if file_events else None
        self._touched: deque[str] = deque()
        self._stopping = False
        health.show_learning()

    def run(self) -> None:
        """Until `stop` is called."""
        try:
            while not self._stopping:
                self._wake.clear()
                if not self.step():
                    self._wake.wait(min(max(self.watch.poll_at_ms - self._clock.steady_ms(), 1), POLL_MS) / 1000)
        finally:
            self.close()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def step(self) -> bool:
        """One round. True if there is more to do at once."""
        watch, dispatch = self.watch, self.dispatch
        touched = [self._touched.popleft() for _ in range(len(self._touched))]
        changed, polled = watch.look(touched, watched=self._watcher is not None and self._watcher.complete)
        dispatch.followers.notice(changed)
        if not watch.board.ready:
            return True
        if polled:
            dispatch.review()
        more = dispatch.work(time.monotonic() + SLICE_S)
        if dispatch.followers.doubting:
            watch.poll_soon()
        self._catch_up.notice(self._recorder.behind)
        self._recorder.behind.clear()
        more |= self._catch_up.work(time.monotonic() + SLICE_S)
        if polled:
            self._keep_house()
        if polled or not (more or self._state.writes.failing):
            self._save()
        return more or bool(watch.followers.unread)

    def close(self) -> None:
        """Send what has been logged by now, if the backend is quick, and save."""
        deadline_s, dispatch = time.monotonic() + FLUSH_S, self.dispatch
        self._rebuilds.stop()
        if self._watcher is not None:
            self._watcher.stop()
        self._restore_state()
        self.watch.poll_at_ms = 0
        dispatch.followers.notice(self.watch.look(self._touched)[0])
        dispatch.finish(deadline_s)
        self._save()
        if dispatch.waiting_spans or dispatch.followers.unread:
            unread = len(dispatch.followers.unread)
            more = f", and more in {unread} log{'s' * (unread > 1)}," if unread else ""
            log.warning("%d spans%s wait to be sent at the next start", dispatch.waiting_spans, more)

    def _on_file_events(self, paths: Iterable[str]) -> None:
        self._touched.extend(paths)
        self._wake.set()

    def _keep_house(self) -> None:
        if self._watcher is not None:
            self._watcher.watch(self.watch.catalog.roots)
        self._restore_state()
        self._save()
        may_start = not (self._lessons.catching_up or self._state.writes.failing)
        self._lessons.changed |= self._rebuilds.check(self._clock.wall_ms(), may_start)
        self._health.show(self.dispatch, file_events=self._watcher is not None and self._watcher.active)

    def _restore_state(self) -> None:
        if self._state.restore_if_deleted():
            for restored in self.on_state_restored:
                restored()

    def _save(self) -> None:
        if self._lessons.changed:
            self._lessons.save()
            self._health.show_learning()
        self._state.writes.commit()
