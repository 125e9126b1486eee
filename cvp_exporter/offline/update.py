"""Bring history up to date for a command that runs once, on all cores if there is much to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec import Struct

from cvp_exporter.clock import wall_clock
from cvp_exporter.errors import UserError
from cvp_exporter.offline.archive import HistoryReader, Unread, unread
from cvp_exporter.sources.endings import Endings, LockMode
from cvp_exporter.sources.problems import Problem, Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import find_logs, stored_logs
from cvp_exporter.store import history_homes
from cvp_exporter.store.history import History
from cvp_exporter.store.history_rows import Statement
from cvp_exporter.turns.fold import PLAIN
from cvp_exporter.usage.prices import ListPrices, Tariffs
from cvp_exporter.workers import in_parcels, spread

PARCEL_BYTES = 8 << 20  # a parcel is one task for a worker, and one transaction
LOG_BYTES = 50_000  # opening a log costs as much as reading this much of one


class _Read(Struct, frozen=True):
    size: int
    statements: list[Statement]
    problems: list[Problem]
    tariffs: Tariffs


class HistoryUpdate:
    def __init__(self, history: History, selection: Selection, locks: LockMode, report: Report) -> None:
        self._history, self._locks, self._report = history, locks, report
        self._homes = {home: self._logs_in(home, selection) for home in selection.homes}
        found = self._homes.values() if self._homes else [find_logs(selection, report)]
        self._unread = unread(history, {log.path: log for logs in found for log in logs}.values())
        self._tariffs = history.tariffs()
        self.size = sum(each.size for each in self._unread)

    @contextmanager
    def started(self) -> Iterator[Iterator[int]]:
        """Gives the bytes of log as they are stored. Workers are forked on entry, so start no thread before."""
        largest_first = sorted(self._unread, key=lambda each: -each.size)
        parcels = in_parcels(largest_first, lambda each: each.size + LOG_BYTES, PARCEL_BYTES)
        with spread(partial(_read, locks=self._locks, tariffs=self._tariffs), parcels) as results:
            yield self._store(results)

    def _logs_in(self, home: Path, selection: Selection) -> list[LogFile]:
        """A home without logs is a typing error, unless it once had some."""
        find = find_logs if self._history.knows(home) else stored_logs
        return find(Selection([home], selection.agents), self._report)

    def _store(self, results: Iterator[_Read]) -> Iterator[int]:
        for _ in self._history.reprice():
            self._commit()
        for read in results:
            for problem in read.problems:
                self._report(problem)
            self._history.put(read.statements)
            if read.tariffs.keys() - self._tariffs.keys():
                self._tariffs = self._tariffs | read.tariffs
                self._history.keep_tariffs(self._tariffs)
            self._commit()
            yield read.size
        for home, logs in self._homes.items():
            self._history.put(history_homes.links(home, logs))
        self._history.end_abandoned(wall_clock())
        self._commit()

    def _commit(self) -> None:
        if not self._history.writes.commit():
            raise UserError("The history cannot be stored. Free some space, or name another --state-dir.")


def _read(parcel: list[Unread], locks: LockMode, tariffs: Tariffs) -> _Read:
    problems: list[Problem] = []
    reader = HistoryReader(PLAIN, Endings(locks), ListPrices(dict(tariffs)), problems.append)
    statements = [statement for each in parcel for block in reader.read(each) for statement in block]
    return _Read(sum(each.size for each in parcel), statements, problems, reader.list_prices.known)
