"""Get spans accepted. None is given up unless the backend singles it out, and none holds up the others.

Requests shrink while they fail, which isolates a span that is at fault. That span is set aside and tried alone.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from math import inf
from random import Random

from msgspec import Struct

from cvp_exporter.delivery.pacing import BatchSize, Pause
from cvp_exporter.telemetry.answers import Answer, Backend, Verdict, describe_failure
from cvp_exporter.telemetry.encoding import Span

MAX_BATCH_BYTES = 1_000_000  # collectors refuse gRPC messages over 4 MiB, and nginx bodies over 1 MiB
FRAMING_BYTES = 4  # around each span in a request
ASIDE_BYTES = 16 << 20  # of spans set aside; any more count as backlog, which stops the reading of logs
FLUSH_S = 1  # a flush starts no request after this long, so that its progress can be recorded
LONE_FAILURES = 8  # spans that fail alone, one after another, before the backend is taken to be at fault
REFUSALS = 5  # of a span alone, before it is given up
REFUSALS_IF_FICKLE = 20  # once the backend has taken a span that it had refused
MAX_RETRY_AFTER_S = 600

_ABOUT_THE_REQUEST = Verdict.INVALID, Verdict.FAILED  # so another request is worth trying at once

log = logging.getLogger(__name__)


class _Suspect(Struct):
    """A span that failed alone."""

    span: Span
    accepted_before: int  # the outbox's count at its last failure
    refusals: int = 0  # as invalid, in a row
    outlasted: bool = False  # it was refused along with others, which were then accepted without it
    singled_out: bool = False  # others were accepted between two of its refusals

    def failed_again(self, verdict: Verdict, accepted: int) -> None:
        if verdict is Verdict.INVALID:
            self.singled_out |= self.refusals > 0 and accepted > self.accepted_before
            self.refusals += 1
        else:
            self.refusals, self.singled_out, self.outlasted = 0, False, False
        self.accepted_before = accepted


class Outbox:
    """Keeps what the backend has not taken. Not thread-safe: use it from one thread at a time."""

    def __init__(
        self, backend: Backend, *, clock: Callable[[], float] = time.monotonic, random: Random | None = None
    ) -> None:
        self.accepted = 0
        self.dropped = 0
        self.failures: Counter[Verdict] = Counter()
        self.problem: Answer | None = None  # the last failure, while it leaves spans waiting
        self._backend, self._clock, self._random = backend, clock, random or Random()
        self._queue: deque[Span] = deque()
        self._aside: deque[_Suspect] = deque()
        self._queue_bytes = self._aside_bytes = 0
        self._queue_pause, self._aside_pause = Pause(self._random), Pause(self._random)
        self._asked_until_s = -inf
        self._batch_size = BatchSize()
        self._lone_failures, self._refusals_needed = 0, REFUSALS
        self._last_refused: tuple[Span | None, int] = None, 0  # a batch's last span, and `accepted` at the time
        self._reported: set[str] = set()

    def __len__(self) -> int:
        return len(self._queue) + len(self._aside)

    def __iter__(self) -> Iterator[Span]:
        return chain(self._queue, (suspect.span for suspect in self._aside))

    @property
    def size(self) -> int:
        """The bytes of backlog, by which a caller decides whether to add more."""
        return self._queue_bytes + max(self._aside_bytes - ASIDE_BYTES, 0)

    @property
    def due_in_s(self) -> float:
        """Until a flush has something to do; infinite when no span waits."""
        queue_s = self._queue_pause.until_s if self._queue else inf
        aside_s = self._aside_pause.until_s if self._aside else inf
        return max(min(queue_s, aside_s), self._asked_until_s, now_s := self._clock()) - now_s

    def add(self, spans: Sequence[Span]) -> None:
        self._queue += spans
        self._queue_bytes += sum([len(span.encoded) for span in spans])

    def hurry(self) -> None:
        """End our own pauses, though not one that the backend asked for."""
        self._queue_pause.end()
        self._aside_pause.end()

    def flush(self) -> bool:
        """Send what is due, and say whether all is delivered."""
        deadline_s = self._clock() + FLUSH_S
        while self._queue and self._is_due(self._queue_pause) and self._clock() < deadline_s:
            self._send_batch()
        if self._aside and self._is_due(self._aside_pause):
            self._retry_suspects(self._clock() + FLUSH_S)
        self._report()
        return not len(self)

    def _is_due(self, pause: Pause) -> bool:
        return self._clock() >= max(pause.until_s, self._asked_until_s)

    def _send_batch(self) -> None:
        batch: list[Span] = []
        size = 0
        for span in islice(self._queue, self._batch_size.spans):
            if (size := size + len(span.encoded) + FRAMING_BYTES) > MAX_BATCH_BYTES and batch:
                break
            batch.append(span)
        answer, took_s = self._send(batch)
        if answer.verdict is Verdict.ACCEPTED:
            self._take(len(batch))
            self._batch_size.succeeded(len(batch), took_s)
            if any(suspect.refusals and not suspect.singled_out for suspect in self._aside):
                self._aside_pause.end()
            return
        if self._batch_size.failed(len(batch), answer.verdict, took_s) and len(batch) == 1:
            self._set_aside(batch[0], answer)
        elif answer.verdict is Verdict.INVALID:
            self._last_refused = batch[-1], self.accepted
        # A backend that has singled out spans before may well do so with many.
        if answer.verdict not in _ABOUT_THE_REQUEST or (self._lone_failures >= LONE_FAILURES and not self.dropped):
            self._lone_failures = min(self._lone_failures, 1)
            self._queue_pause.lengthen(self._clock())

    def _set_aside(self, span: Span, answer: Answer) -> None:
        refused, (last_refused, accepted_then) = answer.verdict is Verdict.INVALID, self._last_refused
        outlasted = refused and span is last_refused and self.accepted > accepted_then
        if not self._aside:
            self._aside_pause.end()
            self._aside_pause.lengthen(self._clock())
        self._aside.append(_Suspect(span, self.accepted, int(refused), outlasted))
        self._aside_bytes += self._take(1)
        self._lone_failures += 1
        if self._lone_failures > 1 and self._queue:  # a run of bad spans must not hide the good ones behind it
            self._queue.rotate(self._random.choice((1, self._random.randrange(len(self._queue)))))  # the newest, or any

    def _retry_suspects(self, deadline_s: float) -> None:
        in_doubt = 0
        for _ in range(len(self._aside)):
            suspect = self._aside[0]
            answer, _ = self._send([suspect.span])
            self._aside.rotate(-1)
            if answer.verdict is Verdict.ACCEPTED:
                self._acquit(self._aside.pop())
                return
            suspect.failed_again(answer.verdict, self.accepted)
            # The last span to wait has no others left to be compared with, but those that went before it.
            if not (suspect.singled_out or (suspect.outlasted and len(self) == 1)):
                in_doubt += 1
            elif suspect.refusals >= self._refusals_needed:
                self._aside_bytes -= len(self._aside.pop().span.encoded)
                self._drop(1, answer.detail)
            if answer.verdict not in _ABOUT_THE_REQUEST or in_doubt >= LONE_FAILURES or self._clock() > deadline_s:
                break
        if not in_doubt:
            self._aside_pause.end()
        self._aside_pause.lengthen(self._clock())

    def _acquit(self, accepted: _Suspect) -> None:
        """The backend took a span that had failed, so its failures proved nothing about the others either."""
        if accepted.refusals:
            self._refusals_needed = REFUSALS_IF_FICKLE
        self.add([suspect.span for suspect in self._aside])
        self._aside.clear()
        self._aside_bytes = 0

    def _take(self, count: int) -> int:
        size = sum([len(self._queue.popleft().encoded) for _ in range(count)])
        self._queue_bytes -= size
        return size

    def _send(self, spans: list[Span]) -> tuple[Answer, float]:
        """The answer, and the seconds that it took."""
        start_s = self._clock()
        try:
            answer = self._backend.send(spans)
        except Exception as error:
            answer = describe_failure(error)
        if answer.verdict is Verdict.ACCEPTED and answer.rejected >= len(spans):
            answer = Answer(Verdict.INVALID, "every span rejected")
        if answer.verdict is Verdict.ACCEPTED:
            self.accepted += len(spans) - answer.rejected
            self._drop(answer.rejected, "partial success")
            self._lone_failures = 0
            self._queue_pause.end()
        else:
            self.problem = answer
            self.failures[answer.verdict] += 1
            self._asked_until_s = self._clock() + min(answer.retry_after_s, MAX_RETRY_AFTER_S)
        return answer, self._clock() - start_s

    def _drop(self, count: int, cause: str) -> None:
        if count and not self.dropped:
            log.warning("The OTLP backend refused spans for good (%s); they are counted and skipped", cause)
        self.dropped += count

    def _report(self) -> None:
        """Once for each cause in an outage."""
        if not len(self):
            if self._reported:
                log.info("The OTLP backend takes spans again")
            self.problem = None
            self._reported.clear()
        elif self.problem is not None and self.problem.detail not in self._reported:
            self._reported.add(self.problem.detail)
            log.warning(
                "The OTLP backend does not take spans (%s). They wait, and are tried again", self.problem.advice
            )
