"""Catch up with turns that we did not see run: learn from the newest, and add all to the history."""

import heapq
import logging
import time
from collections.abc import Iterable, Iterator

from cvp_exporter.clock import Clock
from cvp_exporter.events import Detail, SessionInfo
from cvp_exporter.forecast.call_lengths import CallLengths
from cvp_exporter.forecast.track import Track
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.live.board import Board
from cvp_exporter.live.lessons import Lessons, record_of
from cvp_exporter.live.newness import Newness
from cvp_exporter.offline.archive import Archive
from cvp_exporter.offline.play import play
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.faults import fault, tail_of
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.store.history import History
from cvp_exporter.store.learned import Learned
from cvp_exporter.turns.fold import Context
from cvp_exporter.turns.state import Turn

WARM_UP_TURNS = 500
QUIET_MS = 2000  # history that is being copied in is learned from in one pass, and so in order

log = logging.getLogger(__name__)


class CatchUp(Observer):
    """The work is done by generators that yield every few milliseconds, so that running turns come first."""

    def __init__(
        self,
        *,
        catalog: Catalog,
        context: Context,
        lessons: Lessons,
        lengths: CallLengths,
        learned: Learned,
        newness: Newness,
        history: History,
        archive: Archive,
        board: Board,
        clock: Clock,
        report: Report,
    ) -> None:
        self._catalog, self._context, self._lessons, self._lengths = catalog, context, lessons, lengths
        self._learned, self._history, self._archive = learned, history, archive
        self._board, self._clock, self._report = board, clock, report
        self._newness = newness
        self._places: set[str] = set()
        self._noticed_ms = 0
        self._sessions: dict[str, tuple[int, SessionInfo, LogFile]] = {}  # of each, the copy with the latest ending
        self._learning: Iterator[object] | None = self._learn(list(catalog.logs.values()))
        self._archiving: list[Iterator[object]] = [archive.sync(list(catalog.logs.values()))]

    def notice(self, places: Iterable[str]) -> None:
        for place in places:
            self._places.add(place)
            self._noticed_ms = self._clock.steady_ms()

    def work(self, deadline_s: float) -> bool:
        """True if there is more to do at once."""
        due = self._learning is None and self._clock.steady_ms() - self._noticed_ms >= QUIET_MS
        if due and (here := {place for place in self._places if place in self._catalog.logs}):
            logs = [self._catalog.logs[place] for place in sorted(here)]
            self._places, self._learning = self._places - here, self._learn(logs)
            self._archiving.append(self._archive.sync(logs))
        while (job := self._learning or next(iter(self._archiving), None)) is not None:
            if time.monotonic() > deadline_s:
                return True
            if next(job, StopIteration) is StopIteration:
                self._learning, self._archiving = None, [each for each in self._archiving if each is not job]
        return False

    def _learn(self, logs: list[LogFile]) -> Iterator[object]:
        lessons, learner = self._lessons, self._lessons.learner
        logs = self._learned.logs.unsettled(logs)
        newest = [(ended_ms, "") for ended_ms in reversed(self._learned.newest(WARM_UP_TURNS, self._clock.wall_ms()))]
        yield from self._choose(logs, newest)
        if wanted := {uid for _, uid in newest if uid}:
            first, lessons.catching_up, lessons.changed = not learner.examples, True, True
            sessions = sorted((each[1:] for each in self._sessions.values()), key=lambda pair: pair[0].created_ms)
            timeline = Timeline(learner.forecaster, self, context=self._context, lengths=self._lengths, served=False)
            yield from play(timeline, sessions, self._report, lambda turn: turn.uid in wanted)
            log.info("Learned from %d earlier turns", len(wanted))
            learner.caught_up(first)
        self._sessions.clear()
        lessons.caught_up()
        lessons.save()
        for each in logs:
            self._learned.logs.add(each)
        lessons.changed = True

    def _choose(self, logs: list[LogFile], newest: list[tuple[int, str]]) -> Iterator[None]:
        """Bring into the heap `newest` the unlearned turns that are among the latest of all, with their uids."""
        tails = []
        for each in logs:
            tails.append((tail_of(each, self._report).last_ms, each))
            yield
        chosen: set[str] = set()
        for last_ms, each in sorted(tails, key=lambda tail: -tail[0]):
            if len(newest) == WARM_UP_TURNS and last_ms < newest[0][0]:
                break
            try:
                folded = FoldedLog(each, self._report, Detail.FACTS, Context(is_first=self._context.is_first))
                while (records := folded.read()) is not None:
                    for turn in (record for record in records if isinstance(record, Turn)):
                        self._consider(turn, each, newest, chosen)
                    yield
            except Exception as error:
                self._report(fault(each.path, error))

    def _consider(self, turn: Turn, found_in: LogFile, newest: list[tuple[int, str]], chosen: set[str]) -> None:
        if (len(newest) == WARM_UP_TURNS and turn.last_ms < newest[0][0]) or turn.uid in chosen:
            return
        if not self._lessons.has(turn.uid):
            chosen.add(turn.uid)
            (heapq.heappush if len(newest) < WARM_UP_TURNS else heapq.heappushpop)(newest, (turn.last_ms, turn.uid))
            if turn.last_ms >= self._sessions.get(turn.session.key, (0,))[0]:
                self._sessions[turn.session.key] = turn.last_ms, turn.session, found_in

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        if outcome is not None:
            turn, record = track.turn, record_of(track.turn, outcome)
            self._history.add_turn(turn, record, self._sessions[turn.session.key][2])
            self._newness.found_in_history(turn)
            self._board.finish(record.view())
            self._lessons.learn(outcome, live=False)
