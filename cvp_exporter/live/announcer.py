"""Turn changes in a session's work into transitions, each once."""

from collections.abc import Callable

from msgspec import Struct, structs

from cvp_exporter.events import EndReason, SessionInfo
from cvp_exporter.learning.sessions import LOST_MS
from cvp_exporter.turns.kin import MAX_DEPTH, Kin
from cvp_exporter.turns.state import Phase, Turn
from cvp_exporter.views.sessions import TurnRecord, cost_of
from cvp_exporter.views.transitions import Kind, Transition

WAKE_MS = 1500  # within this, an agent starts the turn that a finished subagent wakes

_HALTS = {Phase.WAITING: Kind.WAITING, Phase.STALLED: Kind.STALLED, Phase.LOST: Kind.LOST}


class Condition(Struct, frozen=True, gc=False):
    """What transitions are about. `halt` is None while the turn works."""

    halt: Phase | None
    overdue_call: int | None = None  # by its start
    tool: str | None = None
    away: bool = False  # it is lost only because its file is


class Work:
    """A session's work since a prompt: that turn, its subagents, and the turns that those wake."""

    def __init__(self, info: SessionInfo) -> None:
        self.info = info
        self.uid: str | None = None  # of the running turn
        self.condition = Condition(None)
        self.loops = 0
        self.overdue_calls: set[int] = set()
        self.ending: Transition | None = None  # held until the subagents are done
        self.delegated = False  # that ending has had to wait for some
        self.subagent_seen_ms = -WAKE_MS
        self.since_ms = 0  # when the last turn ended
        self.elapsed_s, self.unpriced_tokens = 0.0, 0
        self.cost_usd: float | None = None

    @property
    def is_active(self) -> bool:
        return self.ending is not None or (self.uid is not None and self.condition.halt is not Phase.LOST)

    def add_cost(self, cost_usd: float | None, unpriced_tokens: int) -> None:
        self.unpriced_tokens += unpriced_tokens
        if cost_usd is not None:
            self.cost_usd = round((self.cost_usd or 0) + cost_usd, 6)


