"""The speed of reading, forecasting, and the commands that run once."""

import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

import lightgbm
import numpy as np

from benchmarks import homes, rivals
from benchmarks.timing import best, report, seconds
from cvp_exporter.clock import wall_clock
from cvp_exporter.demo import tasks
from cvp_exporter.demo.agent import Agent
from cvp_exporter.events import Detail
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Forecaster, Track
from cvp_exporter.learning.outcome import Outcome
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.reader import LogReader
from tests.support.logs import SHARED, log_file, logs_in
from tests.support.programs import Exporter, cvp, until
from tests.support.sink import Local


def fold_all(home: Path) -> None:
    """With as much text as live serving keeps."""
    for log in logs_in(home):
        folded = FoldedLog(log, print, Detail.WORDS)
        while folded.read() is not None:
            pass


def reading(folder: Path) -> None:
    inputs = {f"v{version}": homes.history(folder / f"v{version}", 30, 20, version, seed=7) for version in (4, 0)}
    if SHARED.exists():
        inputs["a real v0 history"] = SHARED / "dsh/field"
    for name, home in inputs.items():
        readers = [fold_all, rivals.only_zstd, rivals.plain_reader, *[rivals.causetrace] * (name == "v0")]
        ours, zstd, plain, *other = best(*(partial(read, home) for read in readers), rounds=5)
        speed = f"{rivals.only_zstd(home) / ours / 1e6:.0f} MB/s: {plain / ours:.2f}× a plain reader"
        speed += "".join(f", {time_s / ours:.2f}× causetrace" for time_s in other)
        report(f"Logs to turn state, {name}", f"{speed}, {zstd / ours:.0%} of zstd alone")


class _Remembering(Observer):
    def __init__(self, forecaster: Forecaster) -> None:
        self._history = forecaster.history

    def ended(self, track: Track, outcome: Outcome | None) -> None:
        if outcome is not None and outcome.summary is not None:
            self._history.add(outcome.summary)


def forecast(folder: Path) -> None:
    """Each round is one tick of every turn. Half of them come after a new step, as in the corpus."""
    forecaster = Forecaster(Model.load())
    timeline, turns = Timeline(forecaster, _Remembering(forecaster)), []
    for seed in range(100):
        running = homes.Running(folder, seed, steps=5 + seed % 20, earlier_turns=3)
        events = list(reader := LogReader(log_file(running.path), print))
        turns.append((running, reader, session := timeline.open(reader.session)))
        for event in events:
            timeline.apply(session, event)
    random = np.random.default_rng(0)
    rows = random.normal(size=(20_000, 32))
    data = lightgbm.Dataset(rows, rows.sum(axis=1) + random.normal(size=len(rows)))
    trees = lightgbm.train({"num_leaves": 31, "num_threads": 1, "verbose": -1}, data, 400)

    def tick() -> None:
        for *_, session in turns:
            forecaster.ask(session.track, session.track.turn.last_ms + 5000, True, 1)
        forecaster.flush()

    ours, single = [], []
    for round_number in range(60):
        for running, reader, session in turns[round_number % 2 :: 2]:
            running.append_step()
            for event in reader:
                timeline.apply(session, event)
        ours.append(seconds(tick) / 100)
        single.append(seconds(lambda: [trees.predict(rows[n : n + 1], num_threads=1) for n in range(100)]) / 100)
    ours_s, single_s = np.median(ours), np.median(single)
    what = "One full forecast among 100 live turns, with a full memory"
    report(
        what,
        f"{ours_s * 1e6:.0f} µs: {ours_s / single_s:.2f} of one single-row LightGBM call ({single_s * 1e6:.0f} µs)",
    )


def help_text(folder: Path) -> None:
    command = Path(sys.executable).with_name("cvp-exporter")
    runs = [command, "--help"], [sys.executable, "-c", "pass"]
    ours, bare = best(*(partial(subprocess.run, run, capture_output=True, check=True) for run in runs), rounds=15)
    report("`--help`", f"{ours * 1000:.0f} ms: {ours / bare:.1f}× a bare Python")


def corpus(folder: Path) -> None:
    if users := sorted(SHARED.glob("corpus/test/*")):
        out = folder / "rows.csv"
        together = seconds(partial(cvp, "replay", *users, "--out", out))
        rows = len(out.read_text().splitlines()) - 1
        apart = sum(seconds(partial(cvp, "replay", user, "--out", out)) for user in users)
        speeds = f"{rows / together:,.0f} rows/s in one process, {rows / apart:,.0f} in one for each user"
        report(f"`replay` of the test corpus, {rows:,} rows", speeds)


def scaling(folder: Path) -> None:
    small, large = (homes.history(folder / str(sessions), sessions, 25, seed=9) for sessions in (10, 100))
    for sessions in 3, 30:
        for agent in SOURCES:
            homes.history(folder / f"mixed{sessions}" / agent, sessions, 25, seed=9, agent=agent)
    for steps in 1000, 10_000:
        session = Agent.of("dsh", Random(1), "project", wall_clock() - 9 * homes.DAY_MS)
        writes = homes.body(session, 1, actions=[tasks.READ, tasks.EDIT] * (steps // 2))
        homes.put(folder / f"steps{steps}", session.writer.path, b"".join(writes))
    states = (folder / f"state{number}" for number in count())
    rows = "--out", folder / "rows.csv"

    with Local(lambda *_: (200, {}, b"")) as sink:

        def compare(what: str, *commands: Sequence[object]) -> None:
            env = {"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url}
            few, many = (seconds(partial(cvp, *each, env=env | {"CVP_STATE_DIR": next(states)})) for each in commands)
            report(what, f"{few:.1f} s and {many:.1f} s: {many / few:.1f}×")

        for name, *flags in (
            ["backfill"],
            ["report"],
            ["replay", *rows],
            ["evaluate", "--html", folder / "page.html"],
            ["train", "--out", folder / "model"],
            ["top", "--once"],
            ["status"],
            ["doctor"],
        ):
            compare(f"`{name}` of 250 and 2,500 turns", [name, small, *flags], [name, large, *flags])
        compare("`exec` beside those", *(["exec", "--home", home, "--", "true"] for home in (small, large)))
        for what, names in (
            ("225 and 2,250 turns of three agents", ("mixed3", "mixed30")),
            ("one turn of 1,000 and 10,000 steps", ("steps1000", "steps10000")),
        ):
            for name, *flags in ["backfill"], ["report"], ["replay", *rows]:
                compare(f"`{name}` of {what}", *([name, folder / home, *flags] for home in names))

        with Exporter("run", large, "--state-dir", folder / "state", "--no-rebuild") as exporter:
            until(lambda: exporter.scrape()("cvp_warming_up") == 0, 120)
        rebuild = "model", "rebuild", "--state-dir", folder / "state", "--turns"
        few, many = (seconds(partial(cvp, *rebuild, turns, check=False)) for turns in (50, 500))
        report("`model rebuild` from 50 and 500 turns", f"{few:.1f} s and {many:.1f} s: {many / few:.1f}×")


ALL = [reading, forecast, help_text, corpus, scaling]
