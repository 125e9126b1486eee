"""The part of the loop that serves running turns. The exporter runs it, and so do commands that find no exporter."""

import heapq
import time
from collections.abc import Iterable

from cvp_exporter.clock import Clock
from cvp_exporter.live.board import Board
from cvp_exporter.live.intake import Intake
from cvp_exporter.live.newness import Newness
from cvp_exporter.live.presenter import Presenter
from cvp_exporter.live.recorder import Recorder
from cvp_exporter.live.tracker import Tracker
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.endings import Endings
from cvp_exporter.sources.followers import CONFIRM_MS

POLL_MS = 1000
SETTLE_MS = 300  # agents hold rows back for up to about this long, and a tick should see them
READ_S = 0.04  # of catching up with long logs, in one round
LATEST_SESSIONS = 10


class Watch:
    def __init__(
        self,
        *,
        catalog: Catalog,
        endings: Endings,
        newness: Newness,
        intake: Intake,
        tracker: Tracker,
        recorder: Recorder,
        presenter: Presenter,
        board: Board,
        clock: Clock,
    ) -> None:
        self.catalog, self.followers, self.board = catalog, intake.followers, board
        self._intake, self._tracker, self._recorder = intake, tracker, recorder
        self._endings, self._newness, self._presenter, self._clock = endings, newness, presenter, clock
        self._polled_ms = self.poll_at_ms = clock.steady_ms()
        intake.notice(catalog.logs)

    def follow_latest(self) -> None:
        """Also read the sessions that changed last, to show how they ended."""
        logs = self.catalog.logs
        self.followers.notice(heapq.nlargest(LATEST_SESSIONS, logs, key=lambda place: logs[place].mtime_ns))

    def look(self, touched: Iterable[str] = (), watched: bool = False) -> tuple[set[str], bool]:
        """One round, given the paths of file events, and whether every change raises one.

        Returns the places that changed, and whether it polled.
        """
        self._newness.read_clock()
        self.board.beat_s = time.monotonic()
        now_ms, tracker = self._clock.steady_ms(), self._tracker
        changed = self.catalog.touch(touched)
        if polling := now_ms >= self.poll_at_ms and self.board.ready:
            self._polled_ms, self.poll_at_ms = now_ms, now_ms + POLL_MS
            self._endings.look_again()
            changed |= self.catalog.poll(tracker.live_places(), watched=watched)
        self._recorder.behind.update(self._intake.notice(changed))
        self._intake.read(time.monotonic() + READ_S)
        if polling:
            tracker.review()
        if self.followers.doubting or self._presenter.announcer.awaits_wake:
            self.poll_soon()
        self._presenter.publish(self._polled_ms - SETTLE_MS)
        if not self.board.ready and not self._newness.starting:
            self.board.ready = True
        return changed, polling

    def poll_soon(self) -> None:
        self.poll_at_ms = min(self.poll_at_ms, self._polled_ms + CONFIRM_MS + 10)
