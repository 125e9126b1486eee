"""How much to send at once, and how long to wait after a failure."""

from math import inf
from random import Random

from cvp_exporter.telemetry.answers import Verdict

MAX_BATCH_SPANS = 4096
FIRST_PAUSE_S = 0.5
MAX_PAUSE_S = 30
SHORTEST_TIMEOUT_S = 1  # a gateway that gives up sooner has not waited for the backend's work
FORGETTING = 1.04  # of a time-out, with each success, so that one bad moment does not keep requests small for good


class BatchSize:
    """It doubles with success and halves with failure, and so finds what a slow or choosy backend can take."""

    def __init__(self) -> None:
        self.spans = MAX_BATCH_SPANS
        self._timeout_s = inf  # how long the last request that timed out was given
        self._failed_before = False

    def succeeded(self, spans: int, took_s: float) -> None:
        if took_s < self._timeout_s / 3:
            self.spans = min(max(self.spans, 2 * spans), MAX_BATCH_SPANS)
        self._timeout_s *= FORGETTING
        self._failed_before = False

    def failed(self, spans: int, verdict: Verdict, took_s: float) -> bool:
        """True if the request is not worth repeating as it is. Most kinds of failure may be chance the first time."""
        if verdict not in (Verdict.INVALID, Verdict.SLOW) and not self._failed_before:
            self._failed_before = True
            return False
        timed_out = verdict is Verdict.SLOW and took_s >= SHORTEST_TIMEOUT_S
        if timed_out:
            self._timeout_s = took_s
        self.spans, self._failed_before = max(spans // (4 if timed_out else 2), 1), False
        return True


class Pause:
    """Exponential back-off with jitter."""

    def __init__(self, random: Random) -> None:
        self.until_s = -inf
        self._random, self._length_s = random, FIRST_PAUSE_S

    def lengthen(self, now_s: float) -> None:
        self.until_s = now_s + self._length_s * self._random.uniform(0.8, 1.2)
        self._length_s = min(2 * self._length_s, MAX_PAUSE_S)

    def end(self) -> None:
        self.until_s, self._length_s = -inf, FIRST_PAUSE_S
