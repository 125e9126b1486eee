"""`status` and `wait` as whole processes, beside an exporter with 100 live turns."""

import subprocess
import time
from pathlib import Path
from random import Random

import numpy as np
import psutil

from benchmarks import homes
from benchmarks.service import run, warm
from benchmarks.timing import report, seconds
from cvp_exporter.clock import wall_clock
from tests.support.programs import COMMAND, cvp, environment, until

LIVE_TURNS = 100
ENDINGS = 100
AT_ONCE = 10  # waiting processes


def _quantiles(times_s: list[float], upper: int) -> str:
    median, high = 1000 * np.quantile(times_s, [0.5, upper / 100])
    return f"median {median:.0f} ms, p{upper} {high:.0f} ms"


def status(folder: Path) -> None:
    for seed in range(LIVE_TURNS):
        homes.Running(folder / "home", seed)
    with warm(run(folder / "home")):
        arguments = "status", "--state-dir", folder / "home-state"
        assert cvp(*arguments).stdout.count("~") == LIVE_TURNS
        times_s = [seconds(lambda: cvp(*arguments)) for _ in range(40)]
    report(f"`status`, whole process, {LIVE_TURNS} live turns", _quantiles(times_s, 90))


def _start_wait(session_id: str, state_dir: Path) -> subprocess.Popen:
    command = [*COMMAND, "wait", session_id, "--state-dir", state_dir]
    wait = subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL)
    process = psutil.Process(wait.pid)
    until(lambda: process.net_connections() and process.status() == psutil.STATUS_SLEEPING, pause=0.02)
    return wait


def wait_latency(folder: Path) -> None:
    random, home, delays_s = Random(0), folder / "home", []
    sessions = [homes.Running(home, seed) for seed in range(LIVE_TURNS + ENDINGS)]
    with warm(run(home)):
        for first in range(0, ENDINGS, AT_ONCE):
            ending = sessions[first : first + AT_ONCE]
            waits = [_start_wait(session.id, folder / "home-state") for session in ending]
            for session, wait in zip(ending, waits, strict=True):
                time.sleep(random.uniform(0.05, 0.2))
                for write in session.agent.writer.end(wall_clock(), aborted=True):
                    write.to(home)
                began_s = time.perf_counter()
                assert wait.wait() == 1
                delays_s.append(time.perf_counter() - began_s)
    report(f"Append to `wait`'s exit, {LIVE_TURNS} to {len(sessions)} live turns", _quantiles(delays_s, 99))


ALL = [status, wait_latency]
