"""Write dsh logs by hand, and read any log into spans."""

import json
import math
from pathlib import Path
from random import Random

import zstandard

from cvp_exporter.demo.agent import Agent
from cvp_exporter.events import Detail
from cvp_exporter.sources.dsh.writer import frame
from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import find_logs
from cvp_exporter.turns.fold import PLAIN

FIXTURES = Path(__file__).parent.parent / "fixtures"
CAPTURES = FIXTURES / "captures"
SHARED = Path(__file__).parents[3] / "shared"
T0 = 1_700_000_000_000


def capture(name, session="session-*"):
    return max((CAPTURES / name).glob(f"sessions/*/{session}/session*"))


def unpacked(path):
    data = path.read_bytes()
    if path.suffix != ".zstd":
        return data
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()


class Log:
    """A v4 log. Each call appends one frame, `after` seconds after the last."""

    def __init__(self, home, id="s1", now_ms=T0, cwd="/home/dev/shop", version=4, **header):
        self.id, self.now_ms, self.seq, self.turn, self.step, self.calls = id, now_ms, 0, 0, 0, 0
        folder = "".join(char if char.isalnum() or char == "-" else "_" for char in id)
        self.path = Path(home, "sessions", "--project--", folder, f"session.v{version}.jsonl.zstd")
        self.path.parent.mkdir(parents=True)
        self.append(
            frame([{"type": "session", "version": version, "id": id, "createdAt": now_ms, "cwd": cwd, **header}])
        )

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def row(self, type, after=0, /, **data):
        self.now_ms += round(after * 1000)
        self.append(frame([{"type": type, "seq": self.seq, "time": self.now_ms, "data": data}]))
        self.seq += 1
        return self

    def start(self, prompt="Fix the failing test", after=0, source="user"):
        self.turn, self.step = self.turn + 1, 0
        return self.row("turn/start", after, turn=self.turn).next_step().say(prompt, source)

    def say(self, text, source="user", id="m"):
        return self.row("user/message", id=id, content=[{"type": "text", "text": text}], source={"kind": source})

    def next_step(self):
        if self.step:
            self.row("step/end", turn=self.turn, step=self.step)
        self.step += 1
        return self.row("step/start", turn=self.turn, step=self.step)

    def reply(self, after=2, text="Let me look.", model="deepseek-v4-flash", **more):
        message = {
            "content": [{"type": "text", "text": text}],
            "source": {"provider": "deepseek-official", "model": model},
        }
        more = {"usage": {"inputTokens": 100, "outputTokens": 10}} | more
        return self.row("assistant/message", after, turn=self.turn, step=self.step, message=message, **more)

    def call(self, name="bash", **arguments):
        self.calls += 1
        return self.row("tool/call", callId=f"c{self.calls}", name=name, arguments=json.dumps(arguments))

    def result(self, after=1, text="ok", failed=False, **more):
        message = {
            "source": {"callId": f"c{self.calls}"},
            "content": [{"type": "text", "text": text}],
            "isError": failed,
        }
        return self.row("tool/result", after, message=message, **more)

    def work(self, think=2, run=1, name="bash", **arguments):
        return self.reply(think).call(name, **(arguments or {"command": f"make {self.calls}"})).result(run).next_step()

    def plan(self, done, total):
        states = ["completed"] * done + ["pending"] * (total - done)
        return self.row("todo/write", todos=[{"content": "Do it", "status": state} for state in states])

    def end(self, kind="completed", **more):
        self.row("step/end", turn=self.turn, step=self.step)
        return self.row("turn/end", turn=self.turn, reason={"kind": kind, **more})

    def whole_turn(self, steps=2, think=4):
        self.start(after=10)
        for _ in range(steps):
            self.work(think)
        return self.reply(think).end()


def simulated(home, seed=0, turns=10, start_ms=T0, slow_after=None, factor=3, agent="dsh", subagents=False):
    """One lifelike session as (time, path, bytes), which the caller appends.

    With `subagents`, their logs and the turns that they wake are there too. Status files are left out.
    """
    session = Agent.of(
        agent, Random(seed), "shop", start_ms, lambda _: 1000 * (factor if session.turns > slow_after else 1)
    )
    slow_after, flushes = slow_after or math.inf, []
    for _ in range(turns):
        for flush in session.whole_turn() if subagents else session.turn():
            flushes += [(flush.time_ms, Path(home, each.path), each.data) for each in flush.writes if not each.replaces]
        session.wait(15)
    return flushes


def write(flushes):
    for _, path, data in flushes:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)


def logs_in(*homes):
    return find_logs(Selection([Path(home) for home in homes]), lambda problem: None)


def log_file(path, agent="dsh"):
    """As discovery finds it. A file that is not there yet, or is no log, is taken to be `agent`'s."""
    return path if isinstance(path, LogFile) else next(iter(logs_in(path)), LogFile(agent, str(path), str(path), 0, 0))


class Folded:
    """Follows one log of any agent, and keeps all that has finished."""

    def __init__(self, path, capture=False, agent="dsh", context=PLAIN):
        self.problems, self.finished, self.capture = [], [], capture
        detail = Detail.CONTENT if capture else Detail.WORDS
        self._log = FoldedLog(log_file(path, agent), self.problems.append, detail, context)
        self.reader = self._log.reader
        self.read()

    @property
    def fold(self):
        return self._log.fold

    def read(self):
        while (records := self._log.read()) is not None:
            self.finished += records
        return self

    def close(self):
        if self.fold:
            self.fold.abandon(self.reader.decoder.last_ms)
        return self._collect()

    def _collect(self):
        self.finished += self._log._records
        self._log._records.clear()
        return self

    def of(self, kind):
        return [what for what in self.finished if isinstance(what, kind)]

    @property
    def kinds(self):
        return {str(problem.kind) for problem in self.problems}

    def spans(self):
        """As OTLP messages."""
        from cvp_exporter.telemetry.spans import SpanBuilder

        builder = SpanBuilder(lambda agent: self.capture)
        return [span.decoded() for what in self.finished for span in builder.build(what)]

    essence = spans
