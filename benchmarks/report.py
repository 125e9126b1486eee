"""`report` beside ccusage, on real transcripts: its speed and, run as a module, its agreement for each owner."""

import json
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import best, report, seconds
from tests.support.programs import cvp, environment

GIGABYTE = 10**9
HELD_BACK_LOGS, HELD_BACK_SHARE = 3, 0.1
HOME_VARIABLES = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}


def ccusage(agent: str, home: Path) -> dict:
    command = ["ccusage", agent, "daily", "--json", "--offline"]
    return json.loads(subprocess.check_output(command, env=environment({HOME_VARIABLES[agent]: home})))["totals"]


def ours(home: Path, state: Path) -> dict:
    return json.loads(cvp("report", home, "--json", "--state-dir", state).stdout)["total"]


def _homes(agent: str) -> list[Path]:
    if not (os.environ.get("TRANSCRIPTS") and shutil.which("ccusage")):
        report("`report`", "not measured: set TRANSCRIPTS, and put ccusage on PATH")
        return []
    return sorted(Path(os.environ["TRANSCRIPTS"]).glob(f"*/*/{agent}"))


def _gather(homes: list[Path], into: Path) -> list[Path]:
    logs, size = [], 0
    for home in homes:
        for path in sorted(home.glob("projects/**/*.jsonl")):
            if size >= GIGABYTE:
                return logs
            project, *below = path.relative_to(home / "projects").parts
            logs.append(copy := into.joinpath("projects", f"{project}-{home.parent.name}", *below))
            copy.parent.mkdir(parents=True, exist_ok=True)
            size += shutil.copyfile(path, copy).stat().st_size
    return logs


def reporting(folder: Path, rounds: int = 3) -> None:
    """Before each repeat, three logs of above the usual size get a part of their rows that was held back."""
    if not (logs := _gather(_homes("claude"), home := folder / "home")):
        return
    size = sum(path.stat().st_size for path in logs)
    held_back = {}
    for path in sorted(logs, key=lambda path: path.stat().st_size)[len(logs) * 3 // 4 :][:HELD_BACK_LOGS]:
        lines = path.read_bytes().splitlines(keepends=True)
        kept = round(len(lines) * (1 - HELD_BACK_SHARE))
        path.write_bytes(b"".join(lines[:kept]))
        held_back[path] = lines[kept:]

    def first() -> None:
        shutil.rmtree(folder / "state", ignore_errors=True)
        ours(home, folder / "state")

    first_s, rival_s = best(first, partial(ccusage, "claude", home), rounds=rounds)
    again_s = []
    for part in range(rounds):
        for path, lines in held_back.items():
            with path.open("ab") as file:
                file.writelines(lines[len(lines) * part // rounds : len(lines) * (part + 1) // rounds])
        again_s.append(seconds(partial(ours, home, folder / "state")))
    state_mb = sum(path.stat().st_size for path in (folder / "state").iterdir()) / 1e6
    report(
        f"The first `report` of {size / 1e6:,.0f} MB of real transcripts",
        f"{first_s:.1f} s: {first_s / rival_s:.1f}× ccusage's {rival_s:.2f} s; the history takes {state_mb:.0f} MB",
    )
    report("`report` again, with a few new turns", f"{min(again_s):.2f} s: {min(again_s) / rival_s:.2f}× ccusage's")


def agreement(folder: Path) -> None:
    print("| Home | Tokens, as a share of ccusage's | Cost |\n|---|---|---|")
    for agent in HOME_VARIABLES:
        rows = {}
        for home in _homes(agent):
            mine, theirs = ours(home, folder), ccusage(agent, home)
            tokens, cost = mine["input_tokens"] + mine["output_tokens"], theirs.get("totalCost", theirs.get("costUSD"))
            rows[f"{home.parent.name}/{agent}"] = tokens, theirs["totalTokens"], mine["cost_usd"] or 0, cost
        rows[f"all {len(rows)} of {agent}"] = tuple(map(sum, zip(*rows.values(), strict=True)))
        for name, (tokens, their_tokens, cost, their_cost) in rows.items():
            if their_cost:
                print(f"| {name} | {tokens / their_tokens:.4f} | {cost / their_cost:.3f} |", flush=True)


ALL = [reporting]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        agreement(Path(scratch))
