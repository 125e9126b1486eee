"""The feed of transitions, as server-sent events."""

import asyncio
from contextlib import suppress

from aiohttp import web
from msgspec import json, to_builtins

from cvp_exporter.views.transitions import Feed, Kind, Transition
from cvp_exporter.views.wording import Wording, is_news
from cvp_exporter.web.answers import RefusedError, whole_number, wording_for

KEEP_ALIVE_S = 15.0  # proxies commonly give up after a silent minute
MAX_STREAMS = 200
WRITE_S = 30.0  # a reader that takes nothing for this long loses its place, and can resume

_QUIET = Kind.STARTED, Kind.RESUMED, Kind.LOST  # nobody need act on these


class Streams:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._wakers: dict[asyncio.BaseTransport | None, asyncio.Event] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False
        feed.listen(self._published)

    def __contains__(self, transport: asyncio.BaseTransport | None) -> bool:
        return transport in self._wakers

    async def serve(self, request: web.Request) -> web.StreamResponse:
        # The header wins: a browser that reconnects sends the first request's query again.
        given = request.headers.get("Last-Event-ID") or request.query.get("last_event_id")
        last_id = whole_number(given, "Last-Event-ID")
        wording = wording_for(request.query["lang"]) if "lang" in request.query else None
        if len(self._wakers) >= MAX_STREAMS:
            raise RefusedError(503, f"{MAX_STREAMS} streams are open already")
        self._loop, transport = asyncio.get_running_loop(), request.transport
        waker = self._wakers[transport] = asyncio.Event()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        response.force_close()
        try:
            last_id = self._feed.last_id if last_id is None else last_id
            await response.prepare(request)
            await self._follow(response, waker, last_id, wording)
        except (ConnectionError, TimeoutError):
            if transport is not None:
                transport.abort()
        finally:
            del self._wakers[transport]
        return response

    async def close(self, _: web.Application) -> None:
        self._closed = True
        self._wake()

    async def _follow(
        self, response: web.StreamResponse, waker: asyncio.Event, last_id: int, wording: Wording | None
    ) -> None:
        await response.write(b"id: %d\n\n" % last_id)  # a place to resume from, should nothing else come
        quiet = False
        while True:
            waker.clear()
            closed, missed = self._closed, self._feed.after(last_id)
            last_id = missed[-1][0] if missed else last_id
            if missed or quiet:
                async with asyncio.timeout(WRITE_S):
                    await response.write(b"".join(_event(*each, wording) for each in missed) or b": keep-alive\n\n")
            if closed:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(KEEP_ALIVE_S):
                    await waker.wait()
            quiet = not waker.is_set()

    def _published(self) -> None:
        if self._wakers and self._loop is not None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        for waker in self._wakers.values():
            waker.set()


STREAMS = web.AppKey("streams", Streams)


def _event(number: int, transition: Transition, wording: Wording | None) -> bytes:
    content = to_builtins(transition)
    if wording is not None:
        content["news"] = wording.news(transition) if transition.kind not in _QUIET and is_news(transition) else None
    return b"id: %d\ndata: %s\n\n" % (number, json.encode(content))
