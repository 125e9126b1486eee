"""Follow running turns without an exporter: no spans, no learning from history, no rebuilds."""

import time

from cvp_exporter.live.health import Health
from cvp_exporter.live.watch import Watch
from cvp_exporter.sources.followers import CONFIRM_MS
from cvp_exporter.views.sessions import Snapshot


class Glance:
    def __init__(self, watch: Watch, health: Health) -> None:
        self.board = watch.board
        self._watch, self._health = watch, health
        watch.follow_latest()

    def step(self) -> Snapshot:
        """Look at the logs now."""
        self._look()
        if self._watch.followers.doubting:
            time.sleep(CONFIRM_MS / 1000)
            self._look()
        self._health.show_learning()
        return self.board.snapshot()

    def _look(self) -> None:
        watch = self._watch
        watch.poll_at_ms = 0
        while not watch.look()[1] and watch.poll_at_ms == 0:
            pass
        while watch.followers.unread:
            watch.look()
