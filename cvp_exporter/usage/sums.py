"""The terms of a report: what it covers, how it is grouped, and its figures."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

from msgspec import UNSET, Struct, UnsetType


class Grouping(StrEnum):
    DAY = "day"
    AGENT = "agent"
    WORKSPACE = "workspace"
    MODEL = "model"
    SESSION = "session"


class Scope(Struct, frozen=True, kw_only=True):
    """Everything, unless narrowed. A turn belongs to the time of its start, and each call to its own."""

    since_ms: int | None = None
    until_ms: int | None = None  # the first instant that is left out
    agents: Sequence[str] = ()
    workspace: str | None = None
    session: str | None = None  # the agent's own id
    homes: Sequence[Path] = ()  # folders or logs, which need not exist any more


class Row(Struct, kw_only=True):
    day: str | UnsetType = UNSET
    agent: str | UnsetType = UNSET
    workspace: str | UnsetType = UNSET
    model: str | UnsetType = UNSET
    session: str | UnsetType = UNSET
    turns: int = 0
    steps: int = 0
    tool_calls: int = 0
    input_tokens: int = 0  # cache included
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0  # None where there are tokens, and none has a price
    unpriced_tokens: int = 0
    model_s: float = 0
    tool_s: float = 0
    waiting_s: float = 0
    subagent_s: float = 0  # the part of `tool_s` in calls that ran a subagent


FIGURES = tuple(name for name in Row.__struct_fields__ if name not in set(Grouping))


class Report(Struct, frozen=True):
    rows: list[Row]
    total: Row
    open_turns: int = 0  # they are not among `turns`, but what they have done so far is counted
    unpriced_models: list[str] = []
