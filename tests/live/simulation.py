"""Ordinary life at its worst, from a seed: agents, their disks, the clocks, the exporter and its backend.

A long run: .venv/bin/python -m tests.live.simulation FIRST_SEED COUNT
"""

import logging
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from copy import deepcopy
from pathlib import Path
from random import Random

from cvp_exporter.events import ToolKind, Usage
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.protocol import Holder
from cvp_exporter.sources.writing import Call, Reply
from cvp_exporter.telemetry.answers import Verdict
from tests.support.rig import Rig
from tests.support.sink import attributes

HOUR, DAY = 3_600_000, 86_400_000
AGENTS = list(SOURCES)


class Session:
    """One agent's session, with the truth about it. Each model call is known by its count of output tokens."""

    def __init__(self, world, number):
        self.world, self.random = world, world.random
        self.writer = SOURCES[world.agent].writer(self.random, f"/home/dev/w{number}", world.stamp())
        self.synced = self.random.random() < 0.4  # written on another machine, and copied here
        self.skew_ms = self.random.choice([0, 0, -1_200_000, 90_000]) if self.synced else 0
        self.content, self.copied, self.process = b"", 0, None
        self.calls, self.tools, self.turns = set(), set(), {}  # that are in the log; turns by start, with their outcome
        self.turn, self.backups, self.moves = None, [], iter(())

    def act(self):
        if next(self.moves, None) is None:
            self.moves = self._turn()

    def _turn(self):
        random, world, writer = self.random, self.world, self.writer
        self.process = self.process or f"process {random.random()}"
        self.turn = self._log(lambda at_ms: writer.prompt(at_ms, "Mend the test"))
        self.turns[self.turn] = "interrupted"
        yield True
        for left in reversed(range(random.randint(1, 3))):
            self._log(writer.request)
            yield True
            world.serial += 1
            call = Call(ToolKind.SHELL, f"make {world.serial}") if left else None
            reply = Reply(self._stamp(), "", "Done" * (not left), Usage(1000, world.serial), call)
            self.calls.add(world.serial)
            at_ms = self._log(lambda at_ms, reply=reply: writer.reply(at_ms, reply))
            if left:
                self.tools.add(at_ms)
                world.tools += 1
                yield True
                self._log(lambda at_ms: writer.result(at_ms, "ok"))
                yield True
        self._log(writer.end)
        self.turns[self.turn], self.turn = "completed", None

    def _stamp(self):
        return self.world.stamp() + self.skew_ms

    def _log(self, write):
        at_ms = self._stamp()
        self.content += b"".join(each.data for each in write(at_ms) if each.path == self.writer.path)
        if not self.synced:
            self.copy()
        return at_ms

    def copy(self, share=1.0):
        """In place, as `cp` does it. A local writer only ever appends, unless its log is restored."""
        if self.content:
            (path := self.world.home / self.writer.path).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.content[: round(len(self.content) * share)])

    def kill(self):
        if self.turn is not None:
            self.world.may_die.add(self.turn)
        self.process, self.turn, self.moves = None, None, iter(())

    def back_up(self):
        if self.content:
            shared = {id(self.random): self.random}
            self.backups.append(
                deepcopy((self.content, self.writer, self.calls, self.tools, self.turns, self.turn), shared)
            )

    def restore(self):
        if self.backups:
            self.kill()
            backup = deepcopy(self.random.choice(self.backups), {id(self.random): self.random})
            self.content, self.writer, self.calls, self.tools, self.turns, self.turn = backup
            self.kill()
            self.copy()


