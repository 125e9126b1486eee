"""Bring stored history up to date with the logs, reading only those that have changed."""

from collections.abc import Iterable, Iterator

from cvp_exporter.clock import wall_clock
from cvp_exporter.events import Detail
from cvp_exporter.sources.endings import Endings, Fate
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.store import history_rows as rows
from cvp_exporter.store.history import History
from cvp_exporter.turns.fold import Context
from cvp_exporter.turns.state import Finished, Turn
from cvp_exporter.views.sessions import turn_record

_SETTLE = "REPLACE INTO history_logs VALUES (?, ?, ?, ?, ?)"


class Archive:
    def __init__(self, history: History, context: Context, report: Report, endings: Endings | None = None) -> None:
        self._history, self._context, self._report = history, context, report
        self._endings = endings or Endings("ignore")

    def unread(self, logs: Iterable[LogFile]) -> list[LogFile]:
        settled = set(self._history.writes.read("SELECT id, size, mtime_ns FROM history_logs"))
        return [log for log in logs if (rows.digest(log.path), log.size, _stamp(log)) not in settled]

    def sync(self, logs: Iterable[LogFile]) -> Iterator[None]:
        """Yields every few milliseconds. The caller commits."""
        yield from self._history.reprice()
        for log in self.unread(logs):
            for statements in read_log(log, self._context, self._endings, self._report):
                self._history.put(statements)
                yield None


def read_log(log: LogFile, context: Context, endings: Endings, report: Report) -> Iterator[list[rows.Statement]]:
    """A log's history, block by block. The last statement marks it as read."""
    try:
        folded = FoldedLog(log, report, Detail.FACTS, context)
        while (records := folded.read()) is not None:
            yield _statements(records, log)
        settled = not folded.reader.failed and not folded.reader.rewritten
        if (turn := folded.open_turn) is not None:
            records = folded.closing()
            if folded.judge(endings, wall_clock())[0] not in (Fate.DEAD, Fate.ABANDONED):
                settled, records[-1] = False, turn
            yield _statements(records, log)
    except Exception as error:
        report(Problem(log.path, ProblemKind.INTERNAL, f"its history could not be read ({type(error).__name__})"))
        return
    stat = (log.size, _stamp(log)) if settled else (None, None)
    yield [(_SETTLE, (rows.digest(log.path), rows.within(log.path), *stat, None))]


def _statements(records: list[Finished], log: LogFile) -> list[rows.Statement]:
    statements: list[rows.Statement] = []
    for each in records:
        statements += rows.of_turn(each, turn_record(each), log) if isinstance(each, Turn) else rows.of_call(each, log)
    return statements


def _stamp(log: LogFile) -> int:
    """A file's time can lie beyond SQLite's integers."""
    return log.mtime_ns % (1 << 63)
