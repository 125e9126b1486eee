"""What was on disk when an agent was first watched is history, which only `backfill` sends.

A turn that was running then is sent whole.
"""

from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b

from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.frames import ANCHOR_BYTES, bytes_before
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.store.marks import Reach
from cvp_exporter.turns.clock import time_of
from cvp_exporter.turns.state import NEVER, Finished, LooseCall, Step, Turn

AHEAD_MS = 60_000  # a last stamp that is further ahead of our clock came from a wrong one, and rules out nothing


def reach_of(log: LogFile, last_ms: int) -> Reach:
    return Reach(last_ms, log.size, _fingerprint(log.path, log.size))


class HistoryFilter:
    """Reads a log, and holds back the records that are history.

    While the file still holds the bytes that it held then, their order decides, whatever any clock says. Only in a file
    that has been rewritten since do the stamps decide.
    """

    def __init__(
        self, log: FoldedLog, reach: Reach | None, was_seen_alive: Callable[[Turn], bool], now_ms: Callable[[], int]
    ) -> None:
        self._log, self._was_seen_alive = log, was_seen_alive
        self._held: list[Finished] = []  # of a turn that may yet turn out to have been running
        self._is_new: Callable[[Finished], bool] | None = None  # None once all is new
        self._within_history = False
        if reach is None:
            return
        if reach.fingerprint and reach.fingerprint == _fingerprint(log.log.path, reach.size):
            log.stop_at(reach.size)
            self._is_new, self._within_history = lambda record: False, True
        else:
            self._is_new = lambda record: _end_ms(record) > reach.last_ms or reach.last_ms > now_ms() + AHEAD_MS

    def read(self) -> list[Finished] | None:
        """As `FoldedLog.read`."""
        log = self._log
        if (records := log.read()) is not None:
            return self._let_through(records)
        if not self._within_history or log.reader.failed or log.reader.rewritten:
            return None
        self._leave_history()
        return []

    def closing(self) -> list[Finished]:
        return self._let_through(self._log.closing())

    def _leave_history(self) -> None:
        """All that follows is new, but for the mere ending of a turn that had died by then."""
        self._within_history = False
        self._log.stop_at(NEVER)
        if (turn := self._log.open_turn) is None or self._is_new is None:
            self._is_new = None
            return
        uid, shift_ms, reached_ms = turn.uid, turn.shift_ms, time_of(turn, self._log.reader.decoder.last_ms)

        def is_new(record: Finished) -> bool:
            if (its := _turn_of(record)) is None or its.uid != uid or _end_ms(record) > reached_ms:
                return True
            return its.shift_ms != shift_ms  # its clock stood still, because the log's was set back

        self._is_new = is_new

    def _let_through(self, records: list[Finished]) -> list[Finished]:
        if self._is_new is None:
            return records
        for at, record in enumerate(records):
            if self._is_new(record) or ((turn := _turn_of(record)) is not None and self._was_seen_alive(turn)):
                released, self._held, self._is_new = self._held + records[at:], [], None
                return released
            if isinstance(record, Turn):
                self._held.clear()
            elif isinstance(record, Step) or self._held:
                self._held.append(record)
        return []


def _turn_of(record: Finished) -> Turn | None:
    return record if isinstance(record, Turn) else record.turn


def _end_ms(record: Finished) -> int:
    return (record.call if isinstance(record, LooseCall) else record).end_ms or 0


def _fingerprint(path: str, size: int) -> bytes:
    """Of the last bytes before `size`. Empty if they cannot be read."""
    with suppress(OSError):
        return blake2b(bytes_before(path, size, ANCHOR_BYTES), digest_size=8).digest()
    return b""
