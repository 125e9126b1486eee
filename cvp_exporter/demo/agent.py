"""A simulated session: what it does, and when. Its source's writer puts that in the agent's own format."""

from collections.abc import Callable, Iterator
from math import log
from random import Random

from msgspec import Struct

from cvp_exporter.demo import tasks, text
from cvp_exporter.events import ToolKind, Usage
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.writing import Call, Reply, Write, Writer

Stretch = Callable[[int], float]  # the log's milliseconds for one second of real work, at an instant of the log

RETRY_S = 2


class Flush(Struct, frozen=True):
    time_ms: int
    writes: list[Write]


def real_time(_: int) -> float:
    return 1000


class Agent:
    def __init__(self, writer: Writer, random: Random, now_ms: int, stretch: Stretch = real_time) -> None:
        self.writer, self.now_ms = writer, now_ms
        self.turns = self.steps = 0
        self.approval_share = 0.3  # of commits, which then wait for a person
        self.subagents: list[Agent] = []  # started, and not yet taken by whoever runs them
        self._random, self._stretch = random, stretch
        self._context = 9000

    @classmethod
    def of(cls, agent: str, random: Random, workspace: str, now_ms: int, stretch: Stretch = real_time) -> "Agent":
        """With the same `random`, every agent does the same work."""
        writer = SOURCES[agent].writer(Random(f"{agent}/{random.random()}"), f"/demo/{workspace}", now_ms)
        return cls(writer, random, now_ms, stretch)

    def wait(self, median_s: float, spread: float = 0.7) -> int:
        self.now_ms += 1 + round(self._random.lognormvariate(log(median_s), spread) * self._stretch(self.now_ms))
        return self.now_ms

    def turn(self, actions: list[tasks.Action] | None = None, prompt: str = "") -> Iterator[Flush]:
        """A turn of a person's, who may stop it unless its actions are given."""
        invented_prompt, invented = tasks.invent(self._random)
        words = f"{prompt or invented_prompt}\n{text.prose(self._random, 12 * len(invented))}"
        return self._work(self.writer.prompt(self.now_ms, words), actions or invented, may_abort=actions is None)

    def whole_turn(self) -> Iterator[Flush]:
        """A turn, its subagents' work, and the turns that they wake, in order of time."""
        flushes = list(self.turn())
        while self.subagents:
            child = self.subagents.pop()
            flushes += child.turn(tasks.survey(self._random), tasks.SURVEY_PROMPT)
            self.now_ms = max(self.now_ms, child.now_ms)
            flushes += self._work(self.writer.wake(self.wait(0.2), child.writer.id), [tasks.READ, tasks.ANSWER])
        return iter(sorted(flushes, key=lambda flush: flush.time_ms))

    def _work(self, start: list[Write], actions: list[tasks.Action], may_abort: bool = False) -> Iterator[Flush]:
        self.turns += 1
        return (Flush(self.now_ms, writes) for writes in self._writes(start, actions, may_abort) if writes)

    def _writes(self, start: list[Write], actions: list[tasks.Action], may_abort: bool) -> Iterator[list[Write]]:
        random, writer = self._random, self.writer
        pace, aborted = random.lognormvariate(0, 0.35), False
        yield start
        for action in actions:
            self.steps += 1
            yield writer.request(self.now_ms)
            if random.random() < 0.01:
                yield writer.retry(self.wait(0.5), round(RETRY_S * self._stretch(self.now_ms)))
                yield writer.request(self.wait(RETRY_S, 0.1))
            reply = self._reply(action)
            yield writer.reply(self.wait(1.3 * action.think_s * pace, 0.6), reply)
            if action.kind is not None:
                yield from self._run(action)
                if aborted := may_abort and random.random() < 0.003:
                    break
        yield writer.end(self.now_ms, aborted)

    def _reply(self, action: tasks.Action) -> Reply:
        random, call = self._random, self._call(action)
        thinking = text.prose(random, int(random.lognormvariate(log(70 * action.think_s), 0.8)) + 1)
        said = action.says + ("" if call else " " + text.prose(random, random.randint(200, 1200)))
        new, output = random.randint(200, 2500), (len(thinking) + len(said) + len(call.body if call else "")) // 4 + 8
        usage = Usage(input=self._context + new, output=output, cache_read=self._context)
        self._context = (self._context + new + output) % 180_000
        return Reply(self.wait(0.8, 0.4), thinking, said, usage, call)

    def _call(self, action: tasks.Action) -> Call | None:
        random = self._random
        match action.kind:
            case None:
                return None
            case ToolKind.SHELL:
                return Call(action.kind, f"{action.command} # {self.steps}", text.prose(random, 30))
            case ToolKind.DELEGATE:
                return Call(action.kind, "Survey the callers", text.prose(random, 300))
        body = text.code(random, 600) if action.kind is ToolKind.EDIT else ""
        return Call(action.kind, f"src/{random.getrandbits(24):06x}.py", body, action.plan)

    def _run(self, action: tasks.Action) -> Iterator[list[Write]]:
        random, writer = self._random, self.writer
        if action is tasks.COMMIT and random.random() < self.approval_share:
            yield writer.ask(self.now_ms)
            yield writer.allow(self.wait(60, 0.4))
        self.wait(action.tool_s, 1)
        if action.kind is ToolKind.DELEGATE:
            writes, child = writer.delegate(self.now_ms)
            self.subagents.append(Agent(child, Random(random.random()), self.now_ms, self._stretch))
            yield writes
        else:
            failed = action.kind in (ToolKind.READ, ToolKind.EDIT) and random.random() < 0.03
            yield writer.result(self.now_ms, text.code(random, int(random.lognormvariate(log(1800), 1))), failed)
