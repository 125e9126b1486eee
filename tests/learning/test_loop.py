"""Scoring, drift and rebuilds."""

import inspect
import math

import numpy as np
import pytest

from cvp_exporter.forecast.model import Model
from cvp_exporter.learning.drift import DriftMonitor, _page_hinkley
from cvp_exporter.learning.outcome import Rows
from cvp_exporter.learning.rebuild import adapt, challenge
from cvp_exporter.learning.schedule import RebuildSchedule
from cvp_exporter.learning.scoring import Stage, score
from cvp_exporter.offline.replay import Replay
from tests.support.logs import Log, simulated, write
from tests.support.programs import cvp, until


def rehearse(home, model, rebuild=True):
    outcomes = []
    rehearsal = Replay(model, 3600, lambda _: None, lambda _, outcome: outcomes.append(outcome), rebuild)
    list(rehearsal.run([home], pytest.fail))
    return outcomes, rehearsal.happenings


@pytest.fixture(scope="module")
def slowed(tmp_path_factory, model):
    write(simulated(home := tmp_path_factory.mktemp("slowed"), turns=150, slow_after=60))
    return rehearse(home, model)


def test_a_tick_weighs_by_elapsed_time_and_odd_turns_are_not_scored(tmp_path, model):
    log = Log(tmp_path).start().reply(601).end().start().reply(3).end().start().reply(9).end("aborted").start()
    for _ in range(9):
        log.work(think=850)
    outcomes, _ = rehearse(log.end().path, model)
    assert [outcome.unscored for outcome in outcomes] == [None, "too_short", "incomplete", "too_long"]
    weights = [min(1, 300 / elapsed) for elapsed in range(5, 601, 5)]
    assert score(outcomes[0], Stage.MODEL).scored == pytest.approx(5 * sum(weights))


def test_a_slowdown_is_detected_and_a_rebuild_promoted(slowed):
    outcomes, happenings = slowed
    assert [event for _, event in happenings][:2] == ["drift", "promoted"]
    assert outcomes[60].end_ms <= happenings[0][0] <= outcomes[85].end_ms


def test_the_monitor_places_the_change_and_restores_from_its_signals():
    random, monitor, found = np.random.default_rng(0), DriftMonitor(), []
    for turn in range(330):
        monitor = DriftMonitor(monitor.signals) if turn % 7 == 0 else monitor
        if since := monitor.update((0, random.normal(-1.1 * (turn >= 300), 0.3))):
            found.append(turn + 1 - since)
    assert found == [pytest.approx(300, abs=2)]


def test_the_detector_is_rivers_own():
    from river import drift

    assert inspect.getfile(_page_hinkley().update) == inspect.getfile(drift.PageHinkley)


def test_a_challenger_must_win_on_turns_that_neither_model_has_seen(slowed, model):
    examples = [outcome.example for outcome in slowed[0] if outcome.example]
    assert challenge(model, model, examples[-35:]) is None
    assert challenge(model, adapt(model, examples[-60:]), examples[-60:]) is None
    trial = challenge(model, model, examples[-60:])
    assert trial.won
    assert [trial.challenger.was_fitted_on(each.session, each.turn) for each in examples[-60:]] == [True] * 40 + [
        False
    ] * 20
    assert not challenge(model, model, [*examples[-30:], *examples[:15]]).won  # the slowdown has passed


def test_the_schedule_waits_for_turns_cools_down_and_gives_up():
    (schedule := RebuildSchedule()).want(since=100)
    assert [schedule.due(turns, 10**6, 1000) for turns in (135, 136)] == [None, 36]
    schedule.attempted(136, 10**6)
    assert [schedule.due(turns, 10**6 + later, 1000) for turns, later in ((150, 1000), (151, 999), (151, 1000))] == [
        None,
        None,
        51,
    ]
    schedule.attempted(151, 0), schedule.attempted(166, 0)
    assert schedule.due(999, 10**9, 1000) is None


def test_a_first_start_rebuilds_in_another_process_and_commands_work_beside_it(rig, model):
    write(flushes := simulated(rig.home, turns=170, slow_after=1, factor=4))
    learner = rig.start(at=flushes[-1][0] + 1, rebuild=True).service.learner
    rows = Rows.of(list(learner.examples)[-50:])

    def level():
        quantiles = zip(rows.elapsed, learner.model.predict(rows.features), strict=True)
        return np.average([learner.forecaster.calibrator.adjust(*each) for each in quantiles], 0, rows.weight)

    before = level()
    until(lambda: rig.wait(1).scrape()("cvp_model_rebuilds_total", outcome="promoted"), pause=0.2)
    rebuilt = learner.model.id
    assert [sample.labels for sample in rig.scrape().all("cvp_model_info")] == [{"id": rebuilt, "source": "rebuilt"}]
    assert level() == pytest.approx(before, abs=0.02)
    assert (len(learner.drift.signals), rig.scrape()("cvp_forecast_coverage_ratio", stage="model")) == (0, None)

    state = "--state-dir", rig.state_dir
    assert [line[:14] for line in cvp("model", "list", *state).stdout.splitlines()] == [f"* {rebuilt}", f"  {model.id}"]
    assert rig.kill().start(rebuild=True).service.learner.model.id == rebuilt
    cvp("model", "rollback", *state)
    assert rig.wait(1).service.learner.model.id == model.id
    assert "nothing to roll back" in cvp("model", "rollback", *state, check=False).stderr

    # Killed after the promotion was committed, and before the exporter knew of it.
    assert "Promoted" in cvp("model", "rebuild", *state).stdout
    learner = rig.kill().start().service.learner
    assert learner.model.id != model.id
    assert level() == pytest.approx(before, abs=0.02)


def test_a_rebuild_that_fails_is_counted_and_gauges_go_on(rig, monkeypatch):
    monkeypatch.setattr("sys.executable", "false")
    rig.start(rebuild=True).service.learner.schedule.want(-100)
    Log(rig.home).start()
    until(lambda: rig.wait(1).scrape()("cvp_model_rebuilds_total", outcome="failed"))
    assert 0 < rig.view().forecast.remaining_s < math.inf


def test_a_model_is_not_calibrated_on_turns_that_it_was_fitted_on(rig, tmp_path, model):
    write(flushes := simulated(rig.home, turns=40))
    examples = [outcome.example for outcome in rehearse(rig.home, model)[0] if outcome.example]
    adapt(model, examples[:30]).save(tmp_path / "own")
    learner = rig.start(at=flushes[-1][0] + 1, model_dir=tmp_path / "own").service.learner
    assert [example.turn for example in learner.examples] == [example.turn for example in examples[30:]]
    assert learner.model.id == Model.load(tmp_path / "own").id != model.id
