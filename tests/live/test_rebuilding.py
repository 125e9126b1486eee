"""Rebuilds beside the running service, and the `model` commands."""

import math
import shutil

import numpy as np
import pytest

from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.ticks import bands_of
from cvp_exporter.learning.outcome import Rows
from cvp_exporter.learning.rebuild import levelled
from tests.support.checks import call
from tests.support.logs import Log, simulated, write
from tests.support.programs import until


def rebuilds(rig, outcome):
    return rig.wait(1).scrape()("cvp_model_rebuilds_total", outcome=outcome)


def test_a_first_start_rebuilds_in_another_process_and_commands_work_beside_it(rig, model):
    write(flushes := simulated(rig.home, turns=160, slow_after=80, factor=4))
    rows = Rows.of(list(rig.start(at=flushes[-1][0] + 1, rebuild=True).learner.examples)[-50:])

    def level():
        carried = rig.learner.forecaster.carried[bands_of(rows.elapsed)]
        return np.average(rig.learner.model.predict(rows.features) + carried, 0, rows.weight)

    before = level()
    until(lambda: rebuilds(rig, "promoted"), pause=0.2)
    rebuilt = rig.learner.model.id
    assert [sample.labels for sample in rig.scrape().all("cvp_model_info")] == [{"id": rebuilt, "source": "rebuilt"}]
    assert level() == pytest.approx(before, abs=0.02)
    assert rig.scrape()("cvp_forecast_coverage_ratio", stage="model") is None

    state = "--state-dir", rig.state_dir
    assert "Rejected: a trial needs 36" in call("model", "rebuild", *state, code=3).output
    models, trials = (part.splitlines() for part in call("model", "list", *state).stdout.split("\n\nTrials\n"))
    assert [line[:14] for line in models] == [f"* {rebuilt}", f"  {model.id}"]
    assert "On request. Rejected: a trial needs 36" in trials[0]
    assert f"Routine. Promoted {rebuilt}: on " in trials[1]
    assert rig.wait(1).kill().start(rebuild=True).learner.model.id == rebuilt
    call("model", "rollback", *state)
    assert rig.wait(2).learner.model.id == model.id
    assert "nothing to roll back" in call("model", "rollback", *state, code=1).output

    # Killed after the promotion was committed, and before the exporter knew of it.
    assert "Promoted" in call("model", "rebuild", *state).stdout
    assert rig.kill().start().learner.model.id != model.id
    assert level() == pytest.approx(before, abs=0.02)

    shutil.rmtree(rig.state_dir)
    assert rig.wait(3).stop().start().learner.model.id not in (model.id, None)


def test_a_failure_is_listed_and_only_time_that_passes_ends_the_cool_down(rig, monkeypatch):
    monkeypatch.setattr("sys.executable", "false")
    policy = rig.start(rebuild=True, cool_down_s=600).learner.policy
    policy.turns = 150
    Log(rig.home).start()
    until(lambda: rebuilds(rig, "failed"))
    assert 0 < rig.view().forecast.remaining_s < math.inf
    assert "Failed: the rebuild ended in an error" in call("model", "list", "--state-dir", rig.state_dir).stdout

    monkeypatch.setattr("sys.executable", "/no/such/python")  # so that each start fails at once
    policy.turns = 650
    assert rebuilds(rig.step_clock(10**10), "failed") == 1
    rig.step_clock(-2 * 10**10)
    assert rebuilds(rig.at(rig.now_ms + 600_000), "failed") == 2


def test_a_model_is_not_calibrated_on_turns_that_it_was_fitted_on(rig, tmp_path, model):
    write(flushes := simulated(rig.home, turns=40))
    examples = list(rig.start(at=flushes[-1][0] + 1).learner.examples)
    levelled(model, examples[:30]).save(tmp_path / "own")
    learner = rig.stop().start(model_dir=tmp_path / "own").learner
    assert [example.turn for example in learner.examples] == [example.turn for example in examples[30:]]
    assert learner.model.id == Model.load(tmp_path / "own").id != model.id
