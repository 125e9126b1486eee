"""The way from a record to a backend. Its spans stay in the state until they are accepted."""

from collections.abc import Callable

from cvp_exporter.delivery.outbox import Outbox
from cvp_exporter.delivery.sender import Sender
from cvp_exporter.events import SessionInfo
from cvp_exporter.forecast.forecast import Forecast
from cvp_exporter.store.sent import Unaccepted
from cvp_exporter.store.writes import Writes
from cvp_exporter.telemetry.encoding import Span
from cvp_exporter.telemetry.spans import SpanBuilder
from cvp_exporter.turns.lineage import CallRef
from cvp_exporter.turns.state import Finished

MAX_BACKLOG_BYTES = 2 << 20
OUTAGE_FACTOR = 8  # reading goes further ahead of a backend that is down, since a log may not outlast the outage


class Route:
    """Use nothing else of it while it is `busy`."""

    def __init__(self, outbox: Outbox, sender: Sender, writes: Writes, capture: Callable[[str], bool]) -> None:
        self.capture = capture
        self._outbox, self._sender, self._writes, self._stored = outbox, sender, writes, Unaccepted(writes)
        self._builder, self._plain_builder = SpanBuilder(capture), SpanBuilder()
        self.left_over = self._stored.load()  # by the last run. They go out once they are given to `resume`
        self._waiting: list[Span] = []

    @property
    def busy(self) -> bool:
        return self._sender.busy

    @property
    def waiting(self) -> int:
        """Spans, as of the last `note_accepted`. This may be read at any time."""
        return len(self._waiting) + len(self.left_over)

    @property
    def has_room(self) -> bool:
        return self._outbox.size < MAX_BACKLOG_BYTES * (1 if self._outbox.problem is None else OUTAGE_FACTOR)

    def resume(self, spans: list[Span]) -> None:
        self._outbox.add(spans)
        self._waiting += spans
        self.left_over = []

    def add(
        self, record: Finished, session: SessionInfo, forecast: Forecast | None, started_by: CallRef | None
    ) -> None:
        spans = stored = self._builder.build(record, forecast, started_by)
        if self.capture(session.agent):  # text is never stored
            stored = self._plain_builder.build(record, forecast, started_by)
        self._stored.add(stored)
        self._outbox.add(spans)
        self._waiting += spans

    def note_accepted(self) -> None:
        if len(self._outbox) < len(self._waiting):
            left = {id(span) for span in self._outbox}
            self._stored.remove(span for span in self._waiting if id(span) not in left)
            self._waiting = list(self._outbox)

    def send(self, hurry: bool = False) -> bool:
        """True if a request was due."""
        if hurry:
            self._outbox.hurry()
        if due := not self._outbox.due_in_s:
            self._writes.commit()  # ids are on record before they leave, so they keep their meaning
            self._sender.send()
        return due
