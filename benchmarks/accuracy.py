"""Score models on users that they have not seen, and print the table of models/README.md.

Usage: python -m benchmarks.accuracy USERS MODEL...

Each folder in USERS holds one user's homes. A user is replayed from empty state through the whole loop, without
rebuilds. Later models are compared with the first.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np

from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.ticks import tick_weights
from cvp_exporter.forecast.track import Tick
from cvp_exporter.offline.evaluate import replay_and_score
from cvp_exporter.offline.evaluation import Evaluation
from cvp_exporter.sources.selection import Selection
from tests.support.programs import cvp

LONG_HISTORY_TURNS = 100
RESAMPLES = 2000


def replay_users(users: list[Path], model: Model) -> list[Evaluation]:
    evaluations = [replay_and_score(Selection([user]), model, False, lambda problem: None) for user in users]
    if any(turn.fitted for each in evaluations for turn in each.turns):
        sys.exit(f"Model {model.id} was fitted on some of these turns.")
    return [each for each in evaluations if each.turns]


def figures(users: list[Evaluation]) -> dict[str, str]:
    report = reduce(add, users).report()
    forecast = report.overall.forecast
    long = [each.report().overall.forecast.coverage for each in users if len(each.turns) >= LONG_HISTORY_TURNS]
    splits = {
        "elapsed band": report.by_elapsed,
        "origin": report.by_origin,
        "agent": report.by_agent,
        "confidence": report.by_confidence,
    }
    worst = {
        split: max(groups.items(), key=lambda item: abs(item[1].forecast.coverage - 0.8))
        for split, groups in splits.items()
    }
    return {
        "Users; turns": f"{len(users)}; {report.scored_turns:,}",
        "Log error": f"{forecast.log_error:.3f}",
        "Skill over the survival table": f"{report.skill['survival_table'].value:.3f}",
        "Interval score": f"{forecast.interval_score:.3f}",
        "Within ±30%": f"{forecast.within_30pct:.1%}",
        "Coverage": f"{forecast.coverage:.1%}",
        f"Mean coverage gap of the {len(long)} users with {LONG_HISTORY_TURNS} turns": (
            f"{np.mean(abs(np.array(long) - 0.8)):.3f}"
        ),
        **{
            f"Worst coverage gap by {split}": f"{abs(group.forecast.coverage - 0.8):.3f} ({name}, {group.turns} turns)"
            for split, (name, group) in worst.items()
        },
        "Gap of `done_1m`; `done_5m`": f"{report.done_1m.gap:.3f}; {report.done_5m.gap:.3f}",
        "Progress: frozen ticks; error": f"{report.progress.frozen.value:.1%}; {report.progress.error.value:.3f}",
    }


def gains(theirs: list[Evaluation], ours: list[Evaluation]) -> dict[str, str]:
    """By how much each loss is lower, with a standard error from resampling users."""
    weights = np.array([sum(tick_weights(turn.ticks[:, Tick.ELAPSED]).sum() for turn in user.turns) for user in ours])
    draws = np.random.default_rng(0).multinomial(len(ours), np.ones(len(ours)) / len(ours), RESAMPLES) * weights
    overall = [[user.report().overall.forecast for user in users] for users in (theirs, ours)]
    found = {}
    for title, loss in ("Log error is lower by", "log_error"), ("Interval score is lower by", "interval_score"):
        before, after = (np.array([getattr(user, loss) for user in users]) for users in overall)
        found[title] = (
            f"{1 - weights @ after / (weights @ before):.1%} ± {np.std(draws @ after / (draws @ before)):.1%}"
        )
    return found


def main(users: Path, *models: Path) -> None:
    replays = [replay_users(sorted(users.iterdir()), Model.load(folder)) for folder in models]
    columns = [figures(each) | (gains(replays[0], each) if each is not replays[0] else {}) for each in replays]
    print("| Figure |", " | ".join(folder.name for folder in models), "|\n|---|" + "---|" * len(models))
    for name in columns[-1]:
        print(f"| {name} |", " | ".join(column.get(name, "") for column in columns), "|")


def score_held_out(corpus: Path, scratch: Path) -> dict[str, dict[str, float]]:
    """For a corpus of dsh homes with a scorer of its own: fit on its training users, and score its test users."""
    cvp("train", *sorted(corpus.glob("train/*")), "--out", scratch / "model")

    def replay(user: Path) -> Path:
        cvp("replay", user, "--model", scratch / "model", "--out", out := scratch / f"{user.name}.csv")
        return out

    with ThreadPoolExecutor(2) as pool:
        files = list(pool.map(replay, corpus.glob("test/*")))
    return json.loads(subprocess.check_output([sys.executable, corpus / "score.py", "--json", *files]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
