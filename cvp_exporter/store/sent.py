"""What has been handed to the backend, turn by turn. It holds digests and numbers only."""

from msgspec import Struct, msgpack

from cvp_exporter.events import EndReason
from cvp_exporter.store.digests import row_id
from cvp_exporter.store.writes import Writes


class Totals(Struct, frozen=True, array_like=True, gc=False):
    """The fields of a turn that add up."""

    steps: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    unpriced_tokens: int = 0
    work_event_ms: int = 0


class Piece(Struct, array_like=True, tag=0, gc=False, eq=False):
    """A step's span with some of its calls, or a loose call."""

    accepted: bool
    slot: int  # a digest of its key
    start_ms: int  # since the turn's
    calls: list[int]
    part: int = 0  # how many endings the turn had had
    renamed: bool = False  # an earlier piece of that part has its key
    totals: Totals | None = None  # after the first part


class Ending(Struct, array_like=True, tag=1, gc=False, eq=False):
    """A turn's own span."""

    accepted: bool
    start_ms: int
    end_ms: int
    reason: EndReason
    error_type: str | None
    totals: Totals


class SentByNumber(Struct, frozen=True):
    """How far format 1 had sent a session."""

    turn: int
    step_turn: int
    step: int
    time_ms: int


Entry = Piece | Ending

_decode = msgpack.Decoder(Entry).decode


class Sent:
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
        turn = row_id(uid)
        self._writes.put(
            ("sent", turn, number), "REPLACE INTO sent VALUES (?, ?, ?)", turn, number, msgpack.encode(entry)
        )

    def by_number(self, session_key: str) -> SentByNumber | None:
        rows = self._writes.read("SELECT * FROM sent_by_number WHERE session = ?", session_key)
        return SentByNumber(*rows[0][1:]) if rows else None
