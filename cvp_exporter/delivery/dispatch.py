"""Deliver spans at least once. It reads the logs at its own pace, so they are the queue and memory stays bounded."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, MutableMapping

from opentelemetry.sdk.trace import ReadableSpan

from cvp_exporter.delivery.outbox import MAX_BATCH_BYTES, Outbox
from cvp_exporter.delivery.parents import Parents
from cvp_exporter.delivery.sender import Sender
from cvp_exporter.events import SessionInfo
from cvp_exporter.forecast.forecast import Forecast
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.dsh.homes import RACY_NS, LogFile, folder_for
from cvp_exporter.sources.dsh.liveness import Liveness
from cvp_exporter.sources.followers import Followed, Followers
from cvp_exporter.sources.problems import Report
from cvp_exporter.store.state import SentMark, State, digest
from cvp_exporter.telemetry.metrics import Metrics
from cvp_exporter.telemetry.spans import SpanBuilder
from cvp_exporter.turns.fold import SessionFold
from cvp_exporter.turns.lineage import CallRef
from cvp_exporter.turns.state import Compaction, Finished, Step, Turn

MAX_UNCONFIRMED = 20_000  # records that wait, behind a span in doubt, for their mark to advance


class _Shipment:
    """One session's way from its log to the backend."""

    def __init__(self, info: SessionInfo, place: str, mark: SentMark, history_before_ms: int) -> None:
        self.ready: deque[Finished] = deque()
        self.fold = SessionFold(info, self.ready.append)
        self.place = place
        self.queued = mark  # ahead of the stored mark by what is in the outbox
        self.history_before_ms = history_before_ms
        self.held: list[Finished] = []  # of a turn that began before the first start, and may have ended before it
        self.unconfirmed: deque[tuple[SentMark, list[ReadableSpan]]] = deque()
        self.started_by: CallRef | None = None

    def mark_after(self, what: Finished) -> SentMark | None:
        """None for what has been queued already."""
        if isinstance(what, Turn):
            return SentMark(what.number, self.queued.step) if what.number > self.queued.turn else None
        step = (
            (what.turn.number, what.number, 0) if isinstance(what, Step) else (what.turn, what.after_step, what.index)
        )
        return SentMark(self.queued.turn, step) if step > self.queued.step else None

    def past_history(self, what: Finished) -> list[Finished]:
        end_ms = what.call.end_ms if isinstance(what, Compaction) else what.end_ms or 0
        if end_ms >= self.history_before_ms:
            released, self.held, self.history_before_ms = [*self.held, what], [], 0
            return released
        if isinstance(what, Turn):
            self.held.clear()
        elif isinstance(what, Step) or self.held:
            self.held.append(what)
        return []


