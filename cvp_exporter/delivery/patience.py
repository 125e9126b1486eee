"""Wait for the backend, in the commands that end: long enough for a hiccup, and not for an outage."""

import time
from collections.abc import Callable

from cvp_exporter.delivery.outbox import Outbox
from cvp_exporter.telemetry.answers import Verdict

PATIENCE_S = 10  # without progress, where the backend has taken nothing yet or only some spans keep failing
PROVEN_PATIENCE_S = 40  # where it has taken spans, or is just slow
THROTTLED_PATIENCE_S = 150  # where it says when to come back


def deliver(
    outbox: Outbox,
    *,
    below_bytes: int = 0,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> bool:
    """Flush until the backlog is below that size, or else until no span waits. False if the backend is given up on."""
    waiting, since_s = len(outbox), clock()
    while not outbox.flush() and outbox.size >= below_bytes:
        if len(outbox) < waiting:
            waiting, since_s = len(outbox), clock()
        if clock() + outbox.due_in_s - since_s > _patience_s(outbox):
            return False
        sleep(outbox.due_in_s)
    return True


def _patience_s(outbox: Outbox) -> float:
    if (problem := outbox.problem) is None:
        return PATIENCE_S
    if problem.verdict is Verdict.MISCONFIGURED and not outbox.accepted:
        return 0
    if problem.retry_after_s:
        return THROTTLED_PATIENCE_S
    return PROVEN_PATIENCE_S if problem.verdict is Verdict.SLOW or (outbox.accepted and outbox.size) else PATIENCE_S
