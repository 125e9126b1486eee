"""What is new. Only that is counted, forecast from its start and announced; the rest is history."""

from collections.abc import Hashable

from cvp_exporter.clock import Clock
from cvp_exporter.store.marks import Sleeps, TurnMarks
from cvp_exporter.turns.clock import JITTER_MS, MIN_SLEEP_MS, slept_ms
from cvp_exporter.turns.state import Turn

MAX_AGE_MS = 24 * 3_600_000  # no writer's clock is further behind ours: older rows are being copied in
NEWS_MS = 600_000
SLACK_MS = 60_000
LATE_ROW_MS = 30_000  # a row that comes later than this after its stamp was stamped by another clock
MAX_OPEN_TURNS = 10_000


class _Seen(set[Hashable]):
    before_restart_ms: int | None  # how far the turn had been read then


class Newness:
    """Rows that are appended while we follow a log are new, even if their writer's clock differs from ours.

    At the first reading of a file, order cannot tell, so there the rows stamped since our start, and within a day,
    are. In either case a row is new only once, however many copies, readings and restarts bring it.
    """

    def __init__(self, clock: Clock, marks: TurnMarks, sleeps: Sleeps, started_ms: int) -> None:
        self.starting = True  # until the logs that were there at the start have been read
        self.lead_ms = 0  # of the steady clock over the wall clock
        self._clock, self._marks, self._sleeps = clock, marks, sleeps
        self._started_ms, self._wall_ms = started_ms, clock.wall_ms()
        self._seen: dict[str, _Seen] = {}  # by open turn

    @property
    def _since_ms(self) -> int:
        return max(self._started_ms, self._wall_ms - MAX_AGE_MS)

    def read_clock(self) -> None:
        """Call at the start of each round, before any row is read."""
        self._clock.beat()
        before_ms, self._wall_ms = self._wall_ms, self._clock.wall_ms()
        step_ms = self._wall_ms + self.lead_ms - self._clock.steady_ms()
        if abs(step_ms) > JITTER_MS:
            self.lead_ms -= step_ms
            self._started_ms = min(self._started_ms, before_ms + step_ms, self._wall_ms)
            if step_ms >= MIN_SLEEP_MS:
                self._sleeps.add(before_ms, before_ms + step_ms)

    def offset_by_stamp(self, turn: Turn) -> int:
        """Of the steady clock over a turn's, where only its last stamp says how long it has been silent."""
        offset_ms = self.lead_ms - turn.shift_ms + slept_ms(turn, self._wall_ms, self._sleeps)
        lag_ms = self._clock.steady_ms() - turn.last_ms
        return offset_ms if lag_ms - offset_ms >= -JITTER_MS else lag_ms

    def offset_of_fresh(self, turn: Turn, standing_ms: int) -> int:
        """The same for a turn whose last row has just come, so that its silence starts now whatever the stamp."""
        lag_ms = self._clock.steady_ms() - turn.last_ms
        offsets = self.lead_ms - turn.shift_ms, standing_ms
        return next((each for each in offsets if -JITTER_MS <= lag_ms - each <= LATE_ROW_MS), lag_ms)

    def is_recent(self, stamp_ms: int) -> bool:
        """What was on disk at the start and bears a later stamp was written by a clock that was ahead."""
        return self._since_ms <= stamp_ms and (not self.starting or stamp_ms <= self._wall_ms + SLACK_MS)

    def is_late(self, stamp_ms: int, appended_up_to_ms: int | None) -> bool:
        """Whether a row has been long on its way. It still counts, but is no news any more.

        Appended rows are held against the last that came with them, since their writer's clock may be behind ours.
        """
        return stamp_ms < min(appended_up_to_ms or self._wall_ms, self._wall_ms) - NEWS_MS

    def may_run(self, stamp_ms: int) -> bool:
        return stamp_ms >= self._wall_ms - MAX_AGE_MS

    def is_present(self, stamp_ms: int, appended: bool) -> bool:
        return self.may_run(stamp_ms) if appended else self.is_recent(stamp_ms)

    def is_being_copied(self, stamp_ms: int, stamps_passed_ms: int, passed_ms: int) -> bool:
        """A log that grows by rows from before our start, faster than time passes, is history too."""
        return stamp_ms < self._since_ms and stamps_passed_ms > passed_ms + SLACK_MS

    def is_unknown(self, turn: Turn) -> bool:
        """Whether no reading has met this turn before."""
        return (mark := self._marks.of(turn.uid)).seen_ms is None and mark.ended_ms is None

    def has_ended(self, turn: Turn) -> bool:
        """Once already, whether or not it has gone on since."""
        return self._marks.of(turn.uid).ended_ms is not None

    def is_current(self, turn: Turn) -> bool:
        """False for a reading that has not come past all that was known of the turn when it ended."""
        return turn.event_ms > self._marks.of(turn.uid).told_ms

    def first_time(self, uid: str, what: Hashable, time_ms: int, logged_ms: int | None = None) -> bool:
        """Whether this is the first reading to bring something of a turn. `logged_ms` is when it became complete."""
        if self._marks.is_behind(uid, time_ms) or what in (seen := self._seen_of(uid)):
            return False
        seen.add(what)
        return seen.before_restart_ms is None or (logged_ms or time_ms) > seen.before_restart_ms

    def read_up_to(self, turn: Turn) -> None:
        self._seen_of(turn.uid)
        self._marks.saw_waits(turn)
        self._marks.change(turn.uid, seen_ms=max(turn.last_ms, self._marks.of(turn.uid).seen_ms or 0))

    def ended(self, turn: Turn, by_its_log: bool) -> bool:
        """Whether this ending is new."""
        new = self.is_current(turn)
        self._seen.pop(turn.uid, None)
        self._marks.saw_waits(turn)
        self._marks.saw_end(turn.uid, turn.last_ms)
        if by_its_log:  # if a copy stops short of this, its writer's exit proves nothing
            self._marks.change(turn.uid, holder=None)
        return new

    def found_in_history(self, turn: Turn) -> None:
        if self.is_unknown(turn) and not self._since_ms <= turn.last_ms <= self._wall_ms + SLACK_MS:
            self._marks.saw_end(turn.uid, turn.last_ms)

    def _seen_of(self, uid: str) -> _Seen:
        if (seen := self._seen.get(uid)) is None:
            seen = self._seen[uid] = _Seen()
            seen.before_restart_ms = self._marks.of(uid).seen_ms
            if len(self._seen) > MAX_OPEN_TURNS:
                del self._seen[next(iter(self._seen))]
        return seen
