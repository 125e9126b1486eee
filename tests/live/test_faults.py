"""Appends, torn writes, kill -9 and a failing backend, in a seeded order. A long run: FAULT_KILLS=50."""

import os
import sqlite3
import time
from contextlib import closing
from random import Random

import pytest

from cvp_exporter.offline.replay import Replay
from cvp_exporter.sources.selection import Selection
from tests.support.logs import simulated, write
from tests.support.programs import Exporter, cvp, until
from tests.support.sink import Sink, identities

KILLS = int(os.environ.get("FAULT_KILLS", 3))
HOUR = 3_600_000
SEED = int(os.environ.get("FAULT_SEED", 1))


def learned(state_dir):
    with closing(sqlite3.connect(state_dir / "state.sqlite3")) as db:
        return db.execute("SELECT max(id) FROM examples").fetchone()[0]


@pytest.mark.timeout(60 + 10 * KILLS)
def test_faults_end_with_exactly_the_spans_of_a_backfill(tmp_path, sink, model):
    random, home, state = Random(SEED), tmp_path / "dsh", tmp_path / "state"
    # Hours of turns are written in seconds. Those stamped ahead of the clock are served as running turns while the
    # exporter is up. Those stamped behind it, and all that are written while it is down, it has to catch up with.
    now_ms = time.time_ns() // 10**6
    flushes = [
        (time_ms - start_ms, path, data)
        for seed, start_ms in enumerate([now_ms + HOUR, now_ms - 12 * HOUR] * 2)
        for time_ms, path, data in simulated(home, seed, 2 + KILLS // 2, start_ms)
    ]
    flushes.sort(key=lambda flush: flush[0])
    environment = sink.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "0.5", "CVP_REBUILD": "false"}
    answers = Random(SEED)

    def unreliable(spans):
        status = answers.choice([200] * 7 + [401, 429, 500, 503, "late"])
        if status == "late":  # kept by the backend, but the exporter never hears of it
            time.sleep(0.7)
        return 200 if status == "late" else status

    def append_some(count):
        for _, path, data in flushes[:count]:
            if random.random() < 0.05 and path.exists():  # a torn or failed write, which dsh cuts back
                size = path.stat().st_size
                write([(0, path, data[: random.choice([len(data), random.randrange(len(data))])])])
                time.sleep(random.uniform(0, 0.06))
                os.truncate(path, size)
            write([(0, path, data)])
            time.sleep(random.uniform(0, 0.004))
        del flushes[:count]

    home.mkdir()
    sink.judge, share = unreliable, len(flushes) // (KILLS + 1)
    for kill in range(KILLS):
        with Exporter(
            "run", home, "--state-dir", state, env=environment, wait=not kill or random.random() < 0.8
        ) as exporter:
            append_some(share * 3 // 4)
            time.sleep(random.uniform(0, 1.5))
            exporter.kill()
        append_some(share // 4)
    sink.judge = lambda spans: 200
    with Exporter("run", home, "--state-dir", state, env=environment), Sink() as undisturbed:
        append_some(len(flushes))
        cvp("backfill", home, env=undisturbed.env)
        until(lambda: identities(sink.spans) >= identities(undisturbed.spans))
    assert identities(sink.spans) == identities(undisturbed.spans)

    sent, outcomes = len(sink.spans), []
    list(
        Replay(model, 3600, lambda _: None, lambda _, outcome: outcomes.append(outcome)).run(
            Selection([home]), pytest.fail
        )
    )
    with Exporter("run", home, "--state-dir", state, env=environment) as exporter:
        until(lambda: exporter.scrape()("cvp_warming_up") == 0)
    assert len(sink.spans) == sent, "a clean restart repeats nothing"
    assert learned(state) == sum(outcome.example is not None for outcome in outcomes)
