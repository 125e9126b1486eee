"""The view of one running turn."""

from cvp_exporter.forecast.call_lengths import CallLengths, Usual
from cvp_exporter.forecast.track import Track
from cvp_exporter.learning.sessions import Session
from cvp_exporter.turns.state import LOOP_CALLS, Phase, ToolCall, Turn
from cvp_exporter.views.sessions import LiveView, Plan, SessionView, Tokens, cost_of

QUIET_ROWS_MS = 10_000  # rows that give no event are never further ahead of the last one that does
USUAL_CALLS = 3  # before their length is called usual

_FORECAST = {Phase.PREPARING, Phase.THINKING, Phase.TOOL}


def call_in_view(turn: Turn, lengths: CallLengths, now_ms: int) -> tuple[ToolCall | None, Usual | None, bool]:
    """A running call that is overdue, or else the latest one; its usual length; and whether it is overdue.

    A call is timed from the last result of its step, since it may have had to wait for that call.
    """
    call = usual = None
    if (step := turn.step) is not None:
        queued_ms = step.last_ended.work_end_ms if step.last_ended else 0
        first = next(iter(step.running.values()), None)
        for call in step.running.values():
            usual = lengths.usual(call.started)
            running_ms = turn.work_ms(now_ms) - max(call.work_start_ms, queued_ms)
            unqueued = call is first or call.started.parent_id is not None
            if usual is not None and unqueued and turn.waiting is None and usual.is_overdue(running_ms):
                return call, usual, True
    return call, usual, False


def live_view(
    session: Session,
    track: Track,
    *,
    phase: Phase,
    now_ms: int,
    lengths: CallLengths,
    subagents: int,
    title: str | None,
) -> LiveView:
    turn, info, own_ms = track.turn, session.info, max(now_ms - session.offset_ms, track.turn.last_ms)
    heard_ms = min(max(session.heard_ms + turn.shift_ms, turn.last_ms), turn.last_ms + QUIET_ROWS_MS, own_ms)
    work_ms = turn.work_ms(turn.last_ms if phase is Phase.LOST else own_ms)
    forecast = track.forecast if phase in _FORECAST else None
    call, usual, overdue = call_in_view(turn, lengths, own_ms)
    wait = turn.waiting if phase is Phase.WAITING else None
    view = SessionView(
        id=info.id,
        agent=info.agent,
        workspace=info.workspace,
        parent_id=info.parent_id if info.subagent else None,
        origin=turn.origin,
        phase=phase,
        turn=turn.number,
        steps=turn.steps,
        started_ms=turn.start_ms,
        updated_ms=heard_ms - turn.shift_ms,
        elapsed_s=work_ms / 1000,
        silence_s=(own_ms - heard_ms) / 1000,
        model=turn.model,
        tokens=Tokens(turn.input_tokens, turn.output_tokens),
        cost_usd=cost_of(turn),
        unpriced_tokens=turn.unpriced_tokens,
        soft_cuts=turn.soft_cuts,
        tool=call.name if call else None,
        tool_s=max(work_ms - call.work_start_ms, 0) / 1000 if call else None,
        usual_tool_s=usual.median_ms / 1000 if usual and usual.calls >= USUAL_CALLS else None,
        overdue=overdue and phase is not Phase.LOST,
        waiting_for=wait.wait if wait else None,
        waiting_s=max(own_ms - wait.start_ms, 0) / 1000 if wait else None,
        subagents=subagents,
        forecast=forecast,
        confidence=forecast.confidence if forecast else None,
        progress=track.progress,
        plan=Plan(turn.plan.done, turn.plan.total) if turn.plan and turn.plan.total else None,
        repeated_calls=turn.repeats,
        looping=turn.repeats >= LOOP_CALLS,
        title=title,
    )
    return LiveView(view, own_ms + session.offset_ms, track.forecast_at_s)
