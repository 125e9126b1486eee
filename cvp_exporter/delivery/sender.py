"""Flush an outbox on a thread of its own, so that a slow backend delays nothing else."""

import threading
from collections.abc import Callable

from cvp_exporter.delivery.outbox import Outbox
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.answers import Verdict
from cvp_exporter.telemetry.instruments import Instruments


def on_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="send", daemon=True).start()


class Sender:
    """While `busy`, the outbox belongs to whatever `spawn` runs the flush on. `wake` is called once it is free."""

    def __init__(
        self,
        outbox: Outbox,
        metrics: Instruments,
        wake: Callable[[], None],
        *,
        spawn: Callable[[Callable[[], None]], None] = on_thread,
    ) -> None:
        self.busy = False
        self._outbox, self._metrics, self._wake, self._spawn = outbox, metrics, wake, spawn
        metrics.start_at_zero(d.EXPORT_FAILURES, (verdict for verdict in Verdict if verdict is not Verdict.ACCEPTED))

    def send(self) -> None:
        """Start a flush, if one is due."""
        if not self.busy and not self._outbox.due_in_s:
            self.busy = True
            self._spawn(self._flush)

    def _flush(self) -> None:
        outbox = self._outbox
        accepted, dropped, failures = outbox.accepted, outbox.dropped, outbox.failures.copy()
        try:
            outbox.flush()
            self._metrics.add(d.SPANS_SENT, amount=outbox.accepted - accepted)
            self._metrics.add(d.SPANS_DROPPED, amount=outbox.dropped - dropped)
            for verdict, count in (outbox.failures - failures).items():
                self._metrics.add(d.EXPORT_FAILURES, verdict, amount=count)
        finally:
            self.busy = False
            self._wake()
