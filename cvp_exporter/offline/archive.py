"""Bring stored history up to date with the logs, reading only what is new."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from msgspec import DecodeError, Struct, msgpack

from cvp_exporter.clock import wall_clock
from cvp_exporter.events import Detail
from cvp_exporter.sources.endings import Endings
from cvp_exporter.sources.faults import fault
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.reader import Bookmark
from cvp_exporter.store.digests import row_id
from cvp_exporter.store.history import History
from cvp_exporter.store.history_rows import Statement, Statements
from cvp_exporter.turns.fold import Context
from cvp_exporter.usage.prices import ListPrices


class Unread(Struct, frozen=True):
    log: LogFile
    bookmark: Bookmark | None

    @property
    def size(self) -> int:
        return max(self.log.size - (self.bookmark.offset if self.bookmark else 0), 0)


class HistoryReader(Struct, frozen=True):
    context: Context
    endings: Endings
    list_prices: ListPrices
    report: Report
    now_ms: Callable[[], int] = wall_clock

    def read(self, unread: Unread) -> Iterator[list[Statement]]:
        """A log's history, block by block. The last statement notes how far it has been read."""
        log, statements = unread.log, Statements(unread.log, self.list_prices)
        try:
            folded = FoldedLog(log, self.report, Detail.FACTS, self.context, unread.bookmark)
            while (records := folded.read()) is not None:
                yield list(statements.of(records))
            settled = not folded.reader.failed and not folded.reader.rewritten
            if (turn := folded.open_turn) is not None:
                # The step under way counts as far as it has come. A later reading replaces it.
                records = folded.closing()
                if not folded.judge(self.endings, self.now_ms())[0].is_over:
                    settled, records[-1] = False, turn
                yield list(statements.of(records))
            bookmark = folded.reader.bookmark
            yield list(statements.of_log(settled, None if bookmark is None else msgpack.encode(bookmark)))
        except Exception as error:
            self.report(fault(log.path, error))


class Archive:
    """For the exporter, which reads history between its other work."""

    def __init__(
        self,
        history: History,
        context: Context,
        report: Report,
        endings: Endings | None = None,
        now_ms: Callable[[], int] = wall_clock,
    ) -> None:
        self._history = history
        self._reader = HistoryReader(context, endings or Endings("ignore"), history.prices.listed, report, now_ms)

    def sync(self, logs: Iterable[LogFile]) -> Iterator[None]:
        """Yields every few milliseconds. The caller commits."""
        yield from self._history.reprice()
        for each in unread(self._history, logs):
            for statements in self._reader.read(each):
                self._history.put(statements)
                yield None
                if self._history.writes.failing:  # rows may have been dropped, so the log must not pass as read
                    break


def unread(history: History, logs: Iterable[LogFile]) -> list[Unread]:
    known = {log: rest for log, *rest in history.writes.read("SELECT id, size, mtime_ns, bookmark FROM history_logs")}
    found = []
    for log in logs:
        size, mtime_ns, bookmark = known.get(row_id(log.path), (None, None, None))
        if (size, mtime_ns) != (log.size, log.mtime_ns):
            found.append(Unread(log, _decode(bookmark)))
    return found


def _decode(bookmark: bytes | None) -> Bookmark | None:
    """One of another release's shape costs only a reading from the top."""
    with suppress(DecodeError):
        return None if bookmark is None else msgpack.decode(bookmark, type=Bookmark)
    return None
