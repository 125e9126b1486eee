"""The shape of dsh's rows in formats v0 to v4. Fields that are not declared here are skipped unparsed."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

# OTLP holds nanoseconds, and counts, in 64 bits.
TimeMs = Annotated[int, Meta(ge=0, le=9_000_000_000_000)]
Count = Annotated[int, Meta(ge=0, le=1 << 40)]
NOTHING = Raw(b"null")


class Part(Struct, rename="camel", gc=False):
    pass


class Header(Part):
    type: str
    id: Annotated[str, Meta(min_length=1)]
    version: int = 0
    created_at: TimeMs = 0
    cwd: str | None = None
    parent_session: str | None = None
    origin: str | None = None
    is_seeded: bool = False
    seed_length: int = 0


class Failure(Part):
    code: Any = None
    message: Any = None


class Reason(Part):
    kind: str = ""
    error: Failure | str | None = None
    failure: Failure | None = None
    code: Any = None  # early v0 has no nested failure


class Tokens(Part):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class Response(Part):
    response_model: str | None = None


class ReplayState(Response):
    response: Response | None = None


class Source(Part):
    kind: str = ""
    plugin: str | None = None
    call_id: str = ""
    provider: str = ""
    model: str = ""
    replay_state: ReplayState | str | list[Raw] | None = None  # each provider's adapter has its own


class Block(Part):
    type: str = ""
    text: str = ""


class Message(Part):
    id: str = ""
    content: list[Block] = []
    source: Source | None = None


class Steering(Message):
    message: Message | None = None


class Chunk(Part):
    type: str = ""
    reason: Reason | None = None
    usage: Tokens | None = None


class StreamEntry(Part):
    time: TimeMs | None = None
    time0: TimeMs | None = None
    chunk: Chunk | None = None


class Answer(Part):
    message: Message | None = None
    usage: Tokens | None = None
    stream: tuple[StreamEntry, ...] = ()
    interrupted: bool = False
    content: list[Block] | None = None  # early v0 has these two in place of `message`
    provenance: Source | None = None


class ResultBlock(Part):
    text: str = ""
    content: tuple[Block, ...] = ()  # v0 to v3 nest the output one level down
    is_error: bool = False


class ResultMessage(Part):
    source: Source | None = None
    tool_call_id: str = ""
    content: tuple[ResultBlock, ...] = ()
    is_error: bool = False


class Result(ResultMessage):
    """In early v0 it is the message itself."""

    message: ResultMessage | None = None
    call_id: str = ""
    error: Failure | None = None


class Call(Part):
    call_id: str
    name: str = ""
    arguments: str = ""


class Arguments(Part):
    command: str = ""
    description: str = ""


class NestedCall(Part):
    sub_call_id: str
    parent_call_id: str
    name: str = ""
    arguments: Any = None


class NestedResult(Part):
    sub_call_id: str
    is_error: bool = False
    error: Failure | None = None
    content: tuple[ResultBlock, ...] = ()


class Place(Part):
    turn: Count
    step: Count = 0
    reason: Reason | None = None


class Route(Part):
    provider: str = ""
    model: str = ""


class Tool(Part):
    name: str = ""


class Request(Part):
    tools: tuple[Tool, ...] = ()


class RequestHeader(Part):
    header: Request | None = None


class Retry(Part):
    retry: Count = 0
    delay_ms: float = 0
    failure: Failure | None = None


class Job(Part):
    tool_call: Source | None = None


class Todo(Part):
    status: str = ""


class Plan(Part):
    todos: tuple[Todo, ...] = ()


class Approval(Part):
    id: str
    call_id: str | None = None
    outcome: str = ""


class Compaction(Route):
    compaction_id: str = ""
    usage: Tokens | None = None
    error: Raw = NOTHING


class Descriptor(Part):
    label: str | None = None


class SeedEnd(Part):
    inherited: bool = False


class Gaps(Part):
    dt: tuple[Count, ...] = ()


class ChunkData(Part):
    chunk: Chunk


class AnyRow(Part):
    """The envelope alone, for rows of a type that is not read."""

    type: str
    seq: int = 0
    time: TimeMs | None = None
