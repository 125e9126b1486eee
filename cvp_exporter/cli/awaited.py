"""The work that `wait` waits for, and what has become of it. Pure: snapshots and transitions come from outside."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from msgspec import Struct

from cvp_exporter.events import EndReason, Origin
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.sessions import SessionView, TurnRecord
from cvp_exporter.views.transitions import Kind, Transition

Turns = Callable[[str], Sequence[TurnRecord]]  # a session's, newest first


class Exit(IntEnum):
    COMPLETED = 0
    OTHER_ENDING = 1
    ERROR = 2
    NEEDS_PERSON = 3
    TIMED_OUT = 124


class Scope(Struct, frozen=True):
    """One session, or all that are at work in these workspaces, or anywhere."""

    session: str | None = None
    workspaces: Sequence[str] = ()

    def covers(self, session_id: str, workspace: str) -> bool:
        if self.session is not None:
            return session_id == self.session
        return not self.workspaces or workspace in self.workspaces


class Awaited:
    """Snapshots tell where things stand after a gap, and transitions what happens from there."""

    def __init__(self, scope: Scope, first: Sequence[SessionView]) -> None:
        self.endings: list[Transition] = []
        self.need: Transition | None = None
        self._scope = scope
        self._turns: dict[str, int] = {}  # of each session whose work is not over
        self._parents: dict[str, str | None] = {}
        if scope.session is not None:
            self._turns = {view.id: view.turn for view in first if view.id == scope.session}
        self.look(first, lambda session_id: ())

    @property
    def exit(self) -> Exit | None:
        if self.need is not None:
            return Exit.NEEDS_PERSON
        if self._turns:
            return None
        failed = any(ending.outcome != EndReason.COMPLETED for ending in self.endings)
        return Exit.OTHER_ENDING if failed else Exit.COMPLETED

    def missing_from(self, sessions: Iterable[SessionView]) -> set[str]:
        return self._turns.keys() - self._current(sessions).keys()

    def look(self, sessions: Sequence[SessionView], history: Turns) -> None:
        views = self._current(sessions)
        self._parents |= {view.id: view.parent_id for view in sessions}
        for session_id, turn in list(self._turns.items()):
            view = views.get(session_id)
            if (view is None or view.turn != turn) and (last := _last_of_work(turn, view, history(session_id))):
                view = last.view()
            if view is not None and view.phase is Phase.DONE:
                self._end(_as_transition(view, Kind.ENDED))
            elif view is not None:
                self._turns[session_id] = view.turn
        for view in views.values():
            if self._scope.session is None and view.phase not in (Phase.DONE, Phase.LOST):
                self._begin(view.id, view.workspace, view.turn)
        for view in views.values():
            if view.phase is Phase.WAITING:
                self.apply(_as_transition(view, Kind.WAITING))

    def apply(self, transition: Transition) -> None:
        """The feed may repeat what the last snapshot already held."""
        session_id, kind = transition.session, transition.kind
        self._parents[session_id] = transition.parent_id
        if kind in (Kind.STARTED, Kind.RESUMED):
            self._begin(session_id, transition.workspace, transition.turn)
        elif kind is Kind.WAITING and self._is_part_of_work(session_id):
            self.need = self.need or transition
        elif kind is Kind.ENDED and not transition.goes_on and transition.turn >= self._turns.get(session_id, 1 << 62):
            self._end(transition)

    def _current(self, sessions: Iterable[SessionView]) -> dict[str, SessionView]:
        """An exporter that is catching up may show a turn before the awaited one as a session's last."""
        views: dict[str, SessionView] = {}
        for view in sessions:
            if view.phase is not Phase.DONE or view.turn >= self._turns.get(view.id, 0):
                views.setdefault(view.id, view)
        return views

    def _begin(self, session_id: str, workspace: str, turn: int) -> None:
        if self._scope.covers(session_id, workspace):
            self._turns[session_id] = turn

    def _end(self, ending: Transition) -> None:
        """A parent may make up for its subagent's failure, so only its own outcome counts."""
        del self._turns[ending.session]
        if ending.parent_id is None or ending.session == self._scope.session:
            self.endings.append(ending)

    def _is_part_of_work(self, session_id: str | None) -> bool:
        seen: set[str] = set()
        while session_id is not None and session_id not in self._turns and session_id not in seen:
            seen.add(session_id)
            session_id = self._parents.get(session_id)
        return session_id in self._turns


def _last_of_work(turn: int, now: SessionView | None, records: Sequence[TurnRecord]) -> TurnRecord | None:
    """The turn that ended the work which was at `turn`, unless that work goes on in the turn that runs `now`."""
    last = None
    for record in reversed(records):
        if record.turn == turn or (last is not None and record.origin is Origin.AUTOMATIC):
            last = record
        elif last is not None:
            return last
    goes_on = now is not None and now.phase is not Phase.DONE and now.origin is Origin.AUTOMATIC
    return None if goes_on else last


def _as_transition(view: SessionView, kind: Kind) -> Transition:
    return Transition(
        kind=kind,
        session=view.id,
        agent=view.agent,
        workspace=view.workspace,
        turn=view.turn,
        time_ms=view.updated_ms,
        parent_id=view.parent_id,
        outcome=view.outcome,
        elapsed_s=view.elapsed_s,
        cost_usd=view.cost_usd,
        unpriced_tokens=view.unpriced_tokens,
        error_type=view.error_type,
        waiting_for=view.waiting_for,
        tool=view.tool,
    )
