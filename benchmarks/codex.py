"""Codex's logs to turn state, beside `json.loads`."""

import json
import os
from contextlib import suppress
from pathlib import Path

from benchmarks import homes
from benchmarks.commands import fold_all
from benchmarks.timing import best, report
from tests.support.logs import logs_in


def _compare(name: str, folders: list[Path]) -> None:
    logs = logs_in(*folders)

    def loads() -> None:
        for log in logs:
            with open(log.path, "rb") as file:
                for line in file:
                    with suppress(ValueError):
                        json.loads(line)

    ours, theirs = best(lambda: [fold_all(folder) for folder in folders], loads, rounds=5)
    size = sum(log.size for log in logs) / 1e6
    report(f"Logs to turn state, {size:.0f} MB of {name}", f"{size / ours:.0f} MB/s: {theirs / ours:.2f}× `json.loads`")


def reading_codex(folder: Path) -> None:
    if real := os.environ.get("TRANSCRIPTS"):
        _compare("real Codex", sorted(Path(real).glob("*/*/codex")))
    _compare("simulated Codex", [homes.history(folder, 30, 20, seed=7, agent="codex")])


ALL = [reading_codex]
