"""The HTTP endpoints. All are read-only."""

import time
from collections.abc import Awaitable, Callable
from importlib import resources

from aiohttp import web
from msgspec import json
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from cvp_exporter.live.board import Board
from cvp_exporter.views.sessions import SessionView, TurnRecord
from cvp_exporter.web.access import Access

HISTORY_TURNS = 100
STUCK_S = 60  # without a round of the engine's loop

_STATIC = {"/": "text/html", "/page.js": "text/javascript", "/words.js": "text/javascript", "/page.css": "text/css"}
_OPEN = {*_STATIC, "/healthz", "/readyz"}  # these hold no data, so they need no token
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
History = Callable[[str, int], list[TurnRecord]]


def _json(content: object, status: int = 200) -> web.Response:
    return web.Response(body=json.encode(content), status=status, content_type="application/json", charset="utf-8")


def make_app(
    board: Board, registry: CollectorRegistry, history: History, access: Access, on_loopback: bool
) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not access.admits_host(request.headers.get("Host", "localhost"), on_loopback):
            return web.Response(status=403, text="This Host is not allowed; see --allow-host.\n")
        if request.path not in _OPEN and not access.admits_token(request.headers.get("Authorization", "")):
            return web.Response(status=401, text="A bearer token is needed.\n", headers={"WWW-Authenticate": "Bearer"})
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    async def healthz(_: web.Request) -> web.Response:
        stuck = time.monotonic() - board.beat_s > STUCK_S
        return web.Response(status=503, text="stuck\n") if stuck else web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ready\n") if board.ready else web.Response(status=503, text="starting\n")

    async def sessions(_: web.Request) -> web.Response:
        return _json(board.snapshot())

    def find(session_id: str) -> SessionView | None:
        shown = next((view for view in board.sessions() if view.id == session_id), None)
        return shown or next((record.view() for record in history(session_id, 1)), None)

    async def session(request: web.Request) -> web.Response:
        view = find(request.match_info["id"])
        return _json(view) if view else _json({"error": "no such session"}, 404)

    async def turns(request: web.Request) -> web.Response:
        session_id = request.match_info["id"]
        records = history(session_id, HISTORY_TURNS)
        return _json({"turns": records}) if records or find(session_id) else _json({"error": "no such session"}, 404)

    async def static(request: web.Request) -> web.Response:
        file = resources.files(__package__) / "static" / (request.path[1:] or "index.html")
        return web.Response(body=file.read_bytes(), content_type=_STATIC[request.path], charset="utf-8")

    app = web.Application(middlewares=[guard], client_max_size=1024)
    routes = {"/metrics": metrics, "/healthz": healthz, "/readyz": readyz, "/api/sessions": sessions}
    routes |= {"/api/sessions/{id:[^/]+}": session, "/api/sessions/{id:[^/]+}/turns": turns}
    app.add_routes([web.get(path, handler) for path, handler in (routes | dict.fromkeys(_STATIC, static)).items()])
    return app
