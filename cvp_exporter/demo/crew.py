"""Run several simulated agents against the clock, writing their logs to a home."""

import heapq
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from random import Random

from cvp_exporter.clock import wall_clock
from cvp_exporter.demo.agent import Agent, Flush, frame

WORKSPACES = ("billing-api", "web-shop", "data-pipeline", "mobile-app", "infra", "docs-site")
TURNS_PER_SESSION = 25
KEPT_SESSIONS = 200  # so that a demo left running does not fill the disk


class Crew:
    """Each seat holds one session after another."""

    def __init__(self, home: Path, seats: int, start_ms: int, stretch: Callable[[int], float], seed: int = 0) -> None:
        self._home, self._stretch = home, stretch
        self._order = count()
        self._finished: deque[Path] = deque()
        self._due: list[tuple[int, int, Agent, Flush, Iterator[tuple[Agent, Flush]]]] = []
        for seat in range(seats):
            self._pull(self._seat(Random(f"{seed}/{seat}"), WORKSPACES[seat % len(WORKSPACES)], start_ms))

    def write_until(self, until_ms: int) -> None:
        while self._due[0][0] <= until_ms:
            _, _, agent, rows, source = heapq.heappop(self._due)
            path = agent.path(self._home)
            if rows[0] is agent.header:
                path.parent.mkdir(parents=True, mode=0o700)
            with path.open("ab") as file:
                file.write(frame(rows))
            while agent.subagents:
                self._pull(self._session(agent.subagents.pop(), 1))
            self._pull(source)

    def work(self, stop: threading.Event) -> None:
        while not stop.wait(max((self._due[0][0] - wall_clock()) / 1000, 0.005)):
            self.write_until(wall_clock())
            while len(self._finished) > KEPT_SESSIONS:
                shutil.rmtree(self._finished.popleft())

    def _pull(self, source: Iterator[tuple[Agent, Flush]]) -> None:
        if (item := next(source, None)) is not None:
            heapq.heappush(self._due, (item[0].now_ms, next(self._order), *item, source))

    def _seat(self, random: Random, workspace: str, now_ms: int) -> Iterator[tuple[Agent, Flush]]:
        while True:
            yield from self._session(agent := Agent(random, workspace, now_ms, self._stretch), TURNS_PER_SESSION)
            now_ms = agent.now_ms

    def _session(self, agent: Agent, turns: int) -> Iterator[tuple[Agent, Flush]]:
        yield agent, [agent.header]
        for _ in range(turns):
            yield from ((agent, rows) for rows in agent.turn())
            agent.wait(15)
        self._finished.append(agent.path(self._home).parent)
