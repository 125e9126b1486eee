"""The parts of a transcript's rows that are read. The parser skips all the rest, which is most of the bytes.

One struct serves every type of row: `type` often follows the message, so a tagged union would scan that twice.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, TypeVar, cast

from msgspec import Meta, Raw, Struct, json

from cvp_exporter.events import Usage
from cvp_exporter.sources.lenient import BAD_JSON, lenient, mend_surrogates, salvage

NULL = Raw(b"null")
LAST_MS = 9_000_000_000_000  # later, nanoseconds overflow OTLP's 64 bits

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, le=1 << 40)]
Instant = Annotated[int, Meta(ge=0, lt=LAST_MS)]
Stamp = Annotated[datetime, Meta(tz=True)]


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = 0


class OutputDetails(Struct, gc=False):
    thinking_tokens: Count | None = 0


class Tokens(Struct, gc=False):
    input_tokens: Count | None = 0
    output_tokens: Count | None = 0
    cache_read_input_tokens: Count | None = 0
    cache_creation_input_tokens: Count | None = 0
    cache_creation: CacheWrites | None = None
    output_tokens_details: OutputDetails | None = None
    speed: str | None = None
    iterations: "list[Tokens] | None" = None
    type: str = ""  # of an iteration, as is `model`
    model: str | None = None

    def usage(self) -> Usage:
        read, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        writes, details = self.cache_creation, self.output_tokens_details
        return Usage(
            (self.input_tokens or 0) + read + written,
            self.output_tokens or 0,
            read,
            written,
            (details and details.thinking_tokens) or 0,
            min(writes.ephemeral_1h_input_tokens, written) if writes and writes.ephemeral_1h_input_tokens else 0,
            "fast" if self.speed == "fast" else "",
        )


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    thinking: Raw = NULL
    id: str = ""
    name: str = ""
    input: Raw = NULL
    tool_use_id: str = ""
    content: Raw = NULL
    is_error: bool | None = False


class Message(Struct, gc=False):
    id: str = ""
    model: str = ""
    content: list[Block] | str = ""
    stop_reason: str | None = None
    usage: Tokens | None = None


class InnerMessage(Struct, gc=False):
    id: str = ""
    model: str = ""
    usage: Tokens | None = None


class InnerRow(Struct, rename="camel", gc=False):
    """A subagent's row, as its parent's log repeats it."""

    message: InnerMessage | None = None
    request_id: str | None = None


class Progress(Struct, rename="camel", gc=False):
    hook_event: str = ""
    agent_id: str = ""
    message: InnerRow | str | None = None


class Attachment(Struct, rename="camel", gc=False):
    type: str = ""
    command_mode: str = "prompt"
    prompt: Raw = NULL


class Decision(Struct, rename="camel", gc=False):
    decision: str = ""
    source: str = ""
    reason_type: str | None = None


class Origin(Struct, gc=False):
    kind: str = ""


class Position(Struct, rename="camel", gc=False):
    turn_index: int | None = None


class Params(Struct, gc=False):
    model: str = ""


class Declined(Struct, gc=False):
    id: str = ""


class Compaction(Struct, rename="camel", gc=False):
    trigger: str = ""
    duration_ms: Count = 0


class Row(Struct, rename="camel", gc=False):
    type: str = ""
    uuid: str = ""
    timestamp: Stamp | None = None
    message: Message | None = None
    request_id: str | None = None
    request_session_id: str = ""
    tool_use_result: Raw = NULL
    data: Progress | None = None
    subtype: str = ""
    is_meta: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False
    api_error_status: int | None = None
    error: Raw = NULL
    retry_attempt: Count = 0
    retry_in_ms: Annotated[float, Meta(ge=0, le=1e9)] = 0
    turn_origin: str = ""
    turn_position: Position | None = None
    origin: Origin | None = None
    tool_denial_kind: str | None = None
    permission_decision: Decision | None = None
    attachment: Attachment | None = None
    compact_metadata: Compaction | None = None
    query_source: str = ""
    params: Params | None = None
    tool_use_id: str = ""
    call: Declined | None = None


class Identity(Struct, rename="camel", gc=False):
    """What a row says about its session. Only a file's first rows are read this way."""

    type: str = ""
    subtype: str = ""
    uuid: str = ""
    parent_uuid: str | None = None
    timestamp: Stamp | None = None
    session_id: str = ""
    forked_from: Raw = NULL
    agent_id: str = ""
    is_sidechain: bool = False
    cwd: str = ""
    version: str = ""


class MessageId(Struct, gc=False):
    id: str = ""


class Mark(Struct, rename="camel", gc=False):
    """What shows that a row is a copy."""

    uuid: str = ""
    timestamp: Stamp | None = None
    message: MessageId | None = None
    session_id: str = ""
    request_session_id: str = ""


class Failure(Struct, gc=False):
    status: int | None = None


def time_ms(stamp: datetime | None) -> int:
    """0 for a stamp that is missing or cannot be true."""
    return ms if stamp is not None and 0 < (ms := round(stamp.timestamp() * 1000)) < LAST_MS else 0


def text_of(content: str | list[Block]) -> str:
    return content if isinstance(content, str) else "\n".join([block.text for block in content if block.text])


def blocks_of(content: str | list[Block]) -> list[Block]:
    return [Block("text", content)] if isinstance(content, str) else content


def text_in(raw: Raw) -> str:
    return text_of(_content(raw))


def tolerant(kind: type[T]) -> Callable[[bytes | Raw], T | None]:
    """A decoder that leaves out odd values, and gives None for what is no JSON object."""
    decode = json.Decoder(kind).decode

    def attempt(line: bytes | Raw) -> T | None:
        try:
            return decode(line)
        except BAD_JSON:
            try:
                return cast(T, salvage(mended(bytes(line)), kind))
            except BAD_JSON:
                return None

    return attempt


def mended(line: bytes) -> bytes:
    return mend_surrogates(line).decode(errors="replace").encode()


_content: Callable[[Raw], str | list[Block]] = lenient(cast(Any, str | list[Block]), "")
decoder = json.Decoder(Row)
