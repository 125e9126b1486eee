"""What is known about a turn, its open step and that step's calls.

Names that start with `work` are on the turn's working clock: milliseconds since the turn began, less the time that
it waited for a person or the machine slept. All other times are the log's, carried on across any step of its clock.
"""

from enum import StrEnum

from msgspec import Struct, field

from cvp_exporter.events import EndReason, Origin, PlanChanged, Prompted, Replied, SessionInfo, ToolStarted, Usage

NEVER = 1 << 62
STALL_MS = 15 * 60_000
LOOP_CALLS = 5  # identical calls in a row; an edit-free rerun or two is normal
UNKNOWN_TOOL = "_UNKNOWN"  # stands for a name that the model may have made up


class Phase(StrEnum):
    PREPARING = "preparing"
    THINKING = "thinking"
    TOOL = "tool"
    WAITING = "waiting"
    STALLED = "stalled"
    DELEGATING = "delegating"  # the turn is over, but its subagents still work
    LOST = "lost"  # nothing says whether it lives
    DONE = "done"


class Wait(StrEnum):
    """What a person is needed for."""

    APPROVAL = "approval"
    QUESTION = "question"
    SUBAGENT = "subagent"  # one of those, in a subagent that the turn waits for


class NoteKind(StrEnum):
    RETRY = "retry"
    APPROVAL_ASKED = "approval.asked"
    APPROVAL_DECIDED = "approval.decided"
    PLAN = "plan"
    STEERING = "steering"
    SOFT_CUT = "soft_cut"
    LOOP = "loop"


class Note(Struct, frozen=True):
    """Something that happened at an instant. It holds no text from the log."""

    time_ms: int
    kind: NoteKind
    details: dict[str, str | int | float] = {}


class ToolCall(Struct, eq=False, gc=False):
    started: ToolStarted
    name: str  # unlike `started.name`, this may leave the process
    start_ms: int
    work_start_ms: int
    end_ms: int | None = None
    work_end_ms: int = 0
    error_type: str | None = None
    end_is_upper_bound: bool = False  # the result had to wait for an earlier call's
    job_running: bool = False  # at the call's end: its work goes on in the background
    output: str = ""
    output_chars: int = 0
    notes: list[Note] = field(default_factory=list)


class ModelCall(Struct, eq=False, gc=False):
    """One request to a model: an attempt at a step's answer, a compaction, or an aside."""

    start_ms: int
    end_ms: int
    provider: str
    model: str
    attempt: int = 0  # 0 unless it is an attempt
    compaction_id: str | None = None
    first_chunk_ms: int | None = None
    usage: Usage | None = None
    finish: str | None = None
    error_type: str | None = None
    text: str = ""
    response_model: str = ""
    id: str = ""  # of the answer or the aside, where the source has one
    cost_usd: float | None = None  # None without a price
    step_key: str = ""  # of an attempt whose step came to nothing
    identity: str = ""  # see `Replied`

    @property
    def key(self) -> str:
        """Unique in its step."""
        if self.compaction_id is not None:
            return f"compaction/{self.compaction_id or self.start_ms}"
        return f"chat/{self.step_key}{self.attempt}" if self.attempt else f"aside/{self.id}"

    @property
    def was_cut_off(self) -> bool:
        """No row ended it: it stands for a request that was under way when its step ended."""
        return self.error_type == EndReason.INTERRUPTED and self.usage is None


class Step(Struct, eq=False):
    turn: "Turn"
    number: int
    key: str  # unique in its turn
    start_ms: int
    work_start_ms: int
    request_start_ms: int | None  # None while no model request is under way
    end_ms: int | None = None
    work_end_ms: int = 0
    attempts: int = 0
    presumed: bool = False  # no row says that it began
    reply: Replied | None = None
    work_reply_ms: int = 0
    model_calls: list[ModelCall] = field(default_factory=list)
    calls: dict[str, ToolCall] = field(default_factory=dict)  # nested ones too, in the order they started
    running: dict[str, ToolCall] = field(default_factory=dict)  # under the same keys
    last_ended: ToolCall | None = None
    notes: list[Note] = field(default_factory=list)