class World:
    """It stands in for the machine's locks and processes too, whatever the agent."""

    def __init__(self, folder, seed):
        self.random, self.rig, self.agent = Random(seed), Rig(folder), AGENTS[seed % len(AGENTS)]
        self.home, self.away = self.rig.home, folder / "away"
        self.serial = self.tools = 0
        self.may_die = set()  # turns whose process was killed, by their start
        self.announced, self.counted, self.arrived = [], 0, []
        self.trouble = None
        self.rig.look, self.rig.backend.judge = lambda: lambda agent: self, self._answer
        self.home.mkdir()
        self.rig.start()
        self.sessions = [Session(self, number) for number in range(self.random.choice([1, 1, 2]))]

    def has_holders(self, log, version):
        return True

    def sees_all(self, log):
        return True

    def holder(self, log, session):
        (own,) = (each for each in self.sessions if each.writer.id == session.id)
        return Holder(own.process) if own.process and not own.synced else None

    def is_gone(self, token):
        return all(each.process != token for each in self.sessions)

    def stamp(self):
        self.rig.now_ms += 1
        return self.rig.now_ms

    def _answer(self, spans):
        trouble = self.random.choice(["", "500", "unheard", "raise"]) if self.trouble == "flaky" else self.trouble
        if trouble in (None, "", "unheard"):
            self.arrived += spans
        if trouble == "raise":
            raise ConnectionResetError
        verdicts = {"down": Verdict.UNAVAILABLE, "unheard": Verdict.UNAVAILABLE, "500": Verdict.FAILED}
        return (verdicts | {"refuses": Verdict.INVALID, "wrong": Verdict.MISCONFIGURED}).get(trouble, Verdict.ACCEPTED)

    def pass_time(self, ms):
        if self.rig.service is None:
            self.rig.now_ms += ms
        else:
            self.rig.at(self.rig.now_ms + ms)

    def stop_exporter(self, how):
        if self.rig.service is not None:
            self.announced += self.rig.transitions()
            self.counted += self.rig.scrape()("cvp_tokens_total", type="output") or 0
            getattr(self.rig, how)()

    def move_home(self):
        self.home = self.home.rename(self.away if self.home == self.rig.home else self.rig.home)

    def delete_state(self):
        """An exporter needs one round to notice."""
        if self.rig.service is not None:
            shutil.rmtree(self.rig.state_dir)
            self.pass_time(1000)

    def live(self, moves):
        random, rig = self.random, self.rig
        for _ in range(moves):
            session = random.choice(self.sessions)
            troubles = [None, None, None, "down", "unheard", "flaky", "refuses", "wrong", "500"]
            happenings = {
                session.act: 30,
                session.copy: 6,
                lambda session=session: session.copy(random.choice([0, random.random()]) if session.synced else 1): 3,
                session.kill: 1,
                session.back_up: 3,
                session.restore: 1.5,
                lambda: self.pass_time(random.choice([8000, 20 * 60_000, 3 * HOUR, DAY])): 2,
                lambda: rig.step_clock(random.choice([-HOUR - 7, -40_003, 8 * HOUR + 11])): 2,
                self.move_home: 1.5 if self.home == rig.home else 6,
                lambda: self.stop_exporter(random.choice(["stop", "kill"])): 2,
                lambda: rig.service or rig.start(): 8,
                lambda troubles=troubles: setattr(self, "trouble", random.choice(troubles)): 3,
                self.delete_state: 0.3,
            }
            random.choices(list(happenings), list(happenings.values()))[0]()
            rig.now_ms += random.randint(100, 4000)
            if random.random() < 0.6:
                self.pass_time(0)

    def calm_down(self):
        """Each session completes one more turn, and everything works again."""
        self.trouble = None
        if self.home != self.rig.home:
            self.move_home()
        for session in self.sessions:
            for _ in session.moves if session.turn else session._turn():
                self.rig.now_ms += 1000
            session.copy()
        self.rig.service or self.rig.start()
        for _ in range(12):  # dormant logs are swept, and the back-off runs out
            self.pass_time(20_000)
        self.stored = self.rig.state.writes.read("SELECT total(output) FROM history_calls")[0][0]
        self.stop_exporter("stop")

    def check(self):
        meanings = defaultdict(set)
        for span in self.arrived:
            facts = [item for item in attributes(span).items() if not item[0].startswith("cvp.forecast")]
            times = span.start_time_unix_nano, span.end_time_unix_nano
            meanings[span.trace_id, span.span_id].add((span.name, span.parent_span_id, *times, repr(facts)))
        assert not [each for each in meanings.values() if len(each) > 1], "an id arrived with two meanings"
        spans = list({(span.trace_id, span.span_id): span for span in self.arrived}.values())
        assert all(span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)

        calls = Counter(attributes(span).get("gen_ai.usage.output_tokens") for span in spans)
        del calls[None]
        logged = set().union(*(session.calls for session in self.sessions))
        assert not logged - set(calls), "a model call is missing"
        assert max(calls.values()) == 1, "a model call arrived twice"
        assert sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in spans) == 1000 * len(calls)
        tools = sum(span.name.startswith("execute_tool") for span in spans)
        assert sum(len(session.tools) for session in self.sessions) <= tools <= self.tools, "tool calls differ"
        every_call = self.serial * (self.serial + 1) // 2
        assert self.counted <= every_call, "tokens were counted twice"
        assert sum(logged) <= self.stored <= every_call, "the history's tokens differ"

        ended = defaultdict(set)
        for span in spans:
            if span.name.startswith("invoke_agent") and not span.links:
                ended[span.start_time_unix_nano // 10**6].add(attributes(span)["cvp.turn.end_reason"])
        assert {start for start, reasons in ended.items() if "interrupted" in reasons} <= self.may_die, (
            "a living turn died"
        )
        for session in self.sessions:
            assert set(session.turns) <= set(ended), "a turn is missing"
        deaths = sum(each.outcome == "interrupted" for each in self.announced)
        assert deaths <= len(self.may_die), "a living turn was announced as dead"
        assert sum(each.kind == "ended" for each in self.announced) <= self.serial + len(self.may_die)


def simulate(folder, seed):
    world = World(folder, seed)
    try:
        world.live(world.random.randint(20, 70))
        world.calm_down()
    finally:
        world.rig.kill()
    world.check()


if __name__ == "__main__":
    logging.disable()
    first, count = map(int, sys.argv[1:])
    failed = 0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                simulate(Path(scratch), seed)
            except AssertionError as error:
                failed += 1
                print(f"Seed {seed}, {AGENTS[seed % len(AGENTS)]}: {error}", flush=True)
    print(f"{count - failed} passed, {failed} failed")
    sys.exit(failed > 0)
