"""The JSON endpoints. The store is read on other threads, so that a long query holds up no scrape or event."""

from asyncio import to_thread

from aiohttp import web

from cvp_exporter.live.board import Board
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.store.history import History
from cvp_exporter.usage import period
from cvp_exporter.usage.sums import Grouping, Scope
from cvp_exporter.views.nesting import matching
from cvp_exporter.views.sessions import SessionView
from cvp_exporter.web.answers import RefusedError, answer, whole_number, wording_for
from cvp_exporter.web.overview import overview
from cvp_exporter.web.timelines import Timelines

PAGE_TURNS = 100
MAX_PAGE_TURNS = 1000
MAX_MATCHES = 10  # named in the refusal of an ambiguous id


class Api:
    def __init__(self, board: Board, history: History, timelines: Timelines) -> None:
        self._board, self._history, self._timelines = board, history, timelines

    def routes(self) -> list[web.RouteDef]:
        session = "/api/sessions/{id:[^/]+}"
        return [
            web.get("/api/sessions", self._sessions),
            web.get(session, self._session),
            web.get(f"{session}/turns", self._turns),
            web.get(f"{session}/turns/{{turn}}", self._timeline),
            web.get("/api/turns", self._turns),
            web.get("/api/report", self._report),
            web.get("/api/overview", self._overview),
        ]

    async def _sessions(self, _: web.Request) -> web.Response:
        self._require_ready()
        return answer(self._board.snapshot())

    async def _overview(self, request: web.Request) -> web.Response:
        self._require_ready()
        return answer(overview(self._board.snapshot(), wording_for(request.query.get("lang", "en"))))

    async def _session(self, request: web.Request) -> web.Response:
        return answer(await self._find(request.match_info["id"]))

    async def _turns(self, request: web.Request) -> web.Response:
        limit = whole_number(request.query.get("limit"), "limit")
        if limit is not None and not 1 <= limit <= MAX_PAGE_TURNS:
            raise RefusedError(400, f"limit must be from 1 to {MAX_PAGE_TURNS}")
        scope, cursor = await self._scope(request), request.query.get("cursor") or None
        return answer(await to_thread(self._history.turns, scope, limit or PAGE_TURNS, cursor))

    async def _timeline(self, request: web.Request) -> web.Response:
        number = whole_number(request.match_info["turn"], "the turn")
        started_ms = whole_number(request.query.get("started_ms"), "started_ms")
        view = await self._find(request.match_info["id"])
        if view.turn != number or started_ms not in (None, view.started_ms):
            view = await to_thread(self._stored_turn, view.id, number, started_ms)
        return answer(await self._timelines.of(view))

    def _stored_turn(self, session_id: str, number: int | None, started_ms: int | None) -> SessionView:
        """Turns can share a number. Without a start to tell them apart, the latest is meant."""
        until_ms = None if started_ms is None else started_ms + 1
        scope, cursor = Scope(session=session_id, since_ms=started_ms, until_ms=until_ms), None
        while True:
            page = self._history.turns(scope, PAGE_TURNS, cursor)
            if record := next((each for each in page.turns if each.turn == number), None):
                return record.view()
            if (cursor := page.next) is None:
                raise RefusedError(404, "no such turn")

    async def _report(self, request: web.Request) -> web.Response:
        names = request.query.get("by", Grouping.DAY).split(",")
        if not set(names) <= set(Grouping):
            raise RefusedError(400, f"by must be one or more of {', '.join(Grouping)}")
        by = tuple(map(Grouping, dict.fromkeys(names)))
        return answer(await to_thread(self._history.report, await self._scope(request), by))

    def _require_ready(self) -> None:
        """Until then, a session whose turn runs would be shown with its previous one, as done."""
        if not self._board.ready:
            raise RefusedError(503, "the exporter is starting")

    async def _scope(self, request: web.Request) -> Scope:
        query, now_ms = request.query, self._board.clock()
        part = request.match_info.get("id") or query.get("session")
        agents = tuple(filter(None, query.get("agent", "").split(",")))
        if not set(agents) <= SOURCES.keys():
            raise RefusedError(400, f"agent must be one or more of {', '.join(SOURCES)}")
        return Scope(
            since_ms=period.since_ms(query["since"], now_ms) if query.get("since") else None,
            until_ms=period.until_ms(query["until"], now_ms) if query.get("until") else None,
            agents=agents,
            workspace=query.get("workspace"),
            session=(await self._find(part)).id if part else None,
        )

    async def _find(self, part: str) -> SessionView:
        """By a whole id, else by a part of one that is shown, else by a part of one in the history."""
        self._require_ready()
        shown = {view.id: view for view in reversed(self._board.sessions())}
        if part in shown:
            return shown[part]
        stored = await to_thread(self._history.session_ids, part, MAX_MATCHES)
        found = [part] if part in stored else matching(part, shown) or stored
        if len(found) > 1:
            raise RefusedError(409, "several sessions match", matches=found[:MAX_MATCHES])
        if found and found[0] in shown:
            return shown[found[0]]
        if not found or not (last := (await to_thread(self._history.turns, Scope(session=found[0]), 1)).turns):
            raise RefusedError(404, "no such session")
        return last[0].view()
