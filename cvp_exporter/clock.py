"""The time, in the logs' unit."""

import time


def wall_clock() -> int:
    return time.time_ns() // 1_000_000
