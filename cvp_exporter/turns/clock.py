"""A turn's clocks. They follow the log's stamps, but neither run backwards nor stand still when those do."""

from collections.abc import Sequence

from cvp_exporter.turns.state import Turn

JITTER_MS = 1000  # a smaller step back is no step of the clock
WILD_MS = 366 * 86_400_000  # no turn is silent for this long
ABANDONED_MS = 7 * 86_400_000  # silence that ends a turn, unless a row follows after all
MIN_SLEEP_MS = 5000

Sleeps = Sequence[tuple[int, int]]  # when this machine slept, by its wall clock


def time_of(turn: Turn, stamp_ms: int) -> int:
    """Where a stamp falls on the turn's clock."""
    gap_ms, shifted_gap_ms = stamp_ms - turn.last_ms, stamp_ms + turn.shift_ms - turn.last_ms
    return turn.last_ms + max(0, min((gap for gap in (gap_ms, shifted_gap_ms) if _plausible(gap)), default=0))


def is_abandoned(turn: Turn, now_ms: int) -> bool:
    """By its last stamp and our wall clock."""
    return now_ms - (turn.last_ms - turn.shift_ms) >= ABANDONED_MS


def slept_ms(turn: Turn, stamp_ms: int, sleeps: Sleeps) -> int:
    """Since the turn's last row. A writer that logged during our sleep was on another machine, and awake."""
    last_ms, total_ms = turn.last_ms - turn.shift_ms, 0
    for start_ms, end_ms in sleeps:
        if (overlap_ms := min(end_ms, stamp_ms) - max(start_ms, last_ms)) > max(0, end_ms - start_ms - MIN_SLEEP_MS):
            total_ms += overlap_ms
    return total_ms


def advance(turn: Turn, stamp_ms: int, sleeps: Sleeps) -> None:
    gap_ms = stamp_ms - turn.last_ms
    if not 0 <= gap_ms < (MIN_SLEEP_MS if sleeps else ABANDONED_MS) or turn.shift_ms or turn.pauses or turn.waiting_for:
        gap_ms = _pass_time(turn, stamp_ms, sleeps)
    else:
        turn.last_ms = stamp_ms
    if gap_ms > turn.longest_silence_ms:
        turn.longest_silence_ms = gap_ms


def _pass_time(turn: Turn, stamp_ms: int, sleeps: Sleeps) -> int:
    """Returns the part of it that was work."""
    now_ms = time_of(turn, stamp_ms)
    gap_ms = now_ms - turn.last_ms
    asleep_ms = gap_ms if gap_ms > ABANDONED_MS else min(slept_ms(turn, stamp_ms, sleeps), gap_ms)
    waiting_ms = min(gap_ms if turn.waiting_for else turn.paused_ms(now_ms), gap_ms - asleep_ms)
    if abs(now_ms - stamp_ms - turn.shift_ms) > JITTER_MS:
        turn.shift_ms, turn.irregular = now_ms - stamp_ms, True
    turn.last_ms = now_ms
    turn.slept_ms += asleep_ms
    turn.waited_ms += waiting_ms
    turn.pauses = [pause for pause in turn.pauses if pause.end_ms > now_ms]
    return gap_ms - asleep_ms - waiting_ms


def _plausible(gap_ms: int) -> bool:
    return -JITTER_MS <= gap_ms < WILD_MS
