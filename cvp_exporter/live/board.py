"""Where the working thread leaves views for others. Views are immutable and swapped whole, so nothing is locked."""

import time
from collections.abc import Callable

from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.sessions import LiveView, SessionView, Snapshot, Status
from cvp_exporter.views.transitions import Feed

MAX_DONE = 50  # sessions, and as many subagents again


class Board:
    """A change is on the board before its transition is in the feed."""

    def __init__(self, clock: Callable[[], int], feed: Feed, steady: Callable[[], int] | None = None) -> None:
        self.clock, self.feed = clock, feed
        self._steady = steady or clock  # by which live views age
        self.live: dict[str, LiveView] = {}  # by session key
        self.ready = False  # until then, running turns may be missing
        self.beat_s = time.monotonic()
        self.status = Status()
        self.logs: dict[str, LogFile] = {}  # all that are known, by place
        self.find_log: Callable[[str, str], LogFile | None] = lambda agent, session_id: None
        self._done: tuple[dict[str, SessionView], ...] = {}, {}  # by id: sessions, and subagents

    def finish(self, view: SessionView) -> None:
        done = self._done[view.parent_id is not None]
        if (known := done.get(view.id)) is None or known.updated_ms <= view.updated_ms or known.turn < view.turn:
            done[view.id] = view
            if len(done) > MAX_DONE:
                del done[min(done.values(), key=lambda each: each.updated_ms).id]

    def live_turns(self) -> list[SessionView]:
        """Those that have gauges."""
        now_ms = self._steady()
        return [live.at(now_ms) for live in list(self.live.values()) if live.view.phase is not Phase.LOST]

    def snapshot(self) -> Snapshot:
        last_id = self.feed.last_id
        return Snapshot(self.sessions(), self.status, self.clock(), str(last_id))

    def sessions(self) -> list[SessionView]:
        """Those that wait for a person, those that run, those that are lost, then the latest that are done."""
        now_ms = self._steady()
        running = [live.at(now_ms) for live in list(self.live.values())]
        running.sort(key=lambda view: (view.phase is not Phase.WAITING, view.phase is Phase.LOST, view.started_ms))
        ids = {view.id for view in running}
        done = [view for each in self._done for view in list(each.values()) if view.id not in ids]
        return running + sorted(done, key=lambda view: -view.updated_ms)
