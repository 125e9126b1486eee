"""Count each new call once."""

from cvp_exporter.live.newness import Newness
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics
from cvp_exporter.turns.state import LooseCall, Step, Turn


class Counts:
    """Give it what is not `present` too, so that a later reading does not count that either."""

    def __init__(self, metrics: Metrics, newness: Newness) -> None:
        self._metrics, self._first_time = metrics, newness.first_time

    def step(self, step: Step, present: bool) -> None:
        turn = step.turn
        for request in step.model_calls:
            identity = request.id or (step.key, request.key, request.end_ms)
            if self._first_time(turn.uid, identity, request.end_ms, step.end_ms) and present:
                self._metrics.model_call(turn.session, turn.key, step.key, request)
        for key, call in step.calls.items():
            if self._first_time(turn.uid, (step.key, key, call.start_ms), call.start_ms, step.end_ms) and present:
                self._metrics.tool_call(step, key, call)

    def loose_call(self, loose: LooseCall, present: bool) -> None:
        if self._first_time(loose.session.key, (loose.turn_key, loose.call.key), loose.call.end_ms) and present:
            self._metrics.model_call(loose.session, loose.turn_key, "", loose.call)

    def signs(self, turn: Turn, present: bool) -> None:
        """Loops and soft cuts count at once, not when their step ends."""
        for metric, count in (d.LOOPS, turn.loops), (d.SOFT_CUTS, turn.soft_cuts):
            if count and self._first_time(turn.uid, (metric.name, count), turn.last_ms) and present:
                self._metrics.add(metric)
