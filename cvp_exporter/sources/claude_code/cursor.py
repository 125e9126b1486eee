"""Where a reading stands: which turn and step are open, and what time it is. The rows mark neither."""

from msgspec import Raw, Struct
from msgspec.structs import replace

from cvp_exporter import events as ev
from cvp_exporter.sources.claude_code.rows import Tokens
from cvp_exporter.sources.names import clean

DISORDER_MS = 1000  # rows are stamped when they are made, and written a little later
HELD_MS = 3_600_000  # the longest that an answer's stream holds rows back

MessageKey = tuple[str, str | None]  # the ids of a message and of its request


class Cue(Struct, frozen=True, gc=False):
    """A row between turns that is no prompt. If the model is called next, its work began there."""

    time_ms: int
    uuid: str = ""
    origin: ev.Origin | None = None  # None if the work continues the last turn


class Place(Struct, gc=False):
    """All that one turn hands on to the next. It holds no text."""

    now_ms: int = 0  # of the last event
    turn: int = 0
    is_open: bool = False
    at_rest: bool = False
    unasked_since_ms: int = 0  # the open turn's start, until its model is known to have been asked
    cue: Cue | None = None
    early_retry: ev.RetryScheduled | None = None  # some versions log it above its turn's prompt
    last_request: tuple[MessageKey, int] | None = None  # with the output tokens counted for it
    tasks: dict[int, bool] = {}  # by a digest of its id, whether each is done


class Call(Struct, gc=False):
    """A tool call whose result has not been logged."""

    started: ev.ToolStarted
    stamp_ms: int
    arguments: Raw
    in_background: bool


class Work(Struct, gc=False):
    """What is known of the latest turn alone."""

    index: int | None = None  # as the program counts turns, which it does again after a rewind
    step: int = 0
    model: str = ""  # as requested
    awaits_reply: bool = False
    request_logged: bool = False
    retry_at_ms: int = 0
    reply: ev.Replied | None = None  # the latest message, as far as it has come
    message: MessageKey = ("", None)
    tokens: Tokens | None = None  # its usage, as logged
    is_whole: bool = False  # it has given a stop reason
    rows: set[str] = set()
    counted: dict[MessageKey, int] = {}  # each message's output tokens
    asides: dict[str, tuple[int, int]] = {}  # step and output tokens
    agents_ms: dict[str, int] = {}  # each subagent's last result or prompt
    calls: dict[str, Call] = {}
    allowed_ms: dict[str, int] = {}  # when calls really began
    declined: set[str] = set()


class Cursor:
    def __init__(self) -> None:
        self.events: list[ev.Event] = []
        self.emit = self.events.append
        self.place, self.work = Place(), Work()

    def hand_on(self) -> Place:
        if (key := self.work.message)[1] is not None:
            self.place.last_request = key, self.work.counted[key]
        return self.place

    def take_up(self, place: Place) -> None:
        self.place, self.work = place, Work()
        if place.last_request is not None and not place.is_open:
            self.work.counted.update([place.last_request])

    def at(self, stamp_ms: int, cause_ms: int = 0) -> int:
        """A row may be stamped before the one above it, but only a step of the clock puts it before its cause."""
        place = self.place
        if stamp_ms >= place.now_ms or stamp_ms < cause_ms - DISORDER_MS or stamp_ms < place.now_ms - HELD_MS:
            place.now_ms = stamp_ms
        return place.now_ms

    def start_turn(self, stamp_ms: int, uuid: str) -> None:
        self.close()
        place, self.work = self.hand_on(), Work(rows={uuid})
        if place.last_request is not None:  # a second process on the session can prompt in the middle of an answer
            self.work.counted.update([place.last_request])
        place.turn, place.is_open, place.cue = place.turn + 1, True, None
        place.now_ms = place.unasked_since_ms = stamp_ms
        self.emit(ev.TurnStarted(stamp_ms, place.turn, clean(uuid)))

    def wake(self, stamp_ms: int, uuid: str) -> None:
        """The model works, although no turn is open."""
        place, cue = self.place, self.place.cue
        if cue is None or not -DISORDER_MS <= stamp_ms - cue.time_ms < HELD_MS:
            cue = Cue(stamp_ms, uuid)
        if cue.origin is None and place.turn:
            place.is_open, place.cue = True, None
            self.at(cue.time_ms, place.now_ms)
            return
        self.start_turn(cue.time_ms, cue.uuid or uuid)
        if cue.origin is ev.Origin.AUTOMATIC:
            self.emit(ev.Notified(cue.time_ms))

    def start_step(self) -> None:
        place, work = self.place, self.work
        work.step = step = work.step + 1
        work.awaits_reply, work.request_logged, place.at_rest = True, False, False
        work.calls.clear()
        self.emit(ev.StepStarted(place.now_ms, place.turn, step, str(step), True))

    def end_turn(self, reason: ev.EndReason, error_type: str | None = None) -> None:
        place, work = self.place, self.work
        self.emit(ev.TurnEnded(place.now_ms, place.turn, reason, error_type))
        place.is_open = place.at_rest = work.awaits_reply = False
        place.unasked_since_ms = work.retry_at_ms = 0
        work.calls.clear()

    def close(self) -> None:
        """The conversation has moved on, so a turn that is still open ended at its last row."""
        place = self.place
        if place.at_rest:
            self.complete()
        elif place.is_open:
            # A prompt that the model never saw was withdrawn or passed over, which is no crash.
            self.end_turn(ev.EndReason.OTHER if place.unasked_since_ms else ev.EndReason.INTERRUPTED)

    def complete(self) -> None:
        if self.place.at_rest:
            self.finish_reply("stop")
        self.end_turn(ev.EndReason.COMPLETED)

    def finish_reply(self, finish: str, time_ms: int = 0) -> None:
        """Only now is it known that no block will follow."""
        if (reply := self.work.reply) is not None and reply.finish is None:
            now_ms = self.place.now_ms
            self.emit(replace(reply, time_ms=now_ms, finish=finish, ended_ms=time_ms or reply.time_ms))
