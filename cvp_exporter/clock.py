"""The time, in the logs' unit."""

import time
from typing import Protocol

FROZEN_MS = 60_000  # the loop runs every second, so after a longer gap the machine was asleep or paused


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


class Clock(Protocol):
    def wall_ms(self) -> int: ...

    def steady_ms(self) -> int:
        """It starts out as the wall clock, but takes no steps and stands still during sleep."""

    def beat(self) -> None:
        """The loop has run."""


class SystemClock:
    def __init__(self) -> None:
        self._beat_ms = _monotonic_ms()
        self._lead_ms = wall_clock() - self._beat_ms

    def wall_ms(self) -> int:
        return wall_clock()

    def steady_ms(self) -> int:
        return _monotonic_ms() + self._lead_ms

    def beat(self) -> None:
        """On Windows, and in a paused virtual machine, the monotonic clock runs on during sleep."""
        now_ms = _monotonic_ms()
        if now_ms - self._beat_ms > FROZEN_MS:
            self._lead_ms -= now_ms - self._beat_ms
        self._beat_ms = now_ms


def _monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000
