"""Run several simulated agents against the clock, writing their logs to their homes."""

import heapq
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

from cvp_exporter.clock import wall_clock
from cvp_exporter.demo.agent import Agent, Flush, Stretch
from cvp_exporter.sources.agents import SOURCES

WORKSPACES = ("billing-api", "web-shop", "data-pipeline", "mobile-app", "infra", "docs-site", "search")
TURNS_PER_SESSION = 25
KEPT_SESSIONS = 200  # so that a demo left running does not fill the disk


class Crew:
    """Each seat holds one session after another, of one agent. Each agent has its home in `folder`."""

    def __init__(self, folder: Path, seats: int, start_ms: int, stretch: Stretch, seed: int = 0) -> None:
        self.homes = [folder / agent for agent in SOURCES]
        self._stretch = stretch
        self._finished: deque[set[Path]] = deque()
        self._due: list[tuple[int, int, Flush, Iterator[Flush]]] = []
        for seat in range(seats):
            self._pull(seat, self._sessions(seat, Random(f"{seed}/{seat}"), start_ms))

    def write_until(self, until_ms: int) -> None:
        while self._due[0][0] <= until_ms:
            _, seat, flush, flushes = heapq.heappop(self._due)
            for write in flush.writes:
                write.to(self._home(seat))
            self._pull(seat, flushes)

    def work(self, stop: threading.Event) -> None:
        while not stop.wait(max((self._due[0][0] - wall_clock()) / 1000, 0.005)):
            self.write_until(wall_clock())
            while len(self._finished) > KEPT_SESSIONS:
                for path in self._finished.popleft():
                    with suppress(OSError):  # a folder that still holds something stays
                        path.unlink()
                        path.parent.rmdir()

    def _home(self, seat: int) -> Path:
        return self.homes[seat % len(self.homes)]

    def _pull(self, seat: int, flushes: Iterator[Flush]) -> None:
        flush = next(flushes)
        heapq.heappush(self._due, (flush.time_ms, seat, flush, flushes))

    def _sessions(self, seat: int, random: Random, now_ms: int) -> Iterator[Flush]:
        home = self._home(seat)
        while True:
            agent = Agent.of(home.name, random, WORKSPACES[seat % len(WORKSPACES)], now_ms, self._stretch)
            agent.approval_share = 1  # so that a visitor soon sees a turn that needs a person
            paths: set[str] = set()
            while agent.turns < TURNS_PER_SESSION:
                for flush in agent.whole_turn():
                    paths.update(write.path for write in flush.writes)
                    yield flush
                now_ms = agent.wait(15)
            self._finished.append({home / path for path in paths})
