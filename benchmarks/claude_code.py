"""Claude Code's transcripts to turn state. Run as a module, it explains each home's difference from ccusage."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.report import ccusage
from benchmarks.timing import best, report
from cvp_exporter.events import Detail
from cvp_exporter.sources.claude_code import SOURCE
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import find_logs
from cvp_exporter.turns.state import Finished, LooseCall, Step

CAPTURES = Path(__file__).parents[2] / "shared/claude/captures"
KINDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


def real_homes() -> list[Path]:
    return sorted(Path(real).glob("*/*/claude")) if (real := os.environ.get("TRANSCRIPTS")) else []


def logs_in(homes: Sequence[Path]) -> list[LogFile]:
    return find_logs(Selection(homes, [SOURCE.name]), lambda _: None) if homes else []


def plain_rows(logs: Sequence[LogFile]) -> Iterator[dict[str, Any]]:
    for log in logs:
        with open(log.path, "rb") as file:
            for line in file:
                try:
                    yield json.loads(line)
                except ValueError:
                    continue


def records(logs: Sequence[LogFile], detail: Detail) -> Iterator[Finished]:
    for log in logs:
        folded = FoldedLog(log, lambda _: None, detail)
        while (finished := folded.read()) is not None:
            yield from finished
        yield from folded.closing()


def look_at_tails(logs: Sequence[LogFile]) -> None:
    for log in logs:
        SOURCE.tail(log)


def claude_code_reading(folder: Path) -> None:
    current = [home for home in CAPTURES.glob("*") if not home.name.startswith("v")]
    for what, logs in ("real transcripts", logs_in(real_homes())[::4]), ("captures of 2.1.358", logs_in(current)):
        if not logs:
            report(f"Claude Code's {what} to turn state", "not measured: they are not there")
            continue
        readers = [partial(plain_rows, logs), *(partial(records, logs, each) for each in (Detail.FACTS, Detail.WORDS))]
        plain_s, facts_s, words_s = best(*(lambda read=read: sum(1 for _ in read()) for read in readers))
        megabytes = sum(log.size for log in logs) / 1e6
        report(
            f"Claude Code's {what} to turn state, {megabytes:.0f} MB",
            f"{megabytes / facts_s:.0f} MB/s: {plain_s / facts_s:.2f}× `json.loads` per line; "
            f"{plain_s / words_s:.2f}× with the text that forecasts use",
        )
        [tail_s] = best(partial(look_at_tails, logs))
        report("The look at each one's last rows", f"{tail_s / len(logs) * 1e6:.0f} µs")


def repeated_tokens(logs: Sequence[LogFile]) -> int:
    """Of rows that repeat an answer and have no `requestId`, without which ccusage does not see that they do."""
    answers: dict[str, dict[str, int]] = {}
    for outer in plain_rows(logs):
        with suppress(KeyError, TypeError):
            row = outer["data"]["message"] if outer["type"] == "progress" else outer
            if "requestId" not in row:
                tokens = sum(row["message"]["usage"].get(kind) or 0 for kind in KINDS)
                answers.setdefault(row["message"]["id"], {})[row["timestamp"]] = tokens
    return sum(sum([*by_stamp.values()][:-1]) for by_stamp in answers.values())


def compare_tokens() -> None:
    print("| Home | Tokens, as a share of ccusage's | With the repeats that it counts |\n|---|---|---|")
    for home in real_homes():
        logs, tokens = logs_in([home]), 0
        for record in records(logs, Detail.FACTS):
            calls = (
                record.model_calls
                if isinstance(record, Step)
                else [record.call]
                if isinstance(record, LooseCall)
                else []
            )
            tokens += sum(call.usage.input + call.usage.output for call in calls if call.usage)
        theirs = ccusage("claude", home)["totalTokens"]
        print(f"| {home.parent.name} | {tokens / theirs:.4f} | {(tokens + repeated_tokens(logs)) / theirs:.4f} |")


ALL = [claude_code_reading]

if __name__ == "__main__":
    compare_tokens()
