"""Flush an outbox on a thread of its own, so that a slow backend delays nothing else."""

import threading
import time
from collections.abc import Callable

from cvp_exporter.delivery.outbox import Outbox
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics


class Sender:
    """While `busy`, the outbox belongs to the sending thread."""

    def __init__(self, outbox: Outbox, metrics: Metrics, wake: Callable[[], None]) -> None:
        self.busy = False
        self.not_before_s = 0.0
        self._outbox, self._wake = outbox, wake
        self._metrics = metrics
        self._failures = 0
        metrics.start_at_zero(d.EXPORT_FAILURES, outbox.failures)

    def send(self) -> None:
        if not self.busy and len(self._outbox) and time.monotonic() >= self.not_before_s:
            self.busy = True
            threading.Thread(target=self._flush, name="send", daemon=True).start()

    def _flush(self) -> None:
        outbox = self._outbox
        accepted, dropped, failures = outbox.accepted, outbox.dropped, dict(outbox.failures)
        try:
            if outbox.flush():
                self._failures = 0
            else:
                self._failures = 1 if outbox.accepted > accepted else self._failures + 1
                self.not_before_s = time.monotonic() + outbox.pause_s(self._failures)
            self._metrics.add(d.SPANS_SENT, amount=outbox.accepted - accepted)
            self._metrics.add(d.SPANS_DROPPED, amount=outbox.dropped - dropped)
            for verdict, count in outbox.failures.items():
                self._metrics.add(d.EXPORT_FAILURES, verdict, amount=count - failures[verdict])
        finally:
            self.busy = False
            self._wake()
