"""Find the tool call that started a subagent. Often neither log names both, so this goes by what each does say."""

from msgspec import Struct

from cvp_exporter.events import Event, SessionInfo, ToolEnded, ToolKind
from cvp_exporter.turns.fold import Context, SessionFold
from cvp_exporter.turns.state import Finished, Step


class CallRef(Struct, frozen=True, gc=False):
    turn_key: str
    step_key: str
    call_key: str


class _Delegation(Struct, frozen=True, gc=False):
    ref: CallRef
    call_id: str
    label: str
    start_ms: int
    end_ms: int | None


class Delegations:
    """The calls with which one session started subagents."""

    def __init__(self, session: SessionInfo, context: Context) -> None:
        self._fold = SessionFold(session, self._keep, context)
        self._finished: list[_Delegation] = []
        self._named: dict[str, CallRef] = {}

    def apply(self, event: Event) -> None:
        self._fold.apply(event)
        if isinstance(event, ToolEnded) and event.child_id is not None:
            self._named.update((event.child_id, call.ref) for call in self._open() if call.call_id == event.call_id)

    def find(self, child: SessionInfo, label: str) -> CallRef | None:
        """The call that is named; else the only one, or the only one so labelled, open at the child's birth."""
        if child.id in self._named:
            return self._named[child.id]
        taken = set(self._named.values())
        calls = [call for call in (*self._finished, *self._open()) if call.ref not in taken]
        if named := [call for call in calls if call.call_id == child.started_by]:
            return min(named, key=lambda call: abs(call.start_ms - child.created_ms)).ref
        calls = [call for call in calls if call.start_ms <= child.created_ms <= (call.end_ms or child.created_ms)]
        if len(calls) > 1:
            calls = [call for call in calls if call.label == label]
        return calls[0].ref if len(calls) == 1 else None

    def _open(self) -> list[_Delegation]:
        turn = self._fold.turn
        return _delegations(turn.step) if turn and turn.step else []

    def _keep(self, finished: Finished) -> None:
        if isinstance(finished, Step):
            self._finished += _delegations(finished)


def _delegations(step: Step) -> list[_Delegation]:
    return [
        _Delegation(
            CallRef(step.turn.key, step.key, key),
            call.started.call_id,
            call.started.subject,
            call.start_ms,
            call.end_ms,
        )
        for key, call in step.calls.items()
        if call.started.kind is ToolKind.DELEGATE
    ]
