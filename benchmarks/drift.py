"""Drift detection, rebuilds and alerts on the corpus, with the second half of each history slowed or sped up.

Usage: python -m benchmarks.drift CORPUS WORK. Each user is replayed with a model that has not seen them. Those
models take ten minutes to fit, and are kept in the folder WORK.
"""

import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import zstandard

from benchmarks.alerts import Recording
from cvp_exporter.forecast.ticks import tick_weights
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Tick
from cvp_exporter.learning.lexicon import WordCollector
from cvp_exporter.learning.scoring import Stage, quantiles_of
from cvp_exporter.offline.collect import collect_examples
from cvp_exporter.offline.replay import Replay
from tests.support.logs import unpacked
from tests.support.programs import cvp

MIN_TURNS = 100
FOLDS = 4
AFTER_PROMOTION = 30


def turn_starts(user: Path) -> list[int]:
    pattern = rb'"type":"turn/start","seq":\d+,"time":(\d+)'
    return sorted(int(found) for log in user.glob("sessions/*/*/*") for found in re.findall(pattern, unpacked(log)))


def warp(user: Path, home: Path, pivot_ms: int, factor: float) -> None:
    def later(found: re.Match[bytes]) -> bytes:
        time_ms = int(found[2])
        return found[1] + str(time_ms + round(max(time_ms - pivot_ms, 0) * (factor - 1))).encode()

    for log in user.glob("sessions/*/*/*"):
        (path := home / log.relative_to(user)).parent.mkdir(parents=True)
        path.write_bytes(zstandard.compress(re.sub(rb'("(?:time|createdAt)":)(\d+)', later, unpacked(log)), 1))


def figures(outcomes: list, stage: Stage) -> np.ndarray:
    """Log error, interval score and coverage."""
    lower, median, upper = np.concatenate([quantiles_of(each, stage) for each in outcomes]).T
    truth = np.log1p(np.concatenate([each.left_s for each in outcomes]))
    weights = tick_weights(np.concatenate([each.ticks[:, Tick.ELAPSED] for each in outcomes]))
    interval = upper - lower + 10 * (lower - truth).clip(0) + 10 * (truth - upper).clip(0)
    return np.average([abs(truth - median), interval, (lower <= truth) & (truth <= upper)], 1, weights)


def measure(user: Path, model: Path, pivot_ms: int, factor: float) -> dict:
    def replay(rebuild: bool) -> tuple[list, list, Recording]:
        outcomes, recording = [], Recording()

        def keep(_: object, outcome) -> None:
            if outcome.example is not None:
                outcomes.append(outcome)
                if rebuild:
                    recording.add(rehearsal.learner)  # as it stood before this turn, which counts against us

        rehearsal = Replay(Model.load(model), 86400, lambda _: None, keep, rebuild)
        list(rehearsal.run([Path(scratch)], print))
        return outcomes, rehearsal.happenings, recording

    with tempfile.TemporaryDirectory() as scratch:
        warp(user, Path(scratch), pivot_ms, factor)
        outcomes, happenings, recording = replay(rebuild=True)
        ends = np.array([outcome.end_ms for outcome in outcomes])
        first = int((ends <= pivot_ms).sum())
        at = {
            kind: [int((ends <= ms).sum()) for ms, event in happenings if event == kind]
            for kind in ("drift", "promoted")
        }
        spells, alert_delay = recording.firing(Path(scratch), first)
        alone = replay(rebuild=False)[0] if at["promoted"] else outcomes
    return {
        "turns": len(outcomes),
        "drifts": len(at["drift"]),
        "promotions": len(at["promoted"]),
        "delay": next((turn - first for turn in at["drift"] if turn > first), np.inf),
        "spells": spells,
        "alert_delay": alert_delay,
        **{stage: [figures(run[first:], stage) for run in (alone, outcomes)] for stage in Stage},
        "after": [
            [figures(run[turn : turn + AFTER_PROMOTION], Stage.CALIBRATED)[2] for run in (alone, outcomes)]
            for turn in at["promoted"]
            if turn < len(outcomes)
        ],
    }


def summarise(name: str, factor: float, runs: list[dict]) -> None:
    def column(key: str) -> np.ndarray:
        return np.array([run[key] for run in runs])

    print(f"\n{name}, {len(runs)} users, times × {factor:.2f}: {column('promotions').sum()} promotions")
    if factor == 1:
        drifts, spells = (1000 * column(key).sum() / column("turns").sum() for key in ("drifts", "spells"))
        print(f"  per 1,000 turns: {drifts:.2f} detections, {spells:.2f} alerts")
    else:
        delays, alert_delays = column("delay"), column("alert_delay")
        print(f"  detected after a median of {np.median(delays):.0f} turns; within 60: {(delays <= 60).sum()}", delays)
        print(f"  alert within 40 turns: {(alert_delays <= 40).sum()}", alert_delays)
    for stage in Stage:
        alone, rebuilt = column(stage).mean(axis=0).round(4)
        error = (np.diff(column(stage), axis=1)[:, 0].std(axis=0, ddof=1) / np.sqrt(len(runs))).round(4)
        print(f"  {stage}: log error, interval score, coverage {alone} alone, {rebuilt} with rebuilds, ± {error}")
    if after := [pair for run in runs for pair in run["after"]]:
        print(
            f"  coverage over {AFTER_PROMOTION} turns after a promotion, alone and with it:",
            np.mean(after, axis=0).round(3),
        )


def main(corpus: Path, work: Path) -> None:
    starts = {user: turn_starts(user) for user in sorted(corpus.glob("t*/u*"))}
    training = sorted(corpus.glob("train/*"))
    training.sort(key=lambda user: -len(collect_examples(user, WordCollector(), print)))
    fold = dict.fromkeys(starts, FOLDS) | {user: rank % FOLDS for rank, user in enumerate(training)}
    for held in range(FOLDS + 1):
        if not (work / str(held)).exists():
            cvp("train", *sorted(user for user in training if fold[user] != held), "--out", work / str(held))
    users = [user for user in starts if len(starts[user]) >= MIN_TURNS]
    with ProcessPoolExecutor(2) as pool:
        for factor in 1, 3, 1 / 3:
            jobs = [(user, work / str(fold[user]), starts[user][len(starts[user]) // 2], factor) for user in users]
            runs = list(pool.map(measure, *zip(*jobs, strict=True)))
            for part in "train", "test", "":
                chosen = [run for user, run in zip(users, runs, strict=True) if part in user.parent.name]
                summarise(part or "all", factor, chosen)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
