"""Run the service behind its HTTP server. `run` and `demo` both start here."""

import asyncio
import gc
import logging
import os
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from msgspec import json, to_builtins

from cvp_exporter import __version__
from cvp_exporter.cli.client import ADDRESS_FILE, Exporter
from cvp_exporter.clock import SystemClock
from cvp_exporter.factory import Machine, Parts
from cvp_exporter.settings import Settings
from cvp_exporter.store.state import open_state
from cvp_exporter.telemetry import environment
from cvp_exporter.telemetry.resource import describe
from cvp_exporter.views.transitions import Feed
from cvp_exporter.web.access import Access, on_loopback
from cvp_exporter.web.app import make_app
from cvp_exporter.web.server import serve

Listener = Callable[[Feed], AbstractContextManager[object]]

log = logging.getLogger(__name__)


def run_service(settings: Settings, access: Access, started_ms: int, announce: Listener | None = None) -> None:
    # The loop makes many short system calls, and waits this long for the interpreter after each if others are busy.
    sys.setswitchinterval(0.001)
    with ExitStack() as stack:
        tls = access.tls()
        state = stack.enter_context(open_state(settings.state_dir))
        listener = stack.enter_context(access.bind())
        resource = describe("" if settings.simulated else str(settings.state_dir))
        backend = None
        if environment.sends_spans():
            from cvp_exporter.telemetry.otlp import OtlpBackend

            backend = OtlpBackend(resource)
        parts = Parts(settings, state, Machine(SystemClock()), started_ms)
        service = parts.service(backend)
        if announce is not None:
            stack.enter_context(announce(parts.board.feed))
        if environment.pushes_metrics():
            from cvp_exporter.telemetry.push import Pusher

            (pusher := Pusher(parts.metrics.registry, resource)).start()
            stack.callback(pusher.stop, 0.4)

        url, instance = _url_of(listener, tls is not None), secrets.token_hex(16)
        if (folder := settings.state_dir) is not None:
            service.on_state_restored.append(lambda: _leave_address(folder, url, instance, access))
            _leave_address(folder, url, instance, access)
            stack.callback((folder / ADDRESS_FILE).unlink, missing_ok=True)
        log.info("cvp-exporter %s with model %s. Live page: %s", __version__, parts.learner.model.id, url)
        _warn(settings, sends=backend is not None, is_open=not on_loopback(listener) and access.token is None)

        app = make_app(
            board=parts.board,
            registry=parts.metrics.registry,
            history=parts.history,
            context=parts.context,
            access=access,
            on_loopback=on_loopback(listener),
            instance=instance,
        )
        gc.freeze()  # what is loaded by now stays for good, so the collector need not walk it again and again
        asyncio.run(serve(app, listener, tls, service.run, service.stop))


def _url_of(listener: socket.socket, tls: bool) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"


def _leave_address(folder: Path, url: str, instance: str, access: Access) -> None:
    """By this file `top`, `status` and `wait` find their user's own exporter."""
    certificate = str(access.tls_cert.absolute()) if access.tls_cert else None
    address = to_builtins(Exporter(url=url, token=access.token, certificate=certificate, instance=instance))
    draft = folder / f"{ADDRESS_FILE}.new"
    with suppress(OSError):  # on a full disk they read the logs themselves
        draft.touch(mode=0o600)
        draft.write_bytes(json.encode(address | {"pid": os.getpid()}))
        draft.replace(folder / ADDRESS_FILE)


def _warn(settings: Settings, sends: bool, is_open: bool) -> None:
    agents = ", ".join(settings.selection.agents_sharing_text)
    if not sends:
        log.info("No spans are sent: set OTEL_EXPORTER_OTLP_ENDPOINT to send them")
    elif settings.capture:
        log.warning("Content capture is on for %s: prompts, replies and tool input and output go onto spans", agents)
    if settings.estimate is not None:
        log.warning("The LLM size estimate is on for %s: the start of each prompt is sent to that endpoint", agents)
    if is_open:
        log.warning("Anyone who can reach this address can read the metrics and the API; see --token-file")
