"""What has been given its ids and handed to the outbox, and the spans there that the backend has not accepted yet."""

from collections.abc import Iterable

from msgspec import Struct, msgpack

from cvp_exporter.events import EndReason
from cvp_exporter.store.digests import row_id
from cvp_exporter.store.writes import Writes
from cvp_exporter.telemetry.encoding import Span


class Totals(Struct, frozen=True, array_like=True, gc=False):
    """The fields of a turn that add up."""

    steps: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    unpriced_tokens: int = 0
    work_event_ms: int = 0


class Piece(Struct, frozen=True, array_like=True, tag=0, gc=False):
    """A step's span with some of its calls, or a loose call."""

    slot: int  # a digest of its key
    start_ms: int  # since the turn's
    calls: list[int]  # digests
    totals: Totals | None = None  # of a step that came after the turn's first ending


class Ending(Struct, frozen=True, array_like=True, tag=1, gc=False):
    """A turn's own span."""

    end_ms: int
    reason: EndReason


class SentByNumber(Struct, frozen=True):
    """How far format 1 had sent a session."""

    turn: int
    step_turn: int
    step: int
    time_ms: int


Entry = Piece | Ending

_decode = msgpack.Decoder(Entry).decode


class Sent:
    """Each turn's entries, in the order in which they were made. They hold digests and numbers only."""

    def __init__(self, writes: Writes) -> None:
        self._writes = writes

    def entries(self, uid: str) -> list[Entry]:
        turn = row_id(uid)
        blobs = dict(self._writes.read("SELECT number, entry FROM sent WHERE turn = ?", turn))
        entries: list[Entry] = []
        while True:
            pending = self._writes.pending(("sent", turn, len(entries)))
            if (blob := pending[2] if pending else blobs.get(len(entries))) is None:
                return entries
            entries.append(_decode(blob))

    def put(self, uid: str, number: int, entry: Entry) -> None:
        values = row_id(uid), number, msgpack.encode(entry)
        self._writes.put(("sent", *values[:2]), "REPLACE INTO sent VALUES (?, ?, ?)", *values)

    def by_number(self, session_key: str) -> SentByNumber | None:
        rows = self._writes.read("SELECT * FROM sent_by_number WHERE session = ?", session_key)
        return SentByNumber(*rows[0][1:]) if rows else None


class Unaccepted:
    """After a restart these go out again byte for byte, whatever has become of their logs."""

    def __init__(self, writes: Writes) -> None:
        self._writes = writes

    def load(self) -> list[Span]:
        rows = self._writes.read("SELECT id, span FROM unaccepted ORDER BY rowid")
        return [Span(int.from_bytes(key[:16]), int.from_bytes(key[16:]), encoded) for key, encoded in rows]

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            self._writes.put(key := _key(span), "REPLACE INTO unaccepted VALUES (?, ?)", key, span.encoded)

    def remove(self, spans: Iterable[Span]) -> None:
        for span in spans:
            self._writes.put(key := _key(span), "DELETE FROM unaccepted WHERE id = ?", key)


def _key(span: Span) -> bytes:
    return span.trace_id.to_bytes(16) + span.span_id.to_bytes(8)
