"""The HTTP endpoints, and the guard before them. All are read-only."""

import time
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from cvp_exporter.errors import UserError
from cvp_exporter.live.board import Board
from cvp_exporter.store.history import History
from cvp_exporter.telemetry.registry import Registry
from cvp_exporter.telemetry.scrapes import Scrapes
from cvp_exporter.turns.fold import Context
from cvp_exporter.views.wording import PHRASES
from cvp_exporter.web.access import Access
from cvp_exporter.web.answers import RETRY_SOON, RefusedError
from cvp_exporter.web.api import Api
from cvp_exporter.web.events import STREAMS, Streams
from cvp_exporter.web.manual import manual_routes
from cvp_exporter.web.timelines import Timelines

STUCK_S = 60  # without a round of the working loop

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".json": "application/json"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def _page_files() -> dict[str, Path]:
    files = {f"/{file.name}": file for file in _STATIC.iterdir() if file.suffix in _TYPES}
    return files | {f"/phrases/{file.name}": file for file in PHRASES.glob("*.json")} | {"/": files["/index.html"]}


def make_app(
    *,
    board: Board,
    registry: Registry,
    history: History,
    context: Context,
    access: Access,
    on_loopback: bool,
    instance: str,
) -> web.Application:
    """`instance` is on every response, so that a client can tell this exporter from another at the same address."""
    files, manual, scrapes = _page_files(), manual_routes(), Scrapes(registry)
    without_data = {*files, *(route.path for route in manual), "/healthz", "/readyz"}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not access.admits_host(request.headers.get("Host", "localhost"), on_loopback):
            return web.Response(status=403, text="This Host is not allowed; see --allow-host.\n")
        if request.path not in without_data and not access.admits_token(request.headers.get("Authorization", "")):
            return web.Response(status=401, text="A bearer token is needed.\n", headers={"WWW-Authenticate": "Bearer"})
        try:
            return await handler(request)
        except RefusedError as refusal:
            return refusal.response()
        except UserError as error:
            return RefusedError(400, str(error)).response()

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS | {"X-Cvp-Instance": instance})

    async def metrics(request: web.Request) -> web.Response:
        body, content_type = scrapes.answer(request.headers, request.get_extra_info("peername"))
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def healthz(_: web.Request) -> web.Response:
        stuck = time.monotonic() - board.beat_s > STUCK_S
        return web.Response(status=503, text="stuck\n") if stuck else web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if board.ready:
            return web.Response(text="ready\n")
        return web.Response(status=503, text="starting\n", headers=RETRY_SOON)

    async def static(request: web.Request) -> web.Response:
        file = files[request.path]
        return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8")

    app = web.Application(middlewares=[guard], client_max_size=1024)
    streams = app[STREAMS] = Streams(board.feed)
    timelines = Timelines(board, context)
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.extend([streams.close, timelines.close])
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    app.add_routes([*(web.get(path, static) for path in files), *manual])
    app.add_routes([web.get("/api/events", streams.serve, allow_head=False), *Api(board, history, timelines).routes()])
    return app
