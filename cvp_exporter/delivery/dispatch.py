"""Deliver spans at least once. This reads the logs at the backend's pace, so they are the queue."""

import time
from collections.abc import Iterable, Iterator, MutableMapping

from cvp_exporter.clock import Clock
from cvp_exporter.delivery.baseline import HistoryFilter, reach_of
from cvp_exporter.delivery.cut_out import CutOutTurns, without_verdict
from cvp_exporter.delivery.ledger import Ledger
from cvp_exporter.delivery.parents import Parents
from cvp_exporter.delivery.route import Route
from cvp_exporter.delivery.texts import StoredSpans
from cvp_exporter.events import Detail, SessionInfo
from cvp_exporter.forecast.forecast import Forecast
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.endings import Endings
from cvp_exporter.sources.faults import tail_of
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.followers import Followed, Followers
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.store.marks import Baseline, Reach, Settled, TurnMarks
from cvp_exporter.store.sent import Sent
from cvp_exporter.store.writes import Writes
from cvp_exporter.turns.fold import Context
from cvp_exporter.turns.lineage import CallRef
from cvp_exporter.turns.state import Finished, LooseCall, Step, Turn

MAY_RUN_MS = 24 * 3_600_000  # a turn that has been silent for longer was not running at the first start
STARTING_MS = 60_000  # stamps up to this far past our start are of rows that were written meanwhile


class _Log(FoldedLog):
    new: HistoryFilter  # read through this
    started_by: CallRef | None = None


