"""Fold a turn's log when its timeline is asked for. Nothing is stored for it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from msgspec import structs

from cvp_exporter.events import Detail, Event, Waited
from cvp_exporter.live.board import Board
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.turns.fold import PLAIN, Context
from cvp_exporter.turns.state import Finished, Phase, Step, Turn, Wait
from cvp_exporter.views.sessions import SessionView
from cvp_exporter.web.answers import RefusedError
from cvp_exporter.web.finder import Finder
from cvp_exporter.web.timeline import Entry, Lane, Tally, Timeline

READ_S = 1.0  # for one request. The next goes on from there, so a log of any size can be read
KEPT_READINGS = 8


class _Reading:
    """A log, read as far as one turn's end."""

    def __init__(self, log: LogFile, context: Context, view: SessionView) -> None:
        # The working loop reports what is wrong with a log.
        self._folded = FoldedLog(log, lambda problem: None, Detail.FACTS, context)
        self._number, self._start_ms = view.turn, view.started_ms
        self._tally = Tally()
        self._waits: list[Waited] = []
        self._ended: Turn | None = None

    @property
    def outdated(self) -> bool:
        return self._folded.reader.rewritten

    def read(self, deadline_s: float) -> bool:
        """False if there is more to read."""
        while self._ended is None and (records := self._folded.read(self._note_waits)) is not None:
            self._ended = self._count(records, self._tally, goes_on=False)
            if self._ended is None and time.monotonic() > deadline_s:
                return False
        return True

    def timeline(self, view: SessionView, now_ms: int) -> Timeline | None:
        """None if the log does not hold the turn."""
        tally, turn, fold = self._tally.copy(), self._ended, self._folded.fold
        if turn is None and fold is not None:
            runs = view.outcome is None and view.phase is not Phase.LOST
            records = fold.as_if_abandoned(now_ms) if runs else self._folded.closing()
            turn = self._count(records, tally, goes_on=view.outcome is None)
        if turn is None:
            return None
        for wait in self._waits:
            if wait.time_ms <= turn.last_ms:
                tally.add(Entry(Lane.WAITING, Wait.APPROVAL, wait.since_ms, wait.time_ms))
        if self._ended is None and view.phase is Phase.THINKING:
            tally.add_thinking(turn)
        return tally.timeline(turn, view)

    def _note_waits(self, events: list[Event]) -> None:
        """These leave no trace in a step."""
        self._waits += [each for each in events if isinstance(each, Waited) and each.since_ms >= self._start_ms]

    def _count(self, records: list[Finished], tally: Tally, goes_on: bool) -> Turn | None:
        """Gives the turn, if it is among them."""
        for record in records:
            turn = record if isinstance(record, Turn) else record.turn
            if turn is None or (turn.number, turn.start_ms) != (self._number, self._start_ms):
                continue
            if isinstance(record, Turn):
                return record
            if isinstance(record, Step):
                tally.add_step(record, goes_on)
            else:
                tally.add_loose(record.call)
        return None


class Timelines:
    """One thread reads, so that any number of requests take no more than that from the working loop."""

    def __init__(self, board: Board, context: Context) -> None:
        self._board, self._finder = board, Finder(board)
        self._context = structs.replace(context, is_first=PLAIN.is_first)  # asking would leave a mark in the state
        self._readings: dict[tuple[str, int, int], _Reading] = {}  # the latest last
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="timelines")

    async def of(self, view: SessionView) -> Timeline:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._timeline, view, self._board.clock())

    async def close(self, _: web.Application) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _timeline(self, view: SessionView, now_ms: int) -> Timeline:
        deadline_s = time.monotonic() + READ_S
        log = self._finder.find(view.agent, view.id, deadline_s)
        key = log.path, view.turn, view.started_ms
        reading = self._readings.pop(key, None) or _Reading(log, self._context, view)
        done = reading.read(deadline_s)
        timeline = reading.timeline(view, now_ms) if done and not reading.outdated else None
        if timeline is not None or not done:
            self._readings[key] = reading
            if len(self._readings) > KEPT_READINGS:
                del self._readings[next(iter(self._readings))]
        if not done or reading.outdated:
            raise RefusedError(503, "the log is still being read")
        if timeline is None:
            raise RefusedError(410, "the session's log no longer holds this turn")
        return timeline
