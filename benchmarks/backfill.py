"""`backfill` beside a plain reader with a stock `Tracer`, each as a whole process, to a sink on loopback."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import homes, rivals
from benchmarks.timing import best, report
from tests.support.programs import COMMAND, environment
from tests.support.sink import Local, spans_in

STOCK = Path(__file__).with_name("stock_tracing.py")
TURNS = 22
REAL_BYTES = 400e6  # of each agent's transcripts


def compare(what: str, folders: Sequence[Path], rival: Sequence[object], rounds: int = 1) -> None:
    bodies: list[bytes] = []
    requests: dict[str, list[bytes]] = {}

    def run(name: str, *command: object) -> None:
        env = environment({"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url})
        subprocess.run([*map(str, command), *folders], env=env, check=True, capture_output=True)
        requests[name], bodies[:] = bodies[:], []

    with Local(lambda path, headers, body: bodies.append(body) or (200, {}, b"")) as sink:
        ours, theirs = best(
            lambda: run("ours", *COMMAND, "backfill", "--locks", "trust"),
            lambda: run("theirs", sys.executable, *rival),
            rounds=rounds,
        )
    our_spans, their_spans = (
        sum(len(spans_in(ExportTraceServiceRequest.FromString(body))) for body in each) for each in requests.values()
    )
    unequal = "" if our_spans == their_spans else f", which sends {their_spans:,}"
    report(
        f"`backfill` of {what}, {our_spans:,} spans",
        f"{ours:.2f} s: {theirs / ours:.2f}× a plain reader with a stock `Tracer`{unequal}",
    )


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.jsonl"))


def backfill_dsh(folder: Path) -> None:
    for sessions, rounds in (2, 5), (252, 1):
        home = homes.history(folder / str(sessions), sessions, TURNS, seed=8)
        compare(f"{rivals.only_zstd(home) / 1e6:.0f} MB of dsh", [home], [rivals.__file__], rounds)


def backfill_others(folder: Path) -> None:
    """Real transcripts, owner by owner up to a size, if there are any."""
    for agent, name in ("claude-code", "claude"), ("codex", "codex"):
        chosen, size, kind = [], 0, "real "
        for home in sorted(Path(real).glob(f"*/*/{name}")) if (real := os.environ.get("TRANSCRIPTS")) else ():
            if size < REAL_BYTES and (own := size_of(home)):
                chosen, size = [*chosen, home], size + own
        if not chosen:
            chosen = [homes.history(folder / agent, 100, TURNS, seed=8, agent=agent)]
            size, kind = size_of(chosen[0]), "simulated "
        compare(f"{size / 1e6:.0f} MB of {kind}{agent}", chosen, [STOCK, agent])


ALL = [backfill_dsh, backfill_others]