class Dispatch:
    """Each round takes note of what the backend accepted, fills the outbox from the logs, and starts a request.

    Without a route nothing is sent, but it is noted as if it had been. `served` holds forecasts by turn and step.
    """

    def __init__(
        self,
        *,
        catalog: Catalog,
        endings: Endings,
        context: Context,
        writes: Writes,
        marks: TurnMarks,
        route: Route | None,
        served: MutableMapping[tuple[str, str], Forecast],
        clock: Clock,
        report: Report,
    ) -> None:
        self._cut_out = CutOutTurns[_Log]()
        self.followers = Followers(catalog, endings, clock, report, self._begin, self._cut_out.keep)
        self._catalog, self._context, self._writes, self._marks = catalog, context, writes, marks
        self._route, self._served, self._clock, self._report = route, served, clock, report
        self._ledger, self._baseline = Ledger(Sent(writes)), Baseline(writes)
        self._settled = Settled(writes, "delivery")
        self._parents = Parents(self._locate_parent, context)
        self._review_due = False
        self._filling: Iterator[None] | None = None
        self._behind_since_ms: int | None = None

    @property
    def waiting_spans(self) -> int:
        return self._route.waiting if self._route else 0

    @property
    def lag_s(self) -> float:
        """How long the oldest of what waits has been waiting, at most."""
        return 0 if self._behind_since_ms is None else (self._clock.steady_ms() - self._behind_since_ms) / 1000

    def start(self, agents: Iterable[str], started_ms: int) -> None:
        """Queue the logs that are on disk now, as far as they may hold something unsent."""
        self._filling = self._find_unsent(list(self._catalog.logs.values()), list(agents), started_ms)

    def review(self) -> None:
        """Have the next round look for turns that are over."""
        self._review_due = True

    def work(self, deadline_s: float) -> bool:
        """True if there is more to do at once."""
        if (route := self._route) is None:
            return self._fill(deadline_s)
        if route.busy:
            return False
        route.note_accepted()
        more = self._fill(deadline_s)
        if not (more or route.waiting):
            self._behind_since_ms = None
        elif self._behind_since_ms is None:
            self._behind_since_ms = self._clock.steady_ms()
        return more or (route.send() and not route.busy)

    def finish(self, deadline_s: float) -> None:
        """Deliver what the time allows. The last second starts no request, whose answer could come too late."""
        route, hurried = self._route, False
        while time.monotonic() < deadline_s:
            if route is not None and route.busy:
                time.sleep(0.01)
            elif route is not None and not hurried:
                hurried = True
                route.send(hurry=True)
            elif time.monotonic() > deadline_s - 1 or not (self.work(deadline_s - 1) or (route and route.busy)):
                break
        if route is not None and not route.busy:
            route.note_accepted()

    def _fill(self, deadline_s: float) -> bool:
        """True if it was the deadline that stopped it."""
        while self._route is None or self._route.has_room:
            if self._filling is None:
                if not (self.followers.unread or self._review_due):
                    break
                self._filling = self._read_logs()
            if next(self._filling, StopIteration):
                self._filling = None
            elif time.monotonic() > deadline_s:
                return True
        return False

    def _find_unsent(self, logs: list[LogFile], agents: list[str], started_ms: int) -> Iterator[None]:
        if new_agents := set(agents).difference(self._baseline.agents):
            yield from self._take_baseline([log for log in logs if log.agent in new_agents], new_agents, started_ms)
        self.followers.notice(log.place for log in self._settled.unsettled(logs))
        if self._route is not None:
            yield from self._resume(self._route, agents)

    def _resume(self, route: Route, agents: list[str]) -> Iterator[None]:
        stored = StoredSpans(route.left_over, route.capture)
        for agent, session_id in stored.sessions() if any(map(route.capture, agents)) else ():
            if (log := self._catalog.find(agent, session_id)) is not None:
                with self.followers.isolated(log.place):
                    yield from stored.add_text(FoldedLog(log, self._report, Detail.CONTENT, self._context))
        route.resume(stored.spans)

    def _take_baseline(self, logs: list[LogFile], agents: set[str], started_ms: int) -> Iterator[None]:
        reaches: dict[str, Reach] = {}  # of the copy that has come furthest
        dormant = []
        for log in logs:
            tail = tail_of(log, self._report)
            if started_ms <= tail.last_ms < started_ms + STARTING_MS:
                reach = Reach(started_ms - 1)
            else:
                reach = reach_of(log, tail.last_ms)
                if tail.between_turns or tail.last_ms < started_ms - MAY_RUN_MS:
                    dormant.append(log)
            reaches[log.name] = max(reach, reaches.get(log.name, reach), key=lambda each: each.last_ms)
            yield
        self._baseline.take(agents, reaches)
        for log in dormant:
            self._settled.add(log)
        self._writes.commit()

    def _read_logs(self) -> Iterator[None]:
        """Yields after each small piece of work."""
        followers = self.followers
        for place in list(followers.unread):
            with followers.isolated(place):
                if (followed := followers.take(place)) is not None:
                    yield from self._read(followed)
        if self._review_due:
            self._review_due = False
            for followed, _, fate, _ in list(followers.judge_all()):
                if fate.is_over:
                    with followers.isolated(followed.log.place):
                        yield from self._queue(followed.reading, followed.reading.new.closing())
                        self._settled.add(followed.log)
            for earlier in self._cut_out.abandoned(self._clock.wall_ms()):
                with followers.isolated(earlier.log.place):
                    yield from self._close_cut_out(earlier)
            followers.tidy()

    def _read(self, followed: Followed[_Log]) -> Iterator[None]:
        while (records := followed.reading.new.read()) is not None:
            yield from self._queue(followed.reading, records)
            yield
        for earlier in self._cut_out.overtaken_by(followed.reading):
            yield from self._close_cut_out(earlier)
        if self.followers.reached_end(followed) and followed.open_turn is None:
            self._settled.add(followed.log)

    def _close_cut_out(self, log: _Log) -> Iterator[None]:
        return self._queue(log, [without_verdict(record) for record in log.new.closing()])

    def _queue(self, log: _Log, records: list[Finished]) -> Iterator[None]:
        for read in records:
            record = self._marks.less_waits(read) if isinstance(read, Turn) else read
            if self._route is not None and isinstance(record, Turn) and log.fold and log.started_by is None:
                for found in self._parents.search(record.session, log.fold.label, log.log):
                    log.started_by = found
                    yield
            if (new := self._ledger.unsent(record)) is not None and self._route is not None and log.fold is not None:
                self._route.add(new, log.fold.session, self._forecast_for(new), log.started_by)
            yield

    def _forecast_for(self, record: Finished) -> Forecast | None:
        if isinstance(record, LooseCall):
            return None
        return self._served.pop((record.turn.uid, record.key) if isinstance(record, Step) else (record.uid, ""), None)

    def _begin(self, log: LogFile) -> _Log:
        capture = self._route is not None and self._route.capture(log.agent)
        begun = _Log(log, self._report, Detail.CONTENT if capture else Detail.FACTS, self._context)
        begun.new = HistoryFilter(begun, self._baseline.of(log), self._was_seen_alive, self._clock.wall_ms)
        return begun

    def _was_seen_alive(self, turn: Turn) -> bool:
        return bool(self._marks.holder_of(turn))

    def _locate_parent(self, child: SessionInfo, near: LogFile) -> LogFile | None:
        return self._catalog.find(child.agent, child.parent_id or "", near.path)