class Pause(Struct, gc=False):
    """A wait that the log does not show as it happens."""

    start_ms: int
    end_ms: int = NEVER
    wait: Wait = Wait.APPROVAL


class Turn(Struct, eq=False):
    """Finished steps are handed on and forgotten, so a turn's size does not depend on its length.

    `uid` is the same in every copy and reading of the log, and tells apart turns that share a number. `key` gives the
    trace its id. The first turn to bear a logged number has a shorter key; otherwise the two are equal.
    """

    session: SessionInfo
    number: int
    key: str
    uid: str
    start_ms: int
    origin: Origin
    last_ms: int  # the last sign of life
    provider: str = ""
    model: str = ""
    continues: str | None = None  # the key of the turn that had been ended when this work was logged
    prompt: Prompted | None = None
    instructions: str = ""  # text: the start of a skill or command that the prompt called up
    answer: str = ""  # text: the start of the latest reply
    plan: PlanChanged | None = None
    step: Step | None = None
    steps: int = 0  # finished
    tool_calls: int = 0
    tool_errors: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    unpriced_tokens: int = 0
    soft_cuts: int = 0
    repeats: int = 0  # length of the current run of identical tool calls
    loops: int = 0
    event_ms: int = 0  # the last event that every log format has, so not a streamed chunk
    work_event_ms: int = 0
    longest_silence_ms: int = 0  # on the working clock
    waited_ms: int = 0  # for a person, up to `last_ms`
    slept_ms: int = 0
    shift_ms: int = 0  # added to the log's stamps since its clock stepped
    waiting_for: dict[str, Pause] = field(default_factory=dict)  # as logged, by approval or call
    pauses: list[Pause] = field(default_factory=list)  # those that reach past `last_ms`
    at_rest: bool = False  # it looks complete, in a format that logs no ending
    irregular: bool = False  # its start was lost, the clock stepped, or it went on after being ended
    end_ms: int | None = None
    reason: EndReason | None = None
    error_type: str | None = None
    notes: list[Note] = field(default_factory=list)

    @property
    def waiting(self) -> Pause | None:
        """The wait for a person that is under way."""
        if self.waiting_for:
            return next(iter(self.waiting_for.values()))
        return self.pauses[-1] if self.pauses and self.pauses[-1].end_ms == NEVER else None

    def work_ms(self, now_ms: int) -> int:
        """Elapsed time on the working clock."""
        return self.last_ms - self.start_ms - self.waited_ms - self.slept_ms + self.work_silence_ms(now_ms)

    def work_silence_ms(self, now_ms: int) -> int:
        if self.waiting_for or self.end_ms is not None or now_ms < self.last_ms:
            return 0
        return now_ms - self.last_ms - (self.paused_ms(now_ms) if self.pauses else 0)

    def paused_ms(self, now_ms: int) -> int:
        """Since `last_ms`. Pauses may overlap."""
        total_ms, reached_ms = 0, self.last_ms
        for pause in sorted(self.pauses, key=lambda pause: pause.start_ms):
            start_ms, end_ms = max(pause.start_ms, reached_ms), min(pause.end_ms, now_ms)
            if end_ms > start_ms:
                total_ms, reached_ms = total_ms + end_ms - start_ms, end_ms
        return total_ms

    def phase(self, now_ms: int, patience_ms: float = STALL_MS) -> Phase:
        if self.waiting is not None:
            return Phase.WAITING
        if self.work_silence_ms(now_ms) > patience_ms:
            return Phase.STALLED
        if self.step is None:
            return Phase.PREPARING
        step = self.step
        calls_to_come = step.reply is not None and step.reply.requested_calls > len(step.calls)
        return Phase.TOOL if step.running or calls_to_come else Phase.THINKING


class LooseCall(Struct, frozen=True):
    """A compaction or aside outside any step. `turn` is the open turn or the last one; before the first it is None."""

    session: SessionInfo
    turn: Turn | None
    call: ModelCall

    @property
    def turn_key(self) -> str:
        return self.turn.key if self.turn else f"{self.session.key}/0"


Finished = Step | LooseCall | Turn
