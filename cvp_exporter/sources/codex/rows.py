"""The shape of a rollout's rows, from Codex 0.98 on. Fields that are not declared here are skipped unparsed.

Not every payload names its type, so one struct has the fields of all of them.
"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

# OTLP holds nanoseconds, and counts, in 64 bits.
MAX_TIME_MS = 9_000_000_000_000
TimeMs = Annotated[int, Meta(ge=0, le=MAX_TIME_MS)]
Count = Annotated[int, Meta(ge=0, le=1 << 40)]
Stamp = Annotated[datetime, Meta(tz=True)]
NOTHING = Raw(b"null")


class Part(Struct, gc=False):
    pass


class Session(Part):
    id: str = ""
    timestamp: Stamp | None = None
    cwd: str = ""
    cli_version: str = ""
    model_provider: str | None = None
    source: Any = None
    parent_thread_id: str | None = None
    forked_from_id: str | None = None
    agent_path: str | None = None
    history_mode: str | None = None
    history_base: Any = None
    subagent_history_start_ordinal: int | None = None


class Header(Part):
    timestamp: Stamp | None = None
    type: str = ""
    payload: Session | None = None


class Tokens(Part):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    reasoning_output_tokens: Count = 0


class Counters(Part):
    total_token_usage: Tokens | None = None
    last_token_usage: Tokens | None = None


class Block(Part):
    text: str = ""


class Duration(Part):
    secs: Count = 0
    nanos: Count = 0


class ThreadSettings(Part):
    service_tier: str | None = None


class Attribution(Part):
    turn_trigger: str | None = None


class Item(Part):
    """Something that has ended: the `item` of a newer row, or the whole payload of an older one."""

    type: str = ""
    id: str | None = None
    call_id: str | None = None
    event_id: str | None = None
    content: Raw = NOTHING
    status: Any = None
    exit_code: int | None = None
    duration: Duration | None = None
    command: Raw = NOTHING
    aggregated_output: Raw = NOTHING
    server: str = ""
    tool: str = ""
    invocation: "Item | None" = None
    result: Raw = NOTHING
    kind: str = ""
    agent_thread_id: str | None = None
    new_thread_id: str | None = None
    receiver_thread_ids: tuple[str, ...] = ()


class Payload(Item):
    turn_id: str | None = None
    turn_attribution: Attribution | None = None
    started_at: int | None = None  # in seconds
    role: str = ""
    phase: str | None = None
    name: str = ""
    namespace: str | None = None
    arguments: Any = None
    input: str = ""
    action: Raw = NOTHING
    output: str | list[Block] | None = None  # half of all bytes, which are thus scanned only once
    summary: Raw = NOTHING
    message: Raw = NOTHING
    last_agent_message: Raw = NOTHING
    info: Counters | None = None
    usage: Tokens | None = None
    response_id: str | None = None
    model: str | None = None
    approval_policy: Any = None
    approvals_reviewer: str | None = None
    thread_settings: ThreadSettings | None = None
    item: Item | None = None
    started_at_ms: TimeMs | None = None
    completed_at_ms: TimeMs | None = None
    error: Any = None
    codex_error_info: Any = None
    trigger_turn: bool = False


class Row(Part):
    type: str
    payload: Payload
    timestamp: Stamp | None = None
    ordinal: int | None = None


def time_of(stamp: datetime | None, default_ms: int) -> int:
    if stamp is None:
        return default_ms
    time_ms = int(stamp.timestamp() * 1000 + 0.5)
    return time_ms if 0 <= time_ms <= MAX_TIME_MS else default_ms