class Announcer:
    """`now_ms` is on the steady clock. Transitions gather in `due` until the board shows what they tell."""

    def __init__(self, wall_ms: Callable[[], int]) -> None:
        self.due: list[Transition] = []
        self.holding: dict[str, Work] = {}  # those whose ending is held, by session key
        self._wall_ms = wall_ms
        self._works: dict[str, Work] = {}  # by session key
        self._kin = Kin[Work]()

    def subagents(self, info: SessionInfo) -> int:
        """How many of a session's subagents are at work."""
        return sum(work.is_active for work in self._kin.subagents(info))

    @property
    def awaits_wake(self) -> bool:
        return any(not (self.subagents(work.info) or self.in_doubt(work)) for work in self.holding.values())

    def in_doubt(self, work: Work) -> bool:
        """Whether its ending is held only for subagents whose files have gone away. They may well work on."""
        away = any(each.uid is not None and each.condition.away for each in self._kin.subagents(work.info))
        return work.delegated and away and not self.subagents(work.info)

    def expect_subagent(self, info: SessionInfo, now_ms: int) -> None:
        """Its log may reach the disk only after the turn's ending."""
        if (work := self._works.get(info.key)) is not None:
            work.subagent_seen_ms = now_ms

    def is_busy(self, info: SessionInfo) -> bool:
        return info.key in self._works

    def running(self, turn: Turn, condition: Condition, title: str | None, now_ms: int, announce: bool) -> bool:
        """True if anything changed. A turn that we meet in mid-course is taken as it is, unless `announce`."""
        work = self._work(turn.session)
        if work.uid == turn.uid and work.condition == condition and work.loops >= turn.loops:
            return False
        before, kinds = work.condition, []
        if begins := work.uid != turn.uid:
            self._release(work, now_ms, goes_on=True)
            work.uid, work.loops, work.overdue_calls, before = turn.uid, 0, set(), Condition(None)
            kinds.append(Kind.STARTED)
        if condition.halt is not before.halt:
            kinds.append(_HALTS[condition.halt] if condition.halt else Kind.RESUMED)
        if condition.overdue_call is not None and condition.overdue_call not in work.overdue_calls:
            work.overdue_calls.add(condition.overdue_call)
            kinds.append(Kind.OVERDUE)
        if turn.loops > work.loops:
            kinds.append(Kind.LOOPING)
        work.condition, work.loops = condition, max(turn.loops, work.loops)
        for kind in kinds if announce or not begins else ():
            wait = turn.waiting if kind is Kind.WAITING else None
            self.due.append(
                self._transition(
                    kind,
                    turn.session,
                    turn.number,
                    title,
                    elapsed_s=turn.work_event_ms / 1000,
                    cost_usd=cost_of(turn),
                    unpriced_tokens=turn.unpriced_tokens,
                    waiting_for=wait.wait if wait else None,
                    tool=condition.tool,
                )
            )
        return True

    def ended(
        self, info: SessionInfo, uid: str, record: TurnRecord, title: str | None, now_ms: int, ago_ms: int = 0
    ) -> None:
        """A new ending, or one of `ago_ms` before whose subagents are found to be at work still."""
        work = self._work(info)
        self._release(work, now_ms, goes_on=True)
        work.uid, work.since_ms = None if work.uid == uid else work.uid, now_ms - ago_ms
        work.elapsed_s += record.working_s
        work.add_cost(record.cost_usd, record.unpriced_tokens)
        work.ending = self._transition(
            Kind.ENDED, info, record.turn, title, outcome=record.outcome, error_type=record.error_type
        )
        self.holding[info.key] = work
        for parent in self._kin.parents(info):
            parent.subagent_seen_ms = now_ms

    def forget(self, info: SessionInfo, uid: str) -> None:
        """The turn is no longer shown, and has no ending to announce."""
        if (work := self._works.get(info.key)) is not None and work.uid == uid:
            work.uid = None
            self._drop_if_idle(work)

    def release_endings(self, now_ms: int) -> None:
        for _ in range(MAX_DEPTH):  # a subagent's ending may free its parent's
            held = list(self.holding.values())
            for work in held:
                patience_ms = LOST_MS if self.in_doubt(work) else WAKE_MS
                if self.subagents(work.info):
                    work.delegated, work.subagent_seen_ms = True, now_ms
                elif now_ms - work.subagent_seen_ms >= patience_ms or not _may_wake(work):
                    self._release(work, now_ms, goes_on=False)
                    self._drop_if_idle(work)
            if all(work.ending is not None for work in held):
                return

    def _release(self, work: Work, now_ms: int, goes_on: bool) -> None:
        if (ending := work.ending) is None:
            return
        goes_on = goes_on and (bool(self.subagents(work.info)) or now_ms - work.subagent_seen_ms < 2 * WAKE_MS)
        if work.delegated:
            work.elapsed_s += ((now_ms if goes_on else work.subagent_seen_ms) - work.since_ms) / 1000
        work.elapsed_s = round(work.elapsed_s, 3)
        totals = {"elapsed_s": work.elapsed_s, "cost_usd": work.cost_usd, "unpriced_tokens": work.unpriced_tokens}
        self.due.append(structs.replace(ending, time_ms=self._wall_ms(), goes_on=goes_on, **totals))
        work.ending, work.delegated = None, False
        del self.holding[work.info.key]
        if not goes_on:
            for parent in self._kin.parents(work.info):
                parent.add_cost(work.cost_usd, work.unpriced_tokens)
                parent.subagent_seen_ms = now_ms
            work.elapsed_s, work.cost_usd, work.unpriced_tokens = 0, None, 0

    def _work(self, info: SessionInfo) -> Work:
        if (work := self._works.get(info.key)) is None:
            work = self._works[info.key] = Work(info)
            self._kin.add(info, work)
        return work

    def _drop_if_idle(self, work: Work) -> None:
        if work.uid is None and work.ending is None:
            del self._works[work.info.key]
            self._kin.remove(work.info, work)

    def _transition(self, kind: Kind, info: SessionInfo, turn: int, title: str | None, **more: object) -> Transition:
        plain = Transition(
            kind=kind,
            session=info.id,
            agent=info.agent,
            workspace=info.workspace,
            turn=turn,
            time_ms=self._wall_ms(),
            parent_id=info.parent_id if info.subagent else None,
            title=title,
        )
        return structs.replace(plain, **more)


def _may_wake(work: Work) -> bool:
    return work.ending is not None and work.ending.outcome != EndReason.INTERRUPTED
