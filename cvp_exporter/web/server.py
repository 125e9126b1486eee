"""Serve HTTP beside the engine until a signal ends both."""

import asyncio
import logging
import signal
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from cvp_exporter.web.events import STREAMS

MAX_CONNECTIONS = 200
KEEPALIVE_S = 90  # longer than Prometheus's default scrape interval
STOP_S = 4.0


async def serve(
    app: web.Application,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    work: Callable[[], None],
    stop: Callable[[], None],
) -> None:
    """Run `work` on a thread of its own. What it raises is raised here."""
    loop, ending = asyncio.get_running_loop(), asyncio.Event()
    failures: list[BaseException] = []

    def end(*_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ending.set)

    def run() -> None:
        try:
            work()
        except BaseException as error:
            failures.append(error)
        end()

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, end)
    async with listening(app, listener, tls):
        (thread := threading.Thread(target=run, name="engine", daemon=True)).start()
        await ending.wait()
        stop()
    thread.join(STOP_S)
    if failures:
        raise failures[0]


@asynccontextmanager
async def listening(app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(
        app, access_log=None, keepalive_timeout=KEEPALIVE_S, shutdown_timeout=0.1, handler_cancellation=True
    )
    await runner.setup()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(_evicting(runner), sock=listener, ssl=tls, backlog=MAX_CONNECTIONS // 4)
    try:
        yield
    finally:
        server.close()
        await runner.cleanup()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp would log a traceback that quotes each malformed request."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _evicting(runner: web.AppRunner) -> Callable[[], asyncio.BaseProtocol]:
    """Clients that connect and then dawdle must not use up the descriptors, so the oldest makes way.

    Event streams are quiet by nature, and have a limit of their own.
    """
    server, streams = runner.server, runner.app[STREAMS]
    assert server is not None

    def accept() -> asyncio.BaseProtocol:
        others = [each for each in server.connections if each.transport and each.transport not in streams]
        for connection in others[:-MAX_CONNECTIONS]:
            connection.force_close()
        return server()

    return accept