class Courier:
    """Without an outbox nothing is sent, but the marks still advance."""

    def __init__(
        self,
        catalog: Catalog,
        liveness: Liveness,
        report: Report,
        state: State,
        outbox: Outbox | None,
        builder: SpanBuilder,
        served: MutableMapping[tuple[str, int, int], Forecast],
        metrics: Metrics,
        clock: Callable[[], int],
        wake: Callable[[], None],
    ) -> None:
        self.followers = Followers(catalog, liveness, report, self._open, builder.capture)
        self.sender = None if outbox is None else Sender(outbox, metrics, wake)
        self.backlog_spans = 0
        self._catalog, self._state, self._outbox, self._builder = catalog, state, outbox, builder
        self._served, self._clock = served, clock
        self._parents = Parents(self._locate)
        self._waiting: set[_Shipment] = set()
        self._read_through: dict[str, Followed[_Shipment]] = {}
        self._unconfirmed = 0
        self._closing_due = False
        self._first_start_ms = state.bookmarks.first_start_ms or metrics.since_ms
        state.set_bookmarks(first_start_ms=self._first_start_ms)
        self._work = self._gather(dict(catalog.logs))
        self._idle = False
        self._behind_since_s: float | None = None

    @property
    def lag_s(self) -> float:
        """How long the oldest of what waits has been waiting, at most."""
        return 0 if self._behind_since_s is None else time.monotonic() - self._behind_since_s

    def finish(self, deadline_s: float) -> None:
        """Deliver what the time allows. The last second starts no request, whose answer could come too late."""
        if self.sender is not None:
            self.sender.not_before_s = 0
        while time.monotonic() < deadline_s:
            if self.sender is not None and self.sender.busy:
                time.sleep(0.01)
            elif time.monotonic() > deadline_s - 1 or not (
                self.work(deadline_s - 1) or (self.sender and self.sender.busy)
            ):
                break
        if self.sender is None or not self.sender.busy:
            self._confirm()

    def check_liveness(self) -> None:
        self._closing_due = True

    def work(self, deadline_s: float) -> bool:
        """True if there is more to do at once."""
        if self.sender is not None and self.sender.busy:
            return False
        self._confirm()
        if self._idle and not self._waiting:
            self._behind_since_s = None
        more = False
        while self._has_room() and (more := next(self._work)):
            self._idle = False
            if time.monotonic() > deadline_s:
                break
        if self._outbox is not None and (self._waiting or not self._idle):
            self._behind_since_s = self._behind_since_s or time.monotonic()
        if self.sender is None or self._outbox is None:
            self._confirm()
            return more
        self.backlog_spans = len(self._outbox)
        more = more and self._has_room()
        if not more:
            self.sender.send()
            if not self.backlog_spans:
                self._confirm()
        return more

    def _has_room(self) -> bool:
        return self._outbox is None or (self._outbox.size < 2 * MAX_BATCH_BYTES and self._unconfirmed < MAX_UNCONFIRMED)

    def _gather(self, logs: MutableMapping[str, LogFile]) -> Iterator[bool]:
        """Runs for ever. Yields True after a little work, and False when there is none."""
        yield from self._find_unsent(logs)
        followers = self.followers
        while True:
            while followers.unread:
                place = next(iter(followers.unread))
                followed, events = followers.read(place)
                if followed is not None and events is not None:
                    for event in events:
                        followed.state.fold.apply(event)
                    yield from self._queue(followed.state)
                elif followed is not None:
                    self._read_through[place] = followed
                yield True
            if self._closing_due:
                self._closing_due = False
                for followed in followers.with_open_turn():
                    if followers.is_over(followed, self._clock()):
                        followed.state.fold.abandon(followed.heard_ms)
                        self._read_through |= dict.fromkeys(followed.files, followed)
                        yield from self._queue(followed.state)
                followers.retry_unreadable(self._clock())
            self._idle = True
            yield False

    def _find_unsent(self, logs: MutableMapping[str, LogFile]) -> Iterator[bool]:
        state = self._state
        settled = state.settled_logs() if state.bookmarks.baseline_taken else None
        for index, (place, log) in enumerate(logs.items()):
            if settled is None:
                state.add_preexisting(os.path.basename(place))
            if settled is None and log.mtime_ns < self._first_start_ms * 1_000_000 - RACY_NS:
                state.settle_log(place, log.size, log.mtime_ns, self._clock())
            elif settled is None or settled.get(digest(place)) != (log.size, log.mtime_ns):
                self.followers.notice([place])
            if not index % 500:
                yield True
        state.set_bookmarks(baseline_taken=True)
        logs.clear()

    def _open(self, info: SessionInfo, place: str) -> _Shipment:
        history_before_ms = self._first_start_ms if self._state.is_preexisting(os.path.basename(place)) else 0
        return _Shipment(info, place, self._state.sent_mark(info.key), history_before_ms)

    def _queue(self, shipment: _Shipment) -> Iterator[bool]:
        while shipment.ready:
            for what in shipment.past_history(shipment.ready.popleft()):
                if (mark := shipment.mark_after(what)) is None:
                    continue
                spans = []
                if self._outbox is not None:
                    if isinstance(what, Turn) and shipment.started_by is None:
                        for found in self._parents.search(what.session, shipment.fold.label, shipment.place):
                            shipment.started_by = found
                            yield True
                    spans = self._builder.build(what, self._served_for(what), shipment.started_by)
                    self._outbox.add(spans)
                shipment.queued = mark
                shipment.unconfirmed.append((mark, spans))
                self._unconfirmed += 1
                self._waiting.add(shipment)
                yield True

    def _served_for(self, what: Finished) -> Forecast | None:
        if isinstance(what, Compaction):
            return None
        turn, step = (what.turn, what.number) if isinstance(what, Step) else (what, 0)
        return self._served.pop((turn.session.key, turn.number, step), None)

    def _confirm(self) -> None:
        """Advance each mark over what the backend has taken."""
        pending, now_ms = {id(span) for span in self._outbox or ()}, self._clock()
        for shipment in list(self._waiting):
            mark, unconfirmed = None, shipment.unconfirmed
            while unconfirmed and pending.isdisjoint(map(id, unconfirmed[0][1])):
                mark, _ = unconfirmed.popleft()
                self._unconfirmed -= 1
            if mark is not None:
                self._state.set_sent_mark(shipment.fold.session.key, mark, shipment.place, now_ms)
            if not unconfirmed:
                self._waiting.remove(shipment)
        for place, followed in list(self._read_through.items()):
            if not (followed.state.unconfirmed or followed.state.ready):
                del self._read_through[place]
                log, reader = followed.files.get(place, (None, None))
                if log and reader and not (reader.failed or followed.state.fold.turn or place in self.followers.unread):
                    self._state.settle_log(place, log.size, log.mtime_ns, now_ms)
        self.followers.drop_idle(lambda shipment: not (shipment.unconfirmed or shipment.ready))

    def _locate(self, session_id: str, near: str) -> str | None:
        name, logs = folder_for(session_id), self._catalog.logs
        if (sibling := logs.get(os.path.join(os.path.dirname(near), name))) is not None:
            return sibling.path
        return next((log.path for place, log in logs.items() if place.endswith(os.sep + name)), None)
