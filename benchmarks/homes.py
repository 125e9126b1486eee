"""Lifelike homes for the speed benchmarks: real-looking text, stream rows, and one frame for each flush."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

from cvp_exporter.clock import wall_clock
from cvp_exporter.demo import tasks
from cvp_exporter.demo.agent import Agent, Flush, frame

DAY_MS = 86_400_000
TEMPLATES = 100
V0_RUNS_PER_FRAME = 16  # chunks; v0 flushes a stream about four times a second


def as_v0(rows: Flush) -> Iterator[Flush]:
    """v0 logs each stream as rows of its own while it arrives, and nests a result's output one level down."""
    for row in rows:
        data = row["data"]
        at = {key: data.get(key) for key in ("turn", "step")}
        for entry in data.pop("stream", ()):
            if entry["type"] == "chunk":
                yield [row | {"type": "assistant/chunk", "time": entry["time"], "data": at | {"chunk": entry["chunk"]}}]
                continue
            key = "texts" if "texts" in entry else "args"
            for start in range(0, len(entry[key]), V0_RUNS_PER_FRAME):
                pieces = entry[key][start : start + V0_RUNS_PER_FRAME]
                packed = at | {"index": entry["index"], "dt": [0] * (len(pieces) - 1), key: pieces}
                yield [{"type": entry["type"], "seq0": row["seq"], "time0": entry["time0"], "data": packed}]
        if row["type"] == "tool/result":
            message = data["message"]
            message["content"] = [
                {"type": "tool-result", "content": message["content"], "isError": message.pop("isError")}
            ]
    yield [row for row in rows if row["type"] != "assistant/attempt"]


def body(agent: Agent, turns: int, version: int = 4, actions: list[tasks.Action] | None = None) -> bytes:
    frames = []
    for _ in range(turns):
        for rows in agent.turn(actions):
            frames += map(frame, as_v0(rows) if version == 0 else [rows])
        agent.wait(60)
    return b"".join(frames)


def put(home: Path, agent: Agent, data: bytes, number: int = 0, version: int = 4, age_days: float = 0) -> Path:
    header = agent.header | {"id": f"{agent.id}-{number}", "version": version}
    name = "session.v4.jsonl.zstd" if version else "session.jsonl.zstd"
    path = home / "sessions" / f"--project-{number % 40}--" / header["id"] / name
    path.parent.mkdir(parents=True)
    path.write_bytes(frame([header]) + data)
    if age_days:
        os.utime(path, (time.time() - age_days * 86400,) * 2)
    return path


def history(home: Path, sessions: int, turns: int, version: int = 4, seed: int = 0, old_files: bool = True) -> Path:
    """Past a hundred sessions, the logs repeat under other ids."""
    for template in range(min(sessions, TEMPLATES)):
        age_days = 2 + template / 2
        agent = Agent(Random(f"{seed}/{template}"), "project", wall_clock() - int(age_days * DAY_MS))
        data = body(agent, turns, version)
        for number in range(template, sessions, TEMPLATES):
            put(home, agent, data, number, version, (age_days - 1) * old_files)
    return home


class Running:
    """A session in mid-turn, to which steps can be added now."""

    def __init__(self, home: Path, seed: int, steps: int = 5, earlier: bytes = b"", earlier_turns: int = 0) -> None:
        self.agent = agent = Agent(Random(f"live/{seed}"), "project", wall_clock() - 100 * steps - 1000, lambda _: 2)
        agent.turns, self.steps = earlier_turns, 0
        self._flushes = agent.turn([tasks.READ, tasks.EDIT, tasks.TEST] * (steps + 1000))
        data = frame(next(self._flushes)) + b"".join(self._step() for _ in range(steps))
        self.path = put(home, agent, earlier + data, seed)
        self.id = self.path.parent.name

    def _step(self) -> bytes:
        frames = []
        for rows in self._flushes:
            frames.append(frame(rows))
            if rows[-1]["type"] == "step/start":
                break
        self.steps += 1
        return b"".join(frames)

    def append_step(self) -> float:
        """When it was written."""
        self.agent.now_ms = max(self.agent.now_ms, wall_clock() - 200)
        data = self._step()
        with self.path.open("ab") as file:
            file.write(data)
        return time.perf_counter()
