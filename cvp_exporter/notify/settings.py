"""What to announce, and to whom."""

from collections.abc import Sequence

from msgspec import Struct

from cvp_exporter.events import EndReason
from cvp_exporter.views.transitions import Kind, Transition
from cvp_exporter.views.wording import is_news

DEFAULT_KINDS = (Kind.ENDED, Kind.WAITING, Kind.OVERDUE, Kind.LOOPING, Kind.STALLED)
AFTER_S = 30.0  # after a shorter turn, whoever asked is still watching


class NotifySettings(Struct, frozen=True):
    urls: Sequence[str] = ()  # secret
    command: str | None = None
    kinds: Sequence[Kind] = DEFAULT_KINDS
    after_s: float = AFTER_S

    def wants(self, transition: Transition) -> bool:
        if transition.outcome == EndReason.COMPLETED and transition.elapsed_s < self.after_s:
            return False
        return transition.kind in self.kinds and is_news(transition)
