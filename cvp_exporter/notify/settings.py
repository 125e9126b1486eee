"""What to announce, and to whom."""

from collections.abc import Sequence

from msgspec import Struct

from cvp_exporter.turns.state import Wait
from cvp_exporter.views.transitions import Kind, Transition

DEFAULT_KINDS = (Kind.ENDED, Kind.WAITING, Kind.OVERDUE, Kind.LOOPING, Kind.STALLED)
AFTER_S = 30.0  # someone who asked for less is still watching

_ROUTINE = (Kind.STARTED, Kind.RESUMED, Kind.ENDED)


class NotifySettings(Struct, frozen=True):
    urls: Sequence[str] = ()  # secret
    command: str | None = None
    kinds: Sequence[Kind] = DEFAULT_KINDS
    after_s: float = AFTER_S

    def wants(self, transition: Transition) -> bool:
        """A subagent's trouble is news, but its start and end are only part of its parent's work."""
        kind = transition.kind
        if kind not in self.kinds or (transition.parent_id is not None and kind in _ROUTINE):
            return False
        if kind is Kind.ENDED:
            brief = transition.outcome == "completed" and transition.elapsed_s < self.after_s
            return not (transition.goes_on or brief)
        return kind is not Kind.WAITING or transition.waiting_for != Wait.SUBAGENT  # the subagent has said so itself
