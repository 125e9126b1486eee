"""Drift detection, rebuilds and alerts on real histories, unchanged and with their later part at another speed.

Usage: python -m benchmarks.drift MODEL OWNER... Each OWNER is a home, or a folder with `claude` and `codex` homes,
whose turns MODEL has not seen. It needs promtool.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct

from benchmarks.alerts import Recording
from benchmarks.slowdowns import Sessions, all_scaled, in_order, model_time_scaled, read_sessions
from cvp_exporter.forecast.model import Model
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.scoring import Stage, score, total
from cvp_exporter.offline.replay import Replay

MIN_TURNS = 100
MIN_TURNS_BEFORE, TURNS_AFTER, MAX_CHANGED_TURNS = 40, 100, 500
CHANGES: dict[str, Callable[[Sessions, int], Sessions]] = {
    "3x slower": partial(all_scaled, factor=3),
    "3x faster": partial(all_scaled, factor=1 / 3),
    "only the model 3x slower": partial(model_time_scaled, factor=3),
}


class Run(Struct):
    outcomes: list[Outcome]  # of the scored turns
    happenings: list[tuple[int, str]]
    recording: Recording

    def turns_until(self, time_ms: int) -> int:
        return sum(outcome.end_ms <= time_ms for outcome in self.outcomes)

    def log_error(self, stage: Stage, after_ms: int) -> float:
        sums = total(score(outcome, stage) for outcome in self.outcomes if outcome.end_ms > after_ms)
        return sums.log_error / sums.scored


class Measured(Struct):
    """Counts and delays are from the change on. Each pair of errors is without rebuilds and with them."""

    owner: str
    turns: int
    detections: int
    promotions: int
    alerts: int
    detected_after: float
    promoted_after: float
    alerted_after: float
    model_errors: tuple[float, float]
    published_errors: tuple[float, float]


def replay(sessions: Sessions, model: Model, rebuild: bool) -> Run:
    def keep(_: object, outcome: Outcome) -> None:
        if outcome.example is not None:
            run.outcomes.append(outcome)
            if rebuild:
                run.recording.add(loop.learner)  # as it stood before this turn, which counts against us

    loop = Replay(model, 86400, lambda _: None, keep, rebuild)
    run = Run([], loop.happenings, Recording())
    for _ in loop.run_events(in_order(sessions)):
        pass
    return run


def measure(owner: str, sessions: Sessions, model: Model, pivot_ms: int, alone: Run | None = None) -> Measured:
    run = replay(sessions, model, rebuild=True)
    promoted = any(event == "promoted" for _, event in run.happenings)
    alone = alone or (replay(sessions, model, rebuild=False) if promoted else run)
    first = run.turns_until(pivot_ms)
    detections, promotions = (
        [run.turns_until(ms) - first for ms, event in run.happenings if event == kind and ms > pivot_ms]
        for kind in ("drift", "promoted")
    )
    with tempfile.TemporaryDirectory() as scratch:
        alerts, alerted_after = run.recording.firing(Path(scratch), first)
    return Measured(
        owner=owner,
        turns=len(run.outcomes) - first,
        detections=len(detections),
        promotions=len(promotions),
        alerts=alerts,
        detected_after=min(detections, default=np.inf),
        promoted_after=min(promotions, default=np.inf),
        alerted_after=alerted_after,
        model_errors=(alone.log_error(Stage.MODEL, pivot_ms), run.log_error(Stage.MODEL, pivot_ms)),
        published_errors=(alone.log_error(Stage.CALIBRATED, pivot_ms), run.log_error(Stage.CALIBRATED, pivot_ms)),
    )


def measure_owner(owner: Path, model: Model) -> dict[str, Measured]:
    """The change comes halfway, or earlier where that leaves TURNS_AFTER turns to follow it."""
    sessions = read_sessions(owner)
    if len((alone := replay(sessions, model, rebuild=False)).outcomes) < MIN_TURNS:
        return {}
    found = {"unchanged": measure(owner.name, sessions, model, 0, alone)}
    ends = [outcome.end_ms for outcome in alone.outcomes[:MAX_CHANGED_TURNS]]
    pivot_ms = ends[max(MIN_TURNS_BEFORE, min(len(ends) // 2, len(ends) - TURNS_AFTER - 10))]
    sessions = [(info, [event for event in events if event.time_ms <= ends[-1]]) for info, events in sessions]
    return found | {
        name: measure(owner.name, how(sessions, pivot_ms), model, pivot_ms) for name, how in CHANGES.items()
    }


def summarise(name: str, runs: list[Measured]) -> None:
    def column(field: str) -> np.ndarray:
        return np.array([getattr(run, field) for run in runs])

    turns = column("turns")
    print(f"\n{name}: {len(runs)} owners, {turns.sum()} turns, {column('promotions').sum()} promotions")
    if name in CHANGES:
        detected, promoted = column("detected_after"), column("promoted_after")[turns >= TURNS_AFTER]
        print(f"  detected after a median of {np.median(detected):.0f} turns; within 60: {(detected <= 60).sum()}")
        print(f"  an alert within 40 turns: {(column('alerted_after') <= 40).sum()}")
        print(f"  promoted within {TURNS_AFTER} turns: {(promoted <= TURNS_AFTER).sum()} of {len(promoted)}")
    else:
        detections, alerts = (1000 * column(field).sum() / turns.sum() for field in ("detections", "alerts"))
        print(f"  per 1,000 turns: {detections:.2f} detections, {alerts:.2f} alerts")
    for field in "model_errors", "published_errors":
        alone, rebuilt = column(field).T
        change = rebuilt / alone - 1
        print(f"  {field}: {alone.mean():.4f} alone, {rebuilt.mean():.4f} with rebuilds;", end=" ")
        print(f"by owner from {change.min():+.2%} to {change.max():+.2%}")


def main(model: Path, *owners: Path) -> None:
    results: dict[str, list[Measured]] = {}
    for owner in owners:
        for name, measured in measure_owner(owner, Model.load(model)).items():
            print(name, measured, flush=True)
            results.setdefault(name, []).append(measured)
    for name, runs in results.items():
        summarise(name, runs)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
