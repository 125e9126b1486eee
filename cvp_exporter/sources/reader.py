"""Follow one log file, and give its session's events."""

from collections.abc import Iterator

from cvp_exporter.events import Detail, Event, SessionInfo
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.frames import FileRewrittenError
from cvp_exporter.sources.lines import LineReader
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import LogFile


class LogReader:
    """Once `rewritten` is set it gives nothing more: what it has given may no longer be in the file."""

    def __init__(self, log: LogFile, report: Report, detail: Detail = Detail.WORDS) -> None:
        self.path = log.path
        self.decoder = SOURCES[log.agent].decoder(log, report, detail)
        self.failed = False  # the last read met an unreadable file
        self.rewritten = False
        self._report = report
        self._lines = LineReader(log.path, report)

    @property
    def session(self) -> SessionInfo | None:
        return self.decoder.session

    def read(self) -> list[Event] | None:
        """The events of the next block, which may be none, or None once all that is complete has been read."""
        self.failed = False
        try:
            if self.rewritten or (lines := self._lines.read()) is None or self.decoder.refused:
                return None
            return self.decoder.decode(lines)
        except FileRewrittenError:
            self.rewritten = True
        except OSError as error:
            self.failed = True
            if not isinstance(error, FileNotFoundError):
                self._report(Problem(self.path, ProblemKind.UNREADABLE, f"cannot be read ({error.strerror})"))
        return None

    def __iter__(self) -> Iterator[Event]:
        while (batch := self.read()) is not None:
            yield from batch
