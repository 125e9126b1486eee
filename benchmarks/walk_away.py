"""`status`, and how soon `wait`, the feed and the page tell of an ending, beside an exporter with 100 live turns."""

import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

import numpy as np
import psutil

from benchmarks import homes
from benchmarks.service import run, state_of, warm
from benchmarks.timing import report, seconds
from cvp_exporter.clock import wall_clock
from tests.support.browser import chromium
from tests.support.programs import COMMAND, cvp, environment, until

LIVE_TURNS = 100
ENDINGS = 200

Watch = Callable[[str], Callable[[], object]]  # given a session's id, gives a function that returns at its ending

_NEXT_FINISHED = """() => {
  const list = document.querySelector("#finished ul");
  window.finished = new Promise((done) => new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(done);
  }).observe(list, { childList: true }));
}"""


def _quantiles(times_s: list[float], upper: int) -> str:
    median, high = 1000 * np.quantile(times_s, [0.5, upper / 100])
    return f"median {median:.0f} ms, p{upper} {high:.0f} ms"


def status(folder: Path) -> None:
    for seed in range(LIVE_TURNS):
        homes.Running(home := folder / "home", seed)
    with warm(run(home)):
        arguments = "status", "--state-dir", state_of(home)
        assert cvp(*arguments).stdout.count("~") == LIVE_TURNS
        times_s = [seconds(lambda: cvp(*arguments)) for _ in range(40)]
    report(f"`status`, whole process, {LIVE_TURNS} live turns", _quantiles(times_s, 90))


@contextmanager
def _by_wait(url: str, home: Path) -> Iterator[Watch]:
    def watch(session_id: str) -> Callable[[], object]:
        command = [*COMMAND, "wait", session_id, "--state-dir", state_of(home)]
        wait = subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL)
        process = psutil.Process(wait.pid)
        until(lambda: process.net_connections() and process.status() == psutil.STATUS_SLEEPING, pause=0.02)

        def exits() -> None:
            assert wait.wait() == 1

        return exits

    yield watch


@contextmanager
def _by_feed(url: str, home: Path) -> Iterator[Watch]:
    with urllib.request.urlopen(f"{url}/api/events") as feed:
        yield (
            lambda session_id: lambda: next(line for line in feed if b'"ended"' in line and session_id.encode() in line)
        )


@contextmanager
def _by_page(url: str, home: Path) -> Iterator[Watch]:
    with chromium() as browser:
        (page := browser.new_page()).goto(url)
        page.locator(".session").nth(LIVE_TURNS - 1).wait_for(state="attached")
        yield lambda _: page.evaluate(_NEXT_FINISHED) or (lambda: page.evaluate("finished"))


def endings(folder: Path) -> None:
    """A new turn takes the place of each that ends."""
    for number, (what, by) in enumerate([("`wait`'s exit", _by_wait), ("the feed", _by_feed), ("the page", _by_page)]):
        random, home, delays_s = Random(0), folder / str(number), []
        sessions = [homes.Running(home, seed) for seed in range(LIVE_TURNS)]
        with warm(run(home)) as exporter, by(exporter.url, home) as watch:
            for index in range(ENDINGS):
                told = watch(sessions[index].id)
                time.sleep(random.uniform(0.1, 0.25))
                for write in sessions[index].agent.writer.end(wall_clock(), aborted=True):
                    write.to(home)
                delays_s.append(seconds(told))
                sessions.append(homes.Running(home, len(sessions)))
        report(f"Append of an ending to {what}, {LIVE_TURNS} live turns", _quantiles(delays_s, 99))


ALL = [status, endings]
