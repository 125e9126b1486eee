"""Turns that were open when their log was rewritten.

Most come back with the rest of the copy. One that a restore took out never does, and its steps have been sent, so it
still needs its own span.
"""

from collections.abc import Iterator
from typing import Generic, TypeVar

from msgspec import structs

from cvp_exporter.events import EndReason
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.turns.clock import is_abandoned
from cvp_exporter.turns.state import Finished, Turn

L = TypeVar("L", bound=FoldedLog)


class CutOutTurns(Generic[L]):
    def __init__(self) -> None:
        self._readings: dict[Turn, L] = {}  # as they stood, by their open turn

    def keep(self, reading: L) -> None:
        if reading.reader.rewritten and (turn := reading.open_turn) is not None:
            self._readings[turn] = reading

    def overtaken_by(self, reading: L) -> Iterator[L]:
        """Those whose log has gone on to another turn without them."""
        if (fold := reading.fold) is None or (latest := fold.turn or fold.ended) is None:
            return
        for turn, earlier in list(self._readings.items()):
            if fold.has_begun(turn):
                del self._readings[turn]
            elif earlier.log.place == reading.log.place and earlier.fold and not earlier.fold.has_begun(latest):
                yield self._readings.pop(turn)

    def abandoned(self, now_ms: int) -> list[L]:
        return [self._readings.pop(turn) for turn in list(self._readings) if is_abandoned(turn, now_ms)]


def without_verdict(record: Finished) -> Finished:
    """The turn may well have completed, in rows that never reached us."""
    is_guess = isinstance(record, Turn) and record.reason is EndReason.INTERRUPTED
    return structs.replace(record, reason=EndReason.OTHER, error_type=None) if is_guess else record
