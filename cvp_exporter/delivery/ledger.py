"""Decide which calls the backend does not have yet, and under which ids they go.

A log may be read many times, in several copies, and cut back in between. So nothing here goes by position: each turn
has a book of what was sent, and a record is compared with that. An entry is written before its spans leave, so an id
keeps its meaning even if the answer is lost.
"""

from collections.abc import Iterator
from zlib import crc32

from msgspec import Struct, structs

from cvp_exporter.events import EndReason
from cvp_exporter.store.digests import row_id
from cvp_exporter.store.sent import Ending, Entry, Piece, Sent, SentByNumber, Totals
from cvp_exporter.turns.state import Finished, LooseCall, ModelCall, Step, Turn

KEPT_BOOKS = 2000


class _Book:
    def __init__(self, uid: str, entries: list[Entry], by_number: SentByNumber | None) -> None:
        self.uid, self.by_number = uid, by_number
        self.entries: list[Entry] = []
        self.endings: list[int] = []  # numbers of entries, as are the next two
        self.slots: dict[int, list[int]] = {}
        self.in_flight: set[int] = set()
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> int:
        number = len(self.entries)
        self.entries.append(entry)
        (self.slots.setdefault(entry.slot, []) if isinstance(entry, Piece) else self.endings).append(number)
        return number

    def pieces(self, slot: int) -> list[tuple[int, Piece]]:
        return [(n, each) for n in self.slots.get(slot, ()) if isinstance(each := self.entries[n], Piece)]

    def ending(self, part: int) -> Ending:
        ending = self.entries[self.endings[part]]
        assert isinstance(ending, Ending)
        return ending

    def is_due(self, number: int) -> bool:
        return not self.entries[number].accepted and number not in self.in_flight


class Claim(Struct, frozen=True):
    """`record` is to be sent. Give the claim back to `Ledger.accept` once the backend has it."""

    record: Finished
    book: _Book
    number: int


