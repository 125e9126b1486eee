"""Choose and replay the newest stored turns that have not been learned from."""

import heapq
import os
from collections.abc import Callable, Iterator, Mapping

from cvp_exporter.events import SessionInfo, TurnEnded
from cvp_exporter.forecast.track import Forecaster, Track
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.offline.play import play
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.dsh.homes import LogFile
from cvp_exporter.sources.dsh.peek import peek
from cvp_exporter.sources.dsh.reader import LogReader
from cvp_exporter.sources.problems import Report

WARM_UP_TURNS = 500


class WarmUp(Observer):
    """Both steps are generators that yield every few milliseconds, so that live turns are served in between."""

    def __init__(self, forecaster: Forecaster, learn: Callable[[Track, Outcome], None], report: Report) -> None:
        self.turns = 0
        self._forecaster, self._learn, self._report = forecaster, learn, report
        self._wanted: set[tuple[str, int]] = set()
        self._sessions: dict[str, tuple[int, SessionInfo, LogFile]] = {}  # the copy with the most turns

    def choose(
        self, catalog: Catalog, since_ms: Mapping[str, int], until_ms: int, learned_turn: Callable[[str], int]
    ) -> Iterator[None]:
        """`since_ms` gives, for each root, the time up to which all has been learned."""
        candidates = []
        for log in list(catalog.logs.values()):
            floor_ms = min((ms for root, ms in since_ms.items() if (log.path + os.sep).startswith(root)), default=0)
            if log.mtime_ns >= floor_ms * 1_000_000:
                candidates.append((peek(log).last_ms, floor_ms, log))
                yield
        newest: list[tuple[int, str, int]] = []
        for last_ms, floor_ms, log in sorted(candidates, key=lambda candidate: -candidate[0]):
            if last_ms < floor_ms or (len(newest) == WARM_UP_TURNS and last_ms < newest[0][0]):
                continue
            reader, endings = LogReader(log.path, self._report), []
            while (events := reader.read()) is not None:
                endings += [event for event in events if type(event) is TurnEnded]
                yield
            if (session := reader.session) is None or not endings:
                continue
            known = self._sessions[session.key][0] if session.key in self._sessions else 0
            if endings[-1].turn > known:
                self._sessions[session.key] = endings[-1].turn, session, log
            known = max(known, learned_turn(session.key))
            for ending in endings:
                if ending.turn > known and floor_ms <= ending.time_ms < until_ms:
                    keep = heapq.heappush if len(newest) < WARM_UP_TURNS else heapq.heappushpop
                    keep(newest, (ending.time_ms, session.key, ending.turn))
        self._wanted = {(key, turn) for _, key, turn in newest}

    def replay(self) -> Iterator[int]:
        chosen = [self._sessions[key][1:] for key in {key for key, _ in self._wanted}]
        chosen.sort(key=lambda pair: (pair[0].created_ms, pair[0].id))
        timeline = Timeline(self._forecaster, self)
        return play(timeline, chosen, self._report, lambda session, turn: (session.key, turn) in self._wanted)

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        if outcome is not None:
            self.turns += 1
            self._learn(track, outcome)
