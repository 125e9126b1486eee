"""Sessions and turns as they are shown. Everything here is immutable, and free of text but for `title`."""

from msgspec import Struct, structs

from cvp_exporter.events import EndReason, Origin
from cvp_exporter.forecast.forecast import Confidence, Forecast
from cvp_exporter.turns.state import Phase, Turn, Wait

TITLE_CHARS = 100


class Plan(Struct, frozen=True, gc=False):
    done: int
    total: int


class Tokens(Struct, frozen=True, gc=False):
    input: int
    output: int


class SessionView(Struct, frozen=True, gc=False, kw_only=True):
    """A session's running turn or, in the phases `delegating` and `done`, its last one."""

    id: str
    agent: str
    workspace: str
    parent_id: str | None
    origin: Origin
    phase: Phase
    turn: int
    steps: int
    started_ms: int
    updated_ms: int  # the last sign of life, or the end
    elapsed_s: float
    model: str
    tokens: Tokens
    cost_usd: float | None = None  # None where no call has a price
    unpriced_tokens: int = 0
    soft_cuts: int
    silence_s: float = 0
    tool: str | None = None
    tool_s: float | None = None  # how long that call has run
    usual_tool_s: float | None = None  # and how long this user's like calls took
    overdue: bool = False
    waiting_for: Wait | None = None
    waiting_s: float | None = None
    subagents: int = 0  # that run
    forecast: Forecast | None = None
    confidence: Confidence | None = None
    progress: float = 1
    plan: Plan | None = None
    repeated_calls: int = 0
    looping: bool = False
    outcome: EndReason | None = None
    error_type: str | None = None
    title: str | None = None


class LiveView(Struct, frozen=True, gc=False):
    """A view as of `as_of_ms`. Later instants follow from the clock alone, so reading changes nothing."""

    view: SessionView
    as_of_ms: int
    forecast_at_s: float = 0  # the elapsed time that the forecast was made for

    def at(self, now_ms: int) -> SessionView:
        view, passed_s = self.view, (now_ms - self.as_of_ms) / 1000
        silence_s = max(view.silence_s + passed_s, 0)
        if view.waiting_s is not None:
            return structs.replace(view, silence_s=silence_s, waiting_s=max(view.waiting_s + passed_s, 0))
        if view.phase is Phase.DELEGATING or view.phase is Phase.LOST:
            return structs.replace(view, silence_s=silence_s)
        passed_s = silence_s - view.silence_s
        elapsed_s = round(view.elapsed_s + passed_s, 3)
        return structs.replace(
            view,
            silence_s=silence_s,
            elapsed_s=elapsed_s,
            tool_s=None if view.tool_s is None else view.tool_s + passed_s,
            forecast=view.forecast and view.forecast.after(round(elapsed_s - self.forecast_at_s, 3)),
        )


class Verdict(Struct, frozen=True, gc=False):
    """How a turn's forecasts did."""

    first_total_s: float  # the turn's length as forecast at its first tick
    coverage: float
    underestimation: float
    error_factor: float  # the typical ratio between forecast and truth


class TurnRecord(Struct, frozen=True, gc=False, kw_only=True):
    session: str
    agent: str
    workspace: str
    parent_id: str | None
    origin: Origin
    turn: int
    started_ms: int
    ended_ms: int
    working_s: float
    waiting_s: float = 0
    outcome: EndReason
    error_type: str | None
    steps: int
    tool_calls: int
    tool_errors: int
    model: str
    tokens: Tokens
    cost_usd: float | None = None
    unpriced_tokens: int = 0
    soft_cuts: int
    loops: int
    forecast: Verdict | None = None
    unscored: str | None = None

    def view(self, title: str | None = None) -> SessionView:
        return SessionView(
            id=self.session,
            agent=self.agent,
            workspace=self.workspace,
            parent_id=self.parent_id,
            origin=self.origin,
            phase=Phase.DONE,
            turn=self.turn,
            steps=self.steps,
            started_ms=self.started_ms,
            updated_ms=self.ended_ms,
            elapsed_s=self.working_s,
            model=self.model,
            tokens=self.tokens,
            cost_usd=self.cost_usd,
            unpriced_tokens=self.unpriced_tokens,
            soft_cuts=self.soft_cuts,
            outcome=self.outcome,
            error_type=self.error_type,
            title=title,
        )


class Status(Struct, frozen=True):
    version: str = ""
    model_id: str = ""
    model_source: str = ""
    coverage: float | None = None
    underestimation: float | None = None
    scored_turns: int = 0
    warming_up: bool = True
    simulated: bool = False
    time_scale: float = 1
    agents: tuple[str, ...] = ()  # whose homes were found
    missing_homes: tuple[str, ...] = ()  # the last part of each named home that does not exist


class Snapshot(Struct, frozen=True):
    sessions: list[SessionView]
    status: Status
    now_ms: int
    last_event_id: str = ""  # the feed resumes from here with what this snapshot does not hold


def title_of(turn: Turn) -> str | None:
    return turn.prompt.text.strip().partition("\n")[0][:TITLE_CHARS] if turn.prompt else None


def cost_of(turn: Turn) -> float | None:
    priced = turn.input_tokens + turn.output_tokens > turn.unpriced_tokens
    return round(turn.cost_usd, 6) if priced else None


def turn_record(turn: Turn, verdict: Verdict | None = None, unscored: str | None = None) -> TurnRecord:
    session = turn.session
    return TurnRecord(
        session=session.id,
        agent=session.agent,
        workspace=session.workspace,
        parent_id=session.parent_id if session.subagent else None,
        origin=turn.origin,
        turn=turn.number,
        started_ms=turn.start_ms,
        ended_ms=turn.last_ms,
        working_s=turn.work_event_ms / 1000,
        waiting_s=turn.waited_ms / 1000,
        outcome=turn.reason or EndReason.OTHER,
        error_type=turn.error_type,
        steps=turn.steps,
        tool_calls=turn.tool_calls,
        tool_errors=turn.tool_errors,
        model=turn.model,
        tokens=Tokens(turn.input_tokens, turn.output_tokens),
        cost_usd=cost_of(turn),
        unpriced_tokens=turn.unpriced_tokens,
        soft_cuts=turn.soft_cuts,
        loops=turn.loops,
        forecast=verdict,
        unscored=unscored,
    )
