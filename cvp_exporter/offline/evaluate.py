"""Replay homes, and keep what is needed to score each turn."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from cvp_exporter.errors import UserError
from cvp_exporter.events import Origin
from cvp_exporter.forecast.forecast import MAX_TURN_S, TICK_S
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Track
from cvp_exporter.learning import baselines
from cvp_exporter.learning.outcome import Outcome, Unscored
from cvp_exporter.offline.evaluation import Evaluation, Report, ScoredTurn
from cvp_exporter.offline.replay import Probe, Replay
from cvp_exporter.sources.problems import Report as ReportProblem
from cvp_exporter.sources.selection import Selection


class _Scorer:
    def __init__(self, model: Model) -> None:
        self.turns: list[ScoredTurn] = []
        self.unscored = Counter[str]()
        self._model = model
        self._rows: dict[Track, list[list[float]]] = defaultdict(list)  # the features at each running turn's ticks
        self._steps: dict[Origin, tuple[int, int]] = {}

    def keep(self, probes: list[Probe]) -> None:
        for track, _, reading in probes:
            if reading is not None and reading.row[0] <= MAX_TURN_S:
                self._rows[track].append(reading.row)

    def score(self, track: Track, outcome: Outcome) -> None:
        rows, summary, example = self._rows.pop(track, []), outcome.summary, outcome.example
        if summary is not None:
            steps, turns = self._steps.get(summary.origin, (0, 0))
            self._steps[summary.origin] = steps + summary.steps, turns + 1
        if summary is None or example is None:
            self.unscored[str(outcome.unscored)] += 1
        elif len(rows) != len(outcome.ticks):  # it waited for longer than a replay follows a turn
            self.unscored[Unscored.TOO_LONG.value] += 1
        else:
            features = np.array(rows, dtype=np.float32)
            turn = ScoredTurn(
                session=track.turn.session.id,
                number=outcome.turn,
                agent=outcome.agent,
                origin=summary.origin,
                seconds=summary.seconds,
                fitted=self._model.was_fitted_on(example.session, example.turn),
                ticks=outcome.ticks,
                survival_table=baselines.survival_table(self._model.manifest.baseline_table, features),
                step_counting=baselines.step_counting(features, steps / turns if turns else None),
            )
            self.turns.append(turn)


def replay_and_score(
    selection: Selection,
    model: Model,
    rebuild: bool,
    report: ReportProblem,
    progress: Callable[[float], None] = lambda share: None,
) -> Evaluation:
    """All the homes count as one user's. Add up the evaluations of several users to pool them."""
    scorer = _Scorer(model)
    replay = Replay(model, TICK_S, scorer.keep, scorer.score, rebuild)
    for share in replay.run(selection, report):
        progress(share)
    happenings = Counter(str(what) for _, what in replay.happenings)
    return Evaluation(model.id, scorer.turns, scorer.unscored, replay.open_turns, happenings)


def evaluate(
    selection: Selection,
    model: Model,
    rebuild: bool,
    report: ReportProblem,
    progress: Callable[[float], None] = lambda share: None,
) -> Report:
    evaluation = replay_and_score(selection, model, rebuild, report, progress)
    if not evaluation.turns:
        raise UserError(
            f"No turn can be scored among the {evaluation.unscored.total()} that ended, with {evaluation.open_turns} "
            f"left open: that takes a turn that completed after at least {TICK_S} s."
        )
    return evaluation.report()