class Ledger:
    def __init__(self, sent: Sent) -> None:
        self._sent = sent
        self._books: dict[str, _Book] = {}  # least recently used first

    def claim(self, record: Finished) -> list[Claim]:
        """Nothing for a record that has been sent or is on its way."""
        if isinstance(record, LooseCall):
            uid = record.turn.uid if record.turn else record.turn_key
            due = list(self._loose_call(book := self._book(uid, record.session.key), record))
        else:
            turn = record.turn if isinstance(record, Step) else record
            book = self._book(turn.uid, turn.session.key)
            due = list(self._step(book, record)) if isinstance(record, Step) else []
            if record is turn:
                self._note_ending(book, turn)
            due += [(n, _ended(book, turn, part)) for part, n in enumerate(book.endings) if book.is_due(n)]
        book.in_flight.update(number for number, _ in due)
        return [Claim(what, book, number) for number, what in due]

    def accept(self, claim: Claim) -> None:
        entry = claim.book.entries[claim.number]
        entry.accepted = True
        claim.book.in_flight.discard(claim.number)
        self._sent.put(claim.book.uid, claim.number, entry)

    def _book(self, uid: str, session_key: str) -> _Book:
        book = self._books.pop(uid, None) or _Book(uid, self._sent.entries(uid), self._sent.by_number(session_key))
        if len(self._books) >= KEPT_BOOKS and (
            idle := next((b for b in self._books.values() if not b.in_flight), None)
        ):
            del self._books[idle.uid]
        self._books[uid] = book
        return book

    def _enter(self, book: _Book, entry: Entry) -> int:
        self._sent.put(book.uid, number := book.add(entry), entry)
        return number

    def _step(self, book: _Book, step: Step) -> Iterator[tuple[int, Finished]]:
        turn, slot, start_ms = step.turn, _slot(step.key), step.start_ms - step.turn.start_ms
        requests = {_request_digest(call): call for call in step.model_calls}
        tools = {crc32(f"{key}@{call.start_ms}".encode()): key for key, call in step.calls.items()}
        same = [(number, piece) for number, piece in book.pieces(slot) if piece.start_ms == start_ms]
        new = (requests.keys() | tools.keys()).difference(*(piece.calls for _, piece in same))
        if same:  # a request that was cut off in this reading alone is one that the backend has in full
            new = {digest for digest in new if digest in tools or not requests[digest].was_cut_off}

        def only(digests: set[int]) -> Step:
            model_calls = [call for digest, call in requests.items() if digest in digests]
            calls = {key: step.calls[key] for digest, key in tools.items() if digest in digests}
            return structs.replace(step, model_calls=model_calls, calls=calls)

        if new or not same:
            sent_before = not same and _step_was_sent(book.by_number, step)
            if not (sent_before or book.endings) and _turn_was_sent(book.by_number, turn):
                self._enter(book, Ending(True, turn.start_ms, step.start_ms, EndReason.INTERRUPTED, None, Totals()))
            part = len(book.endings)
            renamed = any(piece.part == part for _, piece in book.pieces(slot))
            piece = Piece(sent_before, slot, start_ms, sorted(new), part, renamed, _sum(only(new)) if part else None)
            same.append((self._enter(book, piece), piece))
        for number, piece in same:
            if book.is_due(number):
                key = f"{step.key}~{number}" if piece.renamed else step.key
                yield number, structs.replace(only(set(piece.calls)), turn=_part(turn, piece.part), key=key)

    def _loose_call(self, book: _Book, loose: LooseCall) -> Iterator[tuple[int, Finished]]:
        call, slot = loose.call, _slot(loose.call.key)
        if not book.pieces(slot):
            mark, turn = book.by_number, loose.turn.number if loose.turn else 0
            sent_before = mark is not None and turn <= mark.step_turn and call.end_ms <= mark.time_ms
            self._enter(book, Piece(sent_before, slot, 0, []))
        return ((number, loose) for number, _ in book.pieces(slot) if book.is_due(number))

    def _note_ending(self, book: _Book, turn: Turn) -> None:
        reason, part = turn.reason or EndReason.OTHER, len(book.endings)
        start_ms, totals = turn.start_ms, Totals(*(getattr(turn, name) for name in Totals.__struct_fields__))
        if part:
            before = book.ending(part - 1)
            later = [each for each in book.entries if isinstance(each, Piece) and each.part == part and each.totals]
            corrects = before.reason is EndReason.INTERRUPTED and reason is not EndReason.INTERRUPTED
            if not (later or (corrects and turn.last_ms >= before.end_ms)):
                return
            start_ms = min([turn.last_ms, *(turn.start_ms + each.start_ms for each in later)])
            totals = Totals(*map(sum, zip(*(structs.astuple(each.totals or Totals()) for each in later), strict=True)))
        sent_before = not part and _turn_was_sent(book.by_number, turn)
        self._enter(book, Ending(sent_before, start_ms, turn.last_ms, reason, turn.error_type, totals))


def _part(turn: Turn, part: int) -> Turn:
    """Work that comes after a turn's ending was sent is a turn of its own, linked to the one before."""
    if not part:
        return turn
    before = f"{turn.key}~{part - 1}" if part > 1 else turn.key
    return structs.replace(turn, key=f"{turn.key}~{part}", continues=before, notes=[], soft_cuts=0, loops=0)


def _ended(book: _Book, turn: Turn, part: int) -> Turn:
    ending = book.ending(part)
    return structs.replace(
        _part(turn, part),
        start_ms=ending.start_ms,
        end_ms=ending.end_ms,
        last_ms=ending.end_ms,
        reason=ending.reason,
        error_type=ending.error_type,
        **structs.asdict(ending.totals),
    )


def _sum(step: Step) -> Totals:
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
    return crc32((call.id or f"{call.key} {call.start_ms} {call.end_ms} {call.was_cut_off}").encode())


def _is_numbered(turn: Turn) -> bool:
    return turn.key != turn.uid


def _turn_was_sent(mark: SentByNumber | None, turn: Turn) -> bool:
    return mark is not None and _is_numbered(turn) and turn.number <= mark.turn


def _step_was_sent(mark: SentByNumber | None, step: Step) -> bool:
    numbered = _is_numbered(step.turn) and step.key == str(step.number)
    return mark is not None and numbered and (step.turn.number, step.number) <= (mark.step_turn, mark.step)
