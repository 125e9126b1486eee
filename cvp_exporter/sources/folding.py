"""Read a log and fold it. Every command does that here."""

from collections.abc import Callable, Iterator

from cvp_exporter.events import Detail, Event
from cvp_exporter.sources.endings import Endings, Fate
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import Holder, LogFile
from cvp_exporter.sources.reader import Bookmark, LogReader
from cvp_exporter.turns.fold import PLAIN, Context, SessionFold
from cvp_exporter.turns.state import Finished, Turn


class FoldedLog:
    """One file, folded from its start. Copies of a session are folded apart, and give turns with the same `uid`."""

    def __init__(
        self, log: LogFile, report: Report, detail: Detail, context: Context = PLAIN, start_at: Bookmark | None = None
    ) -> None:
        self.log = log  # as it was before the last read began
        self.reader = LogReader(log, report, detail, start_at)
        self.fold: SessionFold | None = None
        self._context = context
        self._records: list[Finished] = []

    @property
    def open_turn(self) -> Turn | None:
        return self.fold.turn if self.fold else None

    def read(self, seen: Callable[[list[Event]], None] | None = None) -> list[Finished] | None:
        """What the next block finishes, or None once all that is complete has been read. `seen` gets its events."""
        if (events := self.reader.read(self.fold)) is None:
            return None
        if seen is not None:
            seen(events)
        if events:
            apply = self._apply()
            for event in events:
                apply(event)
        records = self._records[:]
        self._records.clear()
        return records

    def stop_at(self, size: int) -> None:
        self.reader.stop_at(size)

    def judge(self, endings: Endings, now_ms: int) -> tuple[Fate, Holder | None]:
        """The fate of the open turn, once the log is read to its end, for a command that will not look again."""
        if (turn := self.open_turn) is None or self.reader.failed or self.reader.rewritten:
            return Fate.UNKNOWN, None
        fate, holder = endings.judge(self.log, self.reader.decoder.version, turn, now_ms)
        # A format without endings has no locks either, so trust can only mean that a last answer is the end.
        return Fate.DEAD if turn.at_rest and endings.mode == "trust" and holder is None else fate, holder

    def closing(self) -> list[Finished]:
        """The records that end the open turn at its last row. Reading can still go on."""
        return self.fold.as_if_abandoned(self.reader.decoder.last_ms) if self.fold else []

    def to_end(self, endings: Endings, now_ms: int) -> Iterator[Finished]:
        """For commands that run once. Afterwards, `open_turn` is the turn that was left open."""
        while (records := self.read()) is not None:
            yield from records
        if self.fold is not None and self.judge(endings, now_ms)[0].is_over:
            self.fold.abandon(self.reader.decoder.last_ms)
            yield from self._records

    def _apply(self) -> Callable[[Event], None]:
        if self.fold is None:
            assert self.reader.session is not None
            self.fold = SessionFold(self.reader.session, self._records.append, self._context, self.reader.memory)
        return self.fold.apply
