"""A rig's HTTP endpoints on loopback, so that a test can move the clock under a client."""

import asyncio
import json
import socket
import threading

from aiohttp import web

from cvp_exporter.web.access import Access
from cvp_exporter.web.app import make_app
from cvp_exporter.web.server import listening
from tests.support.programs import fetch


class Served:
    def __init__(self, rig, port=0, token=None):
        listener = socket.create_server(("127.0.0.1", port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        app = make_app(
            board=rig.board,
            registry=rig.parts.metrics.registry,
            history=rig.history,
            context=rig.parts.context,
            access=Access(self.url[7:], token),
            on_loopback=True,
            instance="the-instance",
        )
        self._loop, self._ending = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(app, listener), daemon=True)
        self._thread.start()

    def _run(self, app: web.Application, listener):
        async def serve():
            async with listening(app, listener, None):
                await self._ending.wait()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._ending.set)
            self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def get(self, path, **headers):
        return fetch(self.url + path, headers)

    def json(self, path, status=200):
        got, body = self.get(path)
        assert got == status, body
        return json.loads(body)
