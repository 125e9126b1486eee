"""Get spans accepted, in batches of bounded size, without one bad span holding up the rest."""

import logging
import random
from collections.abc import Iterator, Sequence

from msgspec import Struct
from opentelemetry.sdk.trace import ReadableSpan

from cvp_exporter.telemetry.otlp import Answer, Backend, Verdict

MAX_BATCH_BYTES = 1 << 20  # collectors refuse gRPC messages over 4 MiB, and nginx bodies over 1 MiB
SPAN_BYTES = 1500  # more than any span's fixed part
EVENT_BYTES = 250
MAX_STRIKES = 6
FIRST_PAUSE_S = 0.5
MAX_PAUSE_S = 30
MAX_RETRY_AFTER_S = 600

log = logging.getLogger(__name__)


def size_bound(span: ReadableSpan, capture: bool) -> int:
    """At least the span's encoded size, for names of ordinary length, without encoding it."""
    texts = (span.attributes or {}).values() if capture else ()
    return SPAN_BYTES + EVENT_BYTES * len(span.events) + sum(4 * len(text) for text in texts if isinstance(text, str))


class _Batch(Struct):
    spans: list[ReadableSpan]
    size: int = 0
    failures: int = 0
    strikes: int = 0  # failures with other spans accepted in between
    accepted_before: int = -1


class Outbox:
    """Keeps what the backend has not taken. Not thread-safe: use it from one thread at a time."""

    def __init__(self, backend: Backend, capture: bool = False) -> None:
        self.accepted = 0
        self.dropped = 0
        self.failures = dict.fromkeys([verdict for verdict in Verdict if verdict is not Verdict.ACCEPTED], 0)
        self.problem: Answer | None = None  # why the last flush left spans behind
        self._backend = backend
        self._capture = capture
        self._batches: list[_Batch] = []

    def __len__(self) -> int:
        return sum(len(batch.spans) for batch in self._batches)

    def __iter__(self) -> Iterator[ReadableSpan]:
        return (span for batch in self._batches for span in batch.spans)

    @property
    def size(self) -> int:
        return sum(batch.size for batch in self._batches)

    def add(self, spans: Sequence[ReadableSpan]) -> None:
        """These spans stay in one batch if they fit."""
        sizes = [size_bound(span, self._capture) for span in spans]
        batch = self._batches[-1] if self._batches else None
        if batch is not None and (batch.failures or batch.size + sum(sizes) > MAX_BATCH_BYTES):
            batch = None
        for span, size in zip(spans, sizes, strict=True):
            if batch is None or batch.size + size > MAX_BATCH_BYTES:
                self._batches.append(batch := _Batch([]))
            batch.spans.append(span)
            batch.size += size

    def flush(self) -> bool:
        """Try each batch once, and say whether all is delivered."""
        kept: list[_Batch] = []
        problem = None
        while self._batches:
            batch = self._batches.pop(0)
            answer = self._backend.send(batch.spans)
            if answer.verdict is Verdict.ACCEPTED:
                rejected = min(max(answer.rejected, 0), len(batch.spans))
                self.accepted += len(batch.spans) - rejected
                self._drop(rejected, "partial success")
                continue
            self.failures[answer.verdict] += 1
            # A backend that refuses even an empty request says nothing about these spans.
            if answer.verdict in (Verdict.UNAVAILABLE, Verdict.MISCONFIGURED) or not self._takes_empty_request():
                problem = answer
                kept.append(batch)
                break
            if not self._narrow_down(batch, answer):
                problem = answer
                kept.append(batch)
        self._batches[:0] = kept
        self._report(problem)
        return not self._batches

    def pause_s(self, failures: int) -> float:
        """Before the next flush: exponential back-off with jitter, or what the backend asked for."""
        asked_s = min(self.problem.retry_after_s, MAX_RETRY_AFTER_S) if self.problem else 0
        return max(asked_s, min(FIRST_PAUSE_S * 2.0 ** min(failures - 1, 10), MAX_PAUSE_S) * random.uniform(0.8, 1.2))

    def _takes_empty_request(self) -> bool:
        return self._backend.send([]).verdict is Verdict.ACCEPTED

    def _narrow_down(self, batch: _Batch, answer: Answer) -> bool:
        """Split a batch that is at fault, or drop it if it is one span. False if it must be tried again as it is."""
        batch.failures += 1
        batch.strikes += 0 <= batch.accepted_before < self.accepted
        batch.accepted_before = self.accepted
        certain = answer.verdict is Verdict.INVALID
        if len(batch.spans) > 1 and (certain or batch.failures > 1):
            half = len(batch.spans) // 2
            parts = batch.spans[:half], batch.spans[half:]
            self._batches[:0] = [_Batch(part, batch.size * len(part) // len(batch.spans)) for part in parts]
            return True
        if len(batch.spans) == 1 and (certain or batch.strikes >= MAX_STRIKES):
            self._drop(1, answer.detail)
            return True
        return False

    def _drop(self, count: int, cause: str) -> None:
        if count and not self.dropped:
            log.warning("The OTLP backend refused spans for good (%s); they are counted and skipped", cause)
        self.dropped += count

    def _report(self, problem: Answer | None) -> None:
        if problem is not None and (self.problem is None or self.problem.detail != problem.detail):
            advice = "; check the endpoint and its token" if problem.verdict is Verdict.MISCONFIGURED else ""
            log.warning("The OTLP backend does not take spans (%s)%s. None are discarded", problem.detail, advice)
        elif problem is None and self.problem is not None:
            log.info("The OTLP backend takes spans again")
        self.problem = problem
