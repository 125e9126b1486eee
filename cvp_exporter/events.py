"""The typed, agent-neutral events that a log reader produces and everything else consumes.

Fields marked "text" hold words from the log. They live in memory only, and leave the process only on opt-in.
Events come in the log's order. A source evens out disorder that belongs to its format, so a time that falls means
that a clock stepped back.
"""

from enum import IntEnum, StrEnum

from msgspec import Struct

OTHER_ERROR = "_OTHER"
OUTCOME_UNKNOWN = "TOOL_OUTCOME_UNKNOWN"  # the error of a call whose turn ended before its result was logged

PROMPT_CHARS = 4000
EXCERPT_CHARS = 600  # of any other text
CAPTURE_CHARS = 16_000


class Detail(IntEnum):
    """How much text events hold. Times, counts, ids and fingerprints are the same at every level."""

    FACTS = 0  # spans and history: only a tool's `subject` and a subagent's label are needed
    WORDS = 1  # forecasts: texts up to PROMPT_CHARS or EXCERPT_CHARS
    CONTENT = 2  # content capture: prompts, answers, arguments and output up to CAPTURE_CHARS


class Origin(StrEnum):
    """Who started a turn."""

    PERSON = "person"
    SUBAGENT = "subagent"
    AUTOMATIC = "automatic"  # a finished job or subagent, a goal, a schedule


class EndReason(StrEnum):
    COMPLETED = "completed"
    ABORTED = "aborted"
    ERROR = "error"
    INTERRUPTED = "interrupted"
    MAX_TOKENS = "max-tokens"
    BLOCKED = "blocked"
    FORKED = "forked"
    OTHER = "other"


class ToolKind(StrEnum):
    """What a tool does, whatever the agent calls it."""

    SHELL = "shell"
    READ = "read"
    SEARCH = "search"
    EDIT = "edit"
    PLAN = "plan"
    DELEGATE = "delegate"
    WEB = "web"
    CODE = "code"  # runs a program that calls other tools
    POLL = "poll"  # looks at work that runs in the background
    ASK = "ask"  # waits for a person
    OTHER = "other"


class SessionInfo(Struct, frozen=True, gc=False):
    id: str
    created_ms: int
    workspace: str = ""  # the folder's name, never its path
    parent_id: str | None = None
    subagent: bool = False
    agent: str = ""
    started_by: str | None = None  # the id of the parent's call, where the subagent's own files name it

    @property
    def key(self) -> str:
        """Clients may choose their own ids, so two sessions can share one. Copies of one session share this key."""
        return f"{self.id}@{self.created_ms}"


class Usage(Struct, frozen=True, gc=False):
    """Tokens of one model call. Input includes the cache counts, and output includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour, which costs more
    tier: str = ""  # of service, where that changes the price: fast, priority or flex


class Event(Struct, frozen=True, gc=False):
    time_ms: int


class Activity(Event, frozen=True):
    """A sign of life that changes nothing else."""


class TurnStarted(Event, frozen=True):
    """A source that counts turns itself also gives `id`: unique among all the agent's turns, and kept by copies."""

    turn: int
    id: str = ""


class TurnEnded(Event, frozen=True):
    turn: int
    reason: EndReason
    error_type: str | None = None


class Rested(Event, frozen=True):
    """The model has given a last answer, in a format that logs no ending. What ends the turn now completes it."""


class StepStarted(Event, frozen=True):
    """A source that counts steps itself also gives `id`, unique in the turn. After a turn's end this continues it."""

    turn: int
    step: int
    id: str = ""
    presumed: bool = False  # no row says that it began, so it is dropped if nothing comes of it


class StepEnded(Event, frozen=True):
    turn: int
    step: int


class Prompted(Event, frozen=True):
    """A message from a person or, in a subagent, from its parent."""

    text: str  # text: the start of the message
    chars: int


class Notified(Event, frozen=True):
    """A message that the runtime or a plugin gave to the model."""

    text: str = ""  # text: the start of a skill's or command's instructions


class SoftCut(Event, frozen=True):
    """A plugin stopped a rambling answer and told the model to carry on."""

    message_id: str


class ModelSelected(Event, frozen=True):
    provider: str
    model: str


class Replied(Event, frozen=True):
    """A model request ended with a message. With the `id` of the step's last one, this is that message, grown."""

    finish: str | None = None  # as the GenAI conventions spell it
    usage: Usage | None = None
    first_chunk_ms: int | None = None
    provider: str = ""
    model: str = ""
    text: str = ""  # text: the start of the visible answer
    text_chars: int = 0
    requested_calls: int = 0
    response_model: str = ""  # the model that answered, where the log says
    thinking: str = ""  # text: the start of the reasoning
    id: str = ""
    ended_ms: int | None = None  # for an answer that is logged only after its tools ran
    identity: str = ""  # names the answer in every log that holds it, where the source can vouch for that


class AskedAside(Event, frozen=True):
    """A model request that is no step: an advisor's, or that of a subagent without a log of its own."""

    id: str  # unique in the turn; given again in the same step, it replaces the earlier one
    usage: Usage | None
    provider: str
    model: str
    began_ms: int | None = None
    identity: str = ""  # see `Replied`


class RequestFailed(Event, frozen=True):
    """A model request ended without a message. With no error type it was cancelled."""

    error_type: str | None
    first_chunk_ms: int | None = None
    usage: Usage | None = None


class RetryScheduled(Event, frozen=True):
    retry: int
    delay_ms: float
    error_type: str | None


class RetryStarted(Event, frozen=True):
    pass


class ToolStarted(Event, frozen=True):
    """A model writes `name`, so it counts as text until the tool is `known` or its result shows that it exists."""

    call_id: str
    name: str
    kind: ToolKind
    fingerprint: int = 0  # equal for calls that ask for the same thing
    argument_chars: int = 0
    subject: str = ""  # text: the start of a shell command, or the label given to a subagent
    parent_id: str | None = None
    arguments: str = ""  # text: only with content capture
    known: bool = False  # the agent has this tool built in, or offered it
    label: str = ""  # text: what the model says that the call is for
    began_ms: int | None = None  # for a call that is logged only after it began
    incidental: bool = False  # nested, in a format that logs only some such calls, so reports count its parent alone


class ToolEnded(Event, frozen=True):
    call_id: str
    error_type: str | None = None
    child_id: str | None = None  # the session that the call started
    output: str = ""  # text: the start of the result
    output_chars: int = 0  # roughly
    exists: bool = True  # False where the result does not show that there is such a tool
    ended_ms: int | None = None  # for a result that is logged only after the call ended


class JobChanged(Event, frozen=True):
    """A process that a tool call owns began or ended."""

    call_id: str
    running: bool


class ApprovalAsked(Event, frozen=True):
    approval_id: str
    call_id: str | None


class ApprovalDecided(Event, frozen=True):
    approval_id: str
    outcome: str


class Waited(Event, frozen=True):
    """The turn waited for a person up to now, which the log shows only afterwards."""

    since_ms: int


class PlanChanged(Event, frozen=True):
    total: int
    done: int


class CompactionStarted(Event, frozen=True):
    compaction_id: str
    began_ms: int | None = None  # for a compaction that is logged only when it is over


class CompactionAnswered(Event, frozen=True):
    compaction_id: str
    usage: Usage | None
    provider: str
    model: str


class CompactionEnded(Event, frozen=True):
    compaction_id: str
    failed: bool


class Labelled(Event, frozen=True):
    """The label that a subagent's parent gave it."""

    label: str  # text
