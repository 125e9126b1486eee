"""Follow one log file, and give its session's events."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import DecodeError, Struct

from cvp_exporter.events import Detail, Event, Labelled, ModelSelected, SessionInfo, TurnStarted
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.frames import FileRewrittenError
from cvp_exporter.sources.lines import LineReader
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.turns.fold import BLANK, Memory, SessionFold

BOOKMARK_FROM_BYTES = 4 << 20  # a smaller file is read again from its start in a tenth of a second


class Bookmark(Struct, frozen=True):
    """Where to take up a log so as to get its latest turn whole. It holds no text."""

    offset: int
    anchor: bytes
    decoder: bytes
    fold: Memory


class LogReader:
    """Once `rewritten` is set it gives nothing more: what it has given may no longer be in the file.

    With `start_at` it skips to that bookmark's turn, unless the file has changed. Fold its events from `memory`.
    """

    def __init__(
        self, log: LogFile, report: Report, detail: Detail = Detail.WORDS, start_at: Bookmark | None = None
    ) -> None:
        self.path = log.path
        self.failed = False  # the last read met an unreadable file
        self.rewritten = False
        self.bookmark: Bookmark | None = None
        self.memory = BLANK
        self._report = report
        self._skipping = False
        self._last_place: Bookmark | None = None  # not every block starts at one
        self._lines, self.decoder = LineReader(log.path, report), SOURCES[log.agent].decoder(log, report, detail)
        if start_at is not None and not self._take_up(start_at):
            self._lines, self.decoder = LineReader(log.path, report), SOURCES[log.agent].decoder(log, report, detail)

    @property
    def session(self) -> SessionInfo | None:
        return self.decoder.session

    def read(self, fold: SessionFold | None = None) -> list[Event] | None:
        """The events of the next block, which may be none, or None once all that is complete has been read.

        Given the fold that holds all events so far, this keeps `bookmark` up to date.
        """
        self.failed = False
        if fold is not None and self._lines.blocks.offset >= BOOKMARK_FROM_BYTES:
            self._last_place = self._here(fold) or self._last_place
        try:
            if self.rewritten or (lines := self._lines.read()) is None or self.decoder.refused:
                return None
            events = self.decoder.decode(lines)
        except FileRewrittenError:
            self.rewritten = True
            return None
        except OSError as error:
            self.failed = True
            if not isinstance(error, FileNotFoundError):
                self._report(Problem(self.path, ProblemKind.UNREADABLE, f"cannot be read ({error.strerror})"))
            return None
        if self._last_place is not None and TurnStarted in map(type, events):
            self.bookmark = self._last_place
        return [event for event in events if self._is_reached(event)] if self._skipping else events

    def stop_at(self, size: int) -> None:
        """Read no further than this many bytes of the file."""
        self._lines.blocks.end = size

    def __iter__(self) -> Iterator[Event]:
        while (batch := self.read()) is not None:
            yield from batch

    def _here(self, fold: SessionFold) -> Bookmark | None:
        if (position := self._lines.position()) is None or (memory := self.decoder.memory()) is None:
            return None
        return Bookmark(*position, memory, fold.memory())

    def _take_up(self, bookmark: Bookmark) -> bool:
        with suppress(FileRewrittenError, OSError, DecodeError):
            for lines in self._lines:
                self.decoder.decode(lines)
                if self.decoder.session is not None or self.decoder.refused:
                    break
            if self.decoder.session is not None:
                self.decoder.recall(bookmark.decoder)
                self._lines.seek(bookmark.offset, bookmark.anchor)
                self._lines.read()  # this checks the anchor
                self._lines.seek(bookmark.offset, bookmark.anchor)
                self.bookmark, self.memory, self._skipping = bookmark, bookmark.fold, True
        return self._skipping

    def _is_reached(self, event: Event) -> bool:
        self._skipping &= type(event) is not TurnStarted
        return not self._skipping or isinstance(event, ModelSelected | Labelled)
