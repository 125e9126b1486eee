"""Replay homes and score the forecasts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from cvp_exporter.errors import UserError
from cvp_exporter.forecast.forecast import MAX_TURN_S, TICK_S
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Reading, Track
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.offline.evaluation import Evaluation, Report
from cvp_exporter.offline.replay import Probe, Replay
from cvp_exporter.sources.problems import Report as ReportProblem


def evaluate(
    homes: Sequence[Path], model: Model, rebuild: bool, report: ReportProblem, progress: Callable[[float], None]
) -> Report:
    evaluation = Evaluation(model)
    readings: dict[Track, list[Reading]] = defaultdict(list)

    def keep(probes: list[Probe]) -> None:
        for track, _, reading in probes:
            if reading is not None and reading.row[0] <= MAX_TURN_S:
                readings[track].append(reading)

    def score(track: Track, outcome: Outcome) -> None:
        evaluation.add(track.turn.session.id, outcome, readings.pop(track, []))

    for share in Replay(model, TICK_S, keep, score, rebuild).run(homes, report):
        progress(share)
    if (found := evaluation.report()) is None:
        raise UserError(
            f"No turn can be scored among the {evaluation.unscored.total()} that ended: that takes a turn that "
            f"completed after at least {TICK_S} s."
        )
    return found
