"""Accuracy and calibration of replayed forecasts, beside the baselines."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cvp_exporter.events import Origin
from cvp_exporter.forecast.forecast import BAND_NAMES, HORIZONS_S, Confidence
from cvp_exporter.forecast.ticks import Array, bands_of, tick_weights
from cvp_exporter.forecast.track import Tick
from cvp_exporter.learning.scoring import Stage
from cvp_exporter.offline.figures import (
    Chances,
    Estimate,
    Figures,
    Mask,
    Progress,
    Sample,
    chances_of,
    figures_of,
    log_errors,
    progress_of,
)

LENGTH_EDGES_S = (60, 300, 1200)
LENGTH_NAMES = ("under 1 min", "1 to 5 min", "5 to 20 min", "over 20 min")
ROLLING_TURNS = 50
MAX_CURVE_POINTS = 400
SAMPLE_TURNS = 6
_FIRST_COLUMNS = {Stage.MODEL: Tick.MODEL, Stage.CALIBRATED: Tick.CALIBRATED}


class ScoredTurn(Struct, frozen=True, kw_only=True):
    session: str
    number: int
    agent: str
    origin: Origin
    seconds: float
    fitted: bool  # the model was fitted on it
    ticks: Array  # columns as in Tick
    survival_table: Array  # the baselines' seconds left, at each tick
    step_counting: Array

    @property
    def left_s(self) -> Array:
        return (self.seconds - self.ticks[:, Tick.ELAPSED]).clip(0)


class Group(Struct, frozen=True):
    turns: int
    share: float  # of all weighted ticks
    forecast: Figures
    survival_table: Figures
    step_counting: Figures


class SampleTurn(Struct, frozen=True):
    session: str
    turn: int
    elapsed_s: list[float]
    left_s: list[float]
    quantiles_s: list[list[float]]


class Report(Struct, frozen=True):
    model: str
    scored_turns: int
    fitted_turns: int  # scored turns that the model was fitted on, whose figures flatter it
    unscored_turns: dict[str, int]
    open_turns: int
    events: dict[str, int]  # drift detections, and rebuilds by their result
    overall: Group
    skill: dict[str, Estimate]  # the share by which the log error is under each baseline's
    done_1m: Chances
    done_5m: Chances
    progress: Progress
    by_turn_length: dict[str, Group]
    by_elapsed: dict[str, Group]
    by_origin: dict[str, Group]
    by_agent: dict[str, Group]
    by_confidence: dict[str, Group]
    share_below: dict[Stage, list[float]]  # how often the truth was at or under each of the three quantiles
    rolling_coverage: dict[Stage, list[tuple[int, float]]]
    samples: list[SampleTurn]


class Evaluation(Struct, frozen=True):
    model: str
    turns: list[ScoredTurn]
    unscored: Counter[str]
    open_turns: int
    events: Counter[str]

    def __add__(self, other: "Evaluation") -> "Evaluation":
        counts = self.unscored + other.unscored, self.open_turns + other.open_turns, self.events + other.events
        return Evaluation(self.model, self.turns + other.turns, *counts)

    def report(self) -> Report:
        """There must be a turn."""
        turns, ticks = self.turns, _Ticks(self.turns)
        sample, truth, turn = ticks.sample, ticks.truth, ticks.sample.turn
        ours = log_errors(truth, ticks.quantiles[Stage.CALIBRATED][:, 1])
        theirs = {name: log_errors(truth, seconds) for name, seconds in ticks.baselines.items()}
        done_1m, done_5m = (
            chances_of(sample, ticks.table[:, Tick.DONE + which], truth <= horizon_s)
            for which, horizon_s in enumerate(HORIZONS_S)
        )
        agents = sorted({each.agent for each in turns})
        return Report(
            model=self.model,
            scored_turns=len(turns),
            fitted_turns=sum(each.fitted for each in turns),
            unscored_turns=dict(self.unscored),
            open_turns=self.open_turns,
            events=dict(self.events),
            overall=ticks.group(turn >= 0),
            skill={name: sample.ratio(errors - ours, errors) for name, errors in theirs.items()},
            done_1m=done_1m,
            done_5m=done_5m,
            progress=progress_of(sample, ticks.table[:, Tick.PROGRESS], ticks.elapsed / (ticks.elapsed + truth + 1e-9)),
            by_turn_length=ticks.groups(np.digitize([t.seconds for t in turns], LENGTH_EDGES_S)[turn], LENGTH_NAMES),
            by_elapsed=ticks.groups(bands_of(ticks.elapsed), BAND_NAMES),
            by_origin=ticks.groups(np.array([list(Origin).index(t.origin) for t in turns])[turn], list(Origin)),
            by_agent=ticks.groups(np.array([agents.index(t.agent) for t in turns])[turn], agents),
            by_confidence=ticks.groups(ticks.table[:, Tick.CONFIDENCE], list(Confidence)),
            share_below={
                stage: [sample.mean(truth <= quantile).value for quantile in quantiles.T]
                for stage, quantiles in ticks.quantiles.items()
            },
            rolling_coverage={stage: ticks.rolling_coverage(stage) for stage in Stage},
            samples=_samples(turns),
        )


def _seconds(ticks: Array, stage: Stage) -> Array:
    first = _FIRST_COLUMNS[stage]
    return np.expm1(ticks[:, first : first + 3])


class _Ticks:
    """All turns' ticks, side by side."""

    def __init__(self, turns: Sequence[ScoredTurn]) -> None:
        self.table = np.concatenate([turn.ticks for turn in turns])
        self.elapsed = self.table[:, Tick.ELAPSED]
        self.truth = np.concatenate([turn.left_s for turn in turns])
        numbers = np.repeat(np.arange(len(turns)), [len(turn.ticks) for turn in turns])
        self.sample = Sample(tick_weights(self.elapsed), numbers)
        self.quantiles = {stage: _seconds(self.table, stage) for stage in Stage}
        self.baselines = {
            "survival_table": np.concatenate([turn.survival_table for turn in turns]),
            "step_counting": np.concatenate([turn.step_counting for turn in turns]),
        }

    def group(self, mask: Mask) -> Group:
        sample, truth = self.sample.where(mask), self.truth[mask]
        lower, median, upper = self.quantiles[Stage.CALIBRATED][mask].T
        return Group(
            turns=sample.turns,
            share=self.sample.mean(mask).value,
            forecast=figures_of(sample, truth, median, (lower, upper)),
            **{name: figures_of(sample, truth, seconds[mask]) for name, seconds in self.baselines.items()},
        )

    def groups(self, index: Array | NDArray[np.intp], names: Sequence[str]) -> dict[str, Group]:
        return {str(name): self.group(index == number) for number, name in enumerate(names) if (index == number).any()}

    def rolling_coverage(self, stage: Stage) -> list[tuple[int, float]]:
        lower, _, upper = self.quantiles[stage].T
        weight, turns = self.sample.weight, self.sample.turns
        hits, mass = (
            np.convolve(np.bincount(self.sample.turn, part), np.ones(ROLLING_TURNS))[:turns]
            for part in (weight * ((lower <= self.truth) & (self.truth <= upper)), weight)
        )
        return [(n + 1, round(float(hits[n] / mass[n]), 3)) for n in range(0, turns, 1 + turns // MAX_CURVE_POINTS)]


def _samples(turns: Sequence[ScoredTurn]) -> list[SampleTurn]:
    """Evenly spaced in time among the turns of a minute or more, however well they went."""
    turns = [turn for turn in turns if len(turn.ticks) >= 12] or turns
    return [
        SampleTurn(
            turn.session,
            turn.number,
            turn.ticks[:, Tick.ELAPSED].round(1).tolist(),
            turn.left_s.round(1).tolist(),
            _seconds(turn.ticks, Stage.CALIBRATED).T.round(1).tolist(),
        )
        for turn in turns[:: max(1, len(turns) // SAMPLE_TURNS)][-SAMPLE_TURNS:]
    ]
