"""Lifelike homes for the speed benchmarks: real-looking text, stream rows, and one write for each flush."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

import zstandard

from cvp_exporter.clock import wall_clock
from cvp_exporter.demo import tasks
from cvp_exporter.demo.agent import Agent, Flush
from cvp_exporter.sources.dsh.writer import Row, frame

DAY_MS = 86_400_000
TEMPLATES = 100
PROJECTS = 40
V0_RUNS_PER_FRAME = 16  # chunks; v0 flushes a stream about four times a second

_ID_END = re.compile(rb"(?<=-[0-9a-f]{4}-[0-9a-f]{7})[0-9a-f]{5}|(?<=_[0-9a-f]{18})[0-9a-f]{5}")


def rows_of(data: bytes) -> list[Row]:
    return [json.loads(line) for line in zstandard.decompress(data, 1 << 22).splitlines()]


def as_v0(rows: list[Row]) -> Iterator[list[Row]]:
    """dsh v0 logs each stream as rows of its own while it arrives, and nests a result's output one level down."""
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


def appended(session: Agent, flushes: Iterable[Flush]) -> list[bytes]:
    return [write.data for flush in flushes for write in flush.writes if write.path == session.writer.path]


def body(session: Agent, turns: int, actions: list[tasks.Action] | None = None) -> list[bytes]:
    """What the next turns append to the session's log."""
    writes = []
    for _ in range(turns):
        writes += appended(session, session.turn(actions))
        session.wait(60)
    return writes


def put(home: Path, path: str, data: bytes, age_days: float = 0) -> Path:
    (file := home / path).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    if age_days:
        os.utime(file, (time.time() - age_days * 86400,) * 2)
    return file


def history(
    home: Path, sessions: int, turns: int, version: int = 4, seed: int = 0, old_files: bool = True, agent: str = "dsh"
) -> Path:
    """Past a hundred sessions, the logs repeat under other ids. `version` is dsh's."""
    for template in range(min(sessions, TEMPLATES)):
        age_days, project = 2 + template / 2, f"project-{template % PROJECTS}"
        session = Agent.of(agent, Random(f"{seed}/{template}"), project, wall_clock() - int(age_days * DAY_MS))
        first, *rest = body(session, turns)
        if version == 0:
            rest = [frame(rows) for data in rest for rows in as_v0(rows_of(data))]
        old_id, path, data = session.writer.id, session.writer.path, b"".join(rest)
        between_ids = [] if agent == "dsh" else _ID_END.split(first + data)
        for number in range(template, sessions, TEMPLATES):
            new_id = f"{old_id[:-5]}{number:05x}"
            if agent == "dsh":
                copy = frame([rows_of(first)[0] | {"id": new_id, "version": version}]) + data
                path = path if version else path.replace(".v4", "")
            else:  # with the same row ids, they would be forks
                copy = new_id[-5:].encode().join(between_ids)
            put(home, path.replace(old_id, new_id), copy, (age_days - 1) * old_files)
    return home


class Running:
    """A session in mid-turn, to which steps can be added now. Its earlier turns were two months ago."""

    def __init__(self, home: Path, seed: int, steps: int = 5, earlier_turns: int = 0, agent: str = "dsh") -> None:
        start_ms = wall_clock() - 100 * steps - 1000
        created_ms = start_ms - 60 * DAY_MS * bool(earlier_turns)
        self.agent = session = Agent.of(
            agent, Random(f"live/{seed}"), "project", created_ms, lambda at_ms: 2 if at_ms >= start_ms else 1000
        )
        self.id, self.path = session.writer.id, put(home, session.writer.path, b"")
        for _ in range(earlier_turns):
            self._append(b"".join(body(session, 1)))
        session.now_ms, self._earlier_steps = max(session.now_ms, start_ms), session.steps
        self._flushes = session.turn([tasks.READ, tasks.EDIT, tasks.TEST] * (steps + 1000))
        self._append(b"".join(self._step() for _ in range(steps + 1)))

    @property
    def steps(self) -> int:
        """Those that have ended."""
        return self.agent.steps - self._earlier_steps - 1

    def _step(self) -> bytes:
        """Up to the first write of the next step."""
        step, flushes = self.agent.steps, []
        while self.agent.steps == step:
            flushes.append(next(self._flushes))
        return b"".join(appended(self.agent, flushes))

    def _append(self, data: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(data)

    def append_step(self) -> float:
        """When it was written."""
        self.agent.now_ms = max(self.agent.now_ms, wall_clock() - 200)
        self._append(self._step())
        return time.perf_counter()
