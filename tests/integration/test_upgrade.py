"""Release 0.1.0 is replaced in the middle of a turn. RELEASED names the Python of an environment that has it."""

import os
import re

import pytest

from cvp_exporter.clock import wall_clock
from tests.support.logs import Log, simulated, write
from tests.support.programs import Exporter, Program, cvp, until
from tests.support.sink import Sink, identities

pytestmark = [pytest.mark.integration, pytest.mark.timeout(300)]

DAY = 86_400_000


def released(*arguments, env=None):
    with Program(os.environ["RELEASED"], "-P", "-m", "cvp_exporter", *arguments, env=env) as program:
        assert program.process.wait() == 0, program.output
        return program.output


def history(exporter, session):
    kept = "turn", "started_ms", "ended_ms", "working_s", "outcome", "steps", "tool_calls", "tokens"
    turns = exporter.json(f"/api/sessions/{session}/turns")["turns"]
    return [{name: turn[name] for name in kept} | {"scored": bool(turn["forecast"])} for turn in turns]


def test_an_upgrade_repeats_and_loses_nothing(tmp_path, sink):
    home, state, model = tmp_path / "dsh", tmp_path / "state", tmp_path / "model"
    write(simulated(tmp_path / "others", turns=260))
    released("train", tmp_path / "others", "--out", model)
    write(past := simulated(home, seed=1, turns=90, start_ms=wall_clock() - 9 * DAY, slow_after=1, factor=5))
    stored = "--state-dir", state, "--model", model
    command = [os.environ["RELEASED"], "-P", "-m", "cvp_exporter"]

    with Exporter("run", home, *stored, "--no-rebuild", command=command) as old:
        until(lambda: old.scrape()("cvp_warming_up") == 0)
        log = Log(home, now_ms=wall_clock()).whole_turn().start().work().work().reply().call()
        until(lambda: len(sink.named("step")) == 5)
        rebuilt = re.search(r"Promoted (\w+)", until(lambda: released("model", "rebuild", *stored)))[1]
        until(lambda: old.scrape()("cvp_model_info", id=rebuilt))
        before = {session: history(old, session) for session in ("s1", past[0][1].parent.name)}
        assert [len(turns) for turns in before.values()] == [1, 90]
    past[0][1].unlink()
    log.result().next_step().work()

    with Exporter("run", home, *stored, "--no-rebuild") as new:
        assert new.scrape()("cvp_turn_steps", session="s1") == 4
        assert new.scrape()("cvp_turn_remaining_seconds") > 0
        assert new.scrape()("cvp_model_info", id=rebuilt, source="rebuilt") == 1
        assert {session: history(new, session) for session in before} == before
        log.reply().end()
        until(lambda: len(sink.named("invoke_agent")) == 2)
    with Sink() as whole:
        released("backfill", home, env=whole.env)
    assert (len(sink.spans), identities(sink.spans)) == (len(whole.spans), identities(whole.spans))
    assert rebuilt in cvp("model", "list", "--state-dir", state).stdout
