"""Wire the service together. `run` and `demo` both start here."""

import asyncio
import gc
import logging
import sys
from contextlib import ExitStack

from cvp_exporter import __version__
from cvp_exporter.live.service import Service
from cvp_exporter.settings import Settings
from cvp_exporter.store.state import open_state
from cvp_exporter.telemetry import environment
from cvp_exporter.telemetry.otlp import OtlpBackend
from cvp_exporter.telemetry.resource import describe
from cvp_exporter.web.access import Access, on_loopback
from cvp_exporter.web.app import make_app
from cvp_exporter.web.server import serve

log = logging.getLogger(__name__)


def run_service(settings: Settings, access: Access, started_ms: int) -> None:
    # The engine makes many short system calls, and waits this long for the interpreter after each if others are busy.
    sys.setswitchinterval(0.001)
    with ExitStack() as stack:
        tls = access.tls()
        state = stack.enter_context(open_state(settings.state_dir))
        listener = stack.enter_context(access.bind())
        resource = describe("" if settings.simulated else str(settings.state_dir))
        backend = OtlpBackend() if environment.sends_spans() else None
        service = Service(settings, state, backend, resource, started_ms=started_ms)
        if environment.pushes_metrics():
            from cvp_exporter.telemetry.push import Pusher

            (pusher := Pusher(service.metrics.registry, resource)).start()
            stack.callback(pusher.stop, 0.4)

        host, port = listener.getsockname()[:2]
        url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"
        log.info("cvp-exporter %s with model %s. Live page: %s", __version__, service.learner.model.id, url)
        if backend is None:
            log.info("No spans are sent: set OTEL_EXPORTER_OTLP_ENDPOINT to send them")
        elif settings.capture:
            log.warning("Content capture is on: prompts, replies and tool input and output go onto spans")
        if settings.estimate is not None:
            log.warning("The LLM size estimate is on: the start of each prompt is sent to that endpoint")
        if not on_loopback(listener) and access.token is None:
            log.warning("Anyone who can reach this address can read the metrics and the API; see --token-file")

        app = make_app(service.board, service.metrics.registry, state.turns, access, on_loopback(listener))
        gc.freeze()  # what is loaded by now stays for good, so the collector need not walk it again and again
        asyncio.run(serve(app, listener, tls, service.run, service.stop))
