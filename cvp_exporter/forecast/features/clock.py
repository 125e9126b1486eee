"""Features of the time so far, and of the user's earlier turns that ran at least this long."""

from bisect import bisect_left
from collections.abc import Sequence
from math import nan

from msgspec import Struct

from cvp_exporter.forecast.features.step import reply_of
from cvp_exporter.forecast.history import Habits, beyond
from cvp_exporter.turns.state import Turn


class Clock(Struct, frozen=True, gc=False, kw_only=True):
    elapsed: float
    step_elapsed: float
    since_event: float
    step_overdue: float
    pace: float
    pace_vs_user: float
    think_vs_user: float
    think_vs_last_steps: float  # a request's time so far, in units of this user's final answers


class Earlier(Struct, frozen=True, gc=False, kw_only=True):
    user_left: float
    user_left_low: float
    user_left_high: float
    user_share_longer: float
    user_turns: float
    recent_left: float
    session_left: float
    user_steps_left: float
    user_steps_left_seconds: float
    user_last_step_seconds: float
    recent_vs_user: float
    prompt_vs_user: float


def clock(turn: Turn, now_ms: int, per_ms: float, user: Habits) -> Clock:
    elapsed, step = turn.work_ms(now_ms) * per_ms, turn.step
    since_event = elapsed - turn.work_event_ms * per_ms
    step_elapsed = since_event if step is None else elapsed - step.work_start_ms * per_ms
    if step is not None and step.reply is not reply_of(step):
        since_event = step_elapsed
    thinking = nan if step is not None and step.calls else step_elapsed
    pace = elapsed / (turn.steps + 1)
    return Clock(
        elapsed=elapsed,
        step_elapsed=step_elapsed,
        since_event=since_event,
        step_overdue=step_elapsed / user.step_seconds,
        pace=pace,
        pace_vs_user=pace / user.step_seconds,
        think_vs_user=thinking / user.think_seconds,
        think_vs_last_steps=thinking / (user.last_step_seconds + 0.1),
    )


def earlier(elapsed: float, steps: int, prompt_chars: float, user: Habits, session_seconds: Sequence[float]) -> Earlier:
    lengths = user.seconds
    first, count = bisect_left(lengths, elapsed), len(lengths)
    fifth, steps_left = (count - first) // 5, beyond(user.steps, steps + 1) + 1
    return Earlier(
        user_left=beyond(lengths, elapsed),
        user_left_low=lengths[first + fifth] - elapsed if first < count else nan,
        user_left_high=lengths[-1 - fifth] - elapsed if first < count else nan,
        user_share_longer=(count - first + 1) / (count + 2) if count else nan,
        user_turns=min(count - first, 30),  # enough to trust them, and too few to tell users apart
        recent_left=beyond(user.recent_seconds, elapsed),
        session_left=beyond(session_seconds, elapsed),
        user_steps_left=steps_left,
        user_steps_left_seconds=steps_left * (elapsed + 2 * user.step_seconds) / (steps + 3),
        user_last_step_seconds=user.last_step_seconds,
        recent_vs_user=user.recent_ratio,
        prompt_vs_user=prompt_chars / user.prompt_chars,
    )
