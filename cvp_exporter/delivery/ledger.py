"""Decide which calls have not been sent yet, and under which ids they go.

A log may be read many times, in several copies, and cut back in between. So nothing here goes by position: each turn
has a book of what was sent, and a record is compared with that.
"""

from zlib import crc32

from msgspec import structs

from cvp_exporter.events import EndReason
from cvp_exporter.store.digests import row_id
from cvp_exporter.store.sent import Ending, Entry, Piece, Sent, SentByNumber, Totals
from cvp_exporter.turns.state import Finished, LooseCall, ModelCall, Step, Turn

KEPT_BOOKS = 2000


class _Book:
    def __init__(self, uid: str, sent: Sent, session_key: str) -> None:
        self.by_number = sent.by_number(session_key)
        self.slots: dict[int, list[Piece]] = {}
        self.endings: list[Ending] = []
        self.since_ending: list[Piece] = []
        self.size = 0
        self._uid, self._sent = uid, sent
        for entry in sent.entries(uid):
            self._index(entry)

    def enter(self, entry: Entry) -> None:
        self._sent.put(self._uid, self.size, entry)
        self._index(entry)

    def _index(self, entry: Entry) -> None:
        self.size += 1
        if isinstance(entry, Ending):
            self.endings.append(entry)
            self.since_ending = []
        else:
            self.slots.setdefault(entry.slot, []).append(entry)
            if entry.totals is not None:
                self.since_ending.append(entry)


class Ledger:
    def __init__(self, sent: Sent) -> None:
        self._sent = sent
        self._books: dict[str, _Book] = {}  # least recently used first

    def unsent(self, record: Finished) -> Finished | None:
        """What is new in a record, which from now on counts as sent."""
        if isinstance(record, LooseCall):
            return _loose_call(
                self._book(record.turn.uid if record.turn else record.turn_key, record.session.key), record
            )
        if isinstance(record, Step):
            return _step(self._book(record.turn.uid, record.turn.session.key), record)
        return _turn(self._book(record.uid, record.session.key), record)

    def _book(self, uid: str, session_key: str) -> _Book:
        book = self._books[uid] = self._books.pop(uid) if uid in self._books else _Book(uid, self._sent, session_key)
        if len(self._books) > KEPT_BOOKS:
            del self._books[next(iter(self._books))]
        return book


def _step(book: _Book, step: Step) -> Step | None:
    turn, slot, start_ms = step.turn, _slot(step.key), step.start_ms - step.turn.start_ms
    requests = {_request_digest(call): call for call in step.model_calls}
    tools = {crc32(f"{key}@{call.start_ms}".encode()): key for key, call in step.calls.items()}
    namesakes = book.slots.get(slot, [])
    if same := [piece for piece in namesakes if piece.start_ms == start_ms]:
        known = {digest for piece in same for digest in piece.calls}
        # A request that is cut off in this reading alone is one that was sent in full.
        requests = {digest: call for digest, call in requests.items() if digest not in known and not call.was_cut_off}
        tools = {digest: key for digest, key in tools.items() if digest not in known}
        if not (requests or tools):
            return None
    elif _step_was_sent(book.by_number, step):
        book.enter(Piece(slot, start_ms, [*requests, *tools]))
        return None
    if not book.endings and _turn_was_sent(book.by_number, turn):
        book.enter(Ending(step.start_ms, EndReason.INTERRUPTED))
    step = structs.replace(
        step,
        turn=_continuation(turn, len(book.endings)),
        key=f"{step.key}~{book.size}" if namesakes else step.key,
        model_calls=list(requests.values()),
        calls={key: step.calls[key] for key in tools.values()},
    )
    book.enter(Piece(slot, start_ms, [*requests, *tools], _totals_of(step) if book.endings else None))
    return step


def _loose_call(book: _Book, loose: LooseCall) -> LooseCall | None:
    if (slot := _slot(loose.call.key)) in book.slots:
        return None
    book.enter(Piece(slot, 0, []))
    mark, turn = book.by_number, loose.turn.number if loose.turn else 0
    return None if mark is not None and turn <= mark.step_turn and loose.call.end_ms <= mark.time_ms else loose


def _turn(book: _Book, turn: Turn) -> Turn | None:
    ending = Ending(turn.last_ms, turn.reason or EndReason.OTHER)
    if not book.endings:
        book.enter(ending)
        return None if _turn_was_sent(book.by_number, turn) else turn
    before, later = book.endings[-1], book.since_ending
    corrects = before.reason is EndReason.INTERRUPTED is not ending.reason and ending.end_ms >= before.end_ms
    if not (later or corrects):
        return None
    columns = zip(*(structs.astuple(piece.totals) for piece in later if piece.totals), strict=True)
    continuation = structs.replace(
        _continuation(turn, len(book.endings)),
        start_ms=min([turn.last_ms, *(turn.start_ms + piece.start_ms for piece in later)]),
        **structs.asdict(Totals(*map(sum, columns))),
    )
    book.enter(ending)
    return continuation


def _continuation(turn: Turn, endings: int) -> Turn:
    """Work that comes after a turn's ending was sent is a turn of its own, linked to the one before."""
    if not endings:
        return turn
    before = f"{turn.key}~{endings - 1}" if endings > 1 else turn.key
    return structs.replace(turn, key=f"{turn.key}~{endings}", continues=before, notes=[], soft_cuts=0, loops=0)


def _totals_of(step: Step) -> Totals:
    billed = [(call.usage, call.cost_usd) for call in step.model_calls if call.usage is not None]
    return Totals(
        steps=1,
        tool_calls=len(step.calls),
        input_tokens=sum(usage.input for usage, _ in billed),
        output_tokens=sum(usage.output for usage, _ in billed),
        cost_usd=sum(cost_usd or 0 for _, cost_usd in billed),
        unpriced_tokens=sum(usage.input + usage.output for usage, cost_usd in billed if cost_usd is None),
        work_event_ms=step.work_end_ms - step.work_start_ms,
    )


def _slot(key: str) -> int:
    return int(key) if key.isdecimal() and len(key) < 10 else row_id(key)


def _request_digest(call: ModelCall) -> int:
    """An answer with an id may grow, so its times do not tell it apart."""
    return crc32(
        (
            f"{call.key} {call.id}" if call.id else f"{call.key} {call.start_ms} {call.end_ms} {call.was_cut_off}"
        ).encode()
    )


def _turn_was_sent(mark: SentByNumber | None, turn: Turn) -> bool:
    return mark is not None and turn.key != turn.uid and turn.number <= mark.turn


def _step_was_sent(mark: SentByNumber | None, step: Step) -> bool:
    numbered = step.turn.key != step.turn.uid and step.key == str(step.number)
    return mark is not None and numbered and (step.turn.number, step.number) <= (mark.step_turn, mark.step)
