"""When to rebuild the model. `run`, `replay` and `evaluate` all follow this."""

from enum import StrEnum

from msgspec import Struct

COOL_DOWN_S = 3600
MIN_TURNS = 36  # for a trial
RETRY_TURNS = 12  # at least, between trials while a drift lasts
LONG_HISTORY_TURNS = 150  # from which new trees are tried, drift or not
PERIOD_TURNS = 500  # after which they are tried again: every stored turn is new by then
FOLLOW_UP_TURNS = 60  # after a new model, whose level goes stale as the features catch up with a change


class Cause(StrEnum):
    DRIFT = "drift"
    ROUTINE = "routine"
    MANUAL = "manual"


class Order(Struct, frozen=True):
    cause: Cause
    turns: int  # how many of the latest to rebuild from


class RebuildPolicy(Struct):
    """It counts learned turns, and seconds that its caller has seen pass. It never reads a clock."""

    turns: int = 0
    drift_from: int | None = None  # the count at which the drift began, for as long as it lasts
    retry_at: int = 0
    routine_at: int = LONG_HISTORY_TURNS
    rested_s: float | None = None  # since the last trial, if there was one

    @property
    def pending(self) -> bool:
        return self.drift_from is not None or self._routine_is_due

    @property
    def _routine_is_due(self) -> bool:
        return self.turns >= self.routine_at

    def drifted(self, turns_ago: int) -> None:
        self.drift_from = max(self.turns - turns_ago, 0)
        self.retry_at = self.drift_from + MIN_TURNS

    def caught_up(self, first: bool) -> None:
        """A first start tries all of a long history at once, which serves better than a drift somewhere in it."""
        if first and self._routine_is_due:
            self.drift_from = None

    def rest(self, seconds: float) -> None:
        if self.rested_s is not None:
            self.rested_s += max(seconds, 0)

    def due(self, cool_down_s: float) -> Order | None:
        if self.rested_s is not None and self.rested_s < cool_down_s:
            return None
        if self.drift_from is not None:
            return Order(Cause.DRIFT, self.turns - self.drift_from) if self.turns >= self.retry_at else None
        return Order(Cause.ROUTINE, self.turns) if self._routine_is_due else None

    def tried(self, order: Order, drift_is_over: bool = False) -> None:
        """Unless the drift is over or a model is adopted, another trial follows with more turns."""
        self.rested_s = 0
        if order.cause is Cause.ROUTINE:
            self.routine_at = self.turns + PERIOD_TURNS
            return
        self.retry_at = self.turns + max(RETRY_TURNS, order.turns // 8)
        self.routine_at = max(self.routine_at, self.turns + FOLLOW_UP_TURNS)
        if drift_is_over:
            self._settle()

    def adopted(self) -> None:
        self.routine_at = self.turns + FOLLOW_UP_TURNS
        self._settle()

    def _settle(self) -> None:
        """A drift that began too lately to have been on trial still stands."""
        if self.drift_from is not None and self.turns - self.drift_from >= MIN_TURNS:
            self.drift_from = None
