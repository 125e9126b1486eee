"""Drift, the policy and trials, as `replay` runs them."""

import math
import subprocess
import sys

import numpy as np
import pytest
from msgspec import DecodeError, structs

from cvp_exporter.forecast.track import Forecaster
from cvp_exporter.learning.drift import DriftMonitor, signals_of
from cvp_exporter.learning.learner import Learner, model_id_of
from cvp_exporter.learning.outcome import Rows
from cvp_exporter.learning.policy import Cause, Order, RebuildPolicy
from cvp_exporter.learning.rebuild import challenge, levelled
from cvp_exporter.learning.scoring import Stage, quantiles_of, score
from cvp_exporter.learning.trial import Finding
from cvp_exporter.offline.replay import Replay
from cvp_exporter.sources.selection import Selection
from tests.support.logs import Log, simulated, write


def replayed(home, model, rebuild=True):
    outcomes = []
    replay = Replay(model, 3600, lambda _: None, lambda _, outcome: outcomes.append(outcome), rebuild)
    list(replay.run(Selection([home]), pytest.fail))
    return outcomes, replay


@pytest.fixture(scope="module")
def slowed_home(tmp_path_factory):
    write(simulated(home := tmp_path_factory.mktemp("slowed"), turns=130, slow_after=60))
    return home


@pytest.fixture(scope="module")
def slowed(slowed_home, model):
    return replayed(slowed_home, model)


@pytest.fixture(scope="module")
def slow_examples(slowed):
    return [outcome.example for outcome in slowed[0][60:] if outcome.example and outcome.example.samples]


def test_a_tick_weighs_by_elapsed_time_and_odd_turns_are_not_scored(tmp_path, model):
    log = Log(tmp_path).start().reply(601).end().start().reply(3).end().start().reply(9).end("aborted").start()
    for _ in range(9):
        log.work(think=850)
    outcomes, _ = replayed(log.end().path, model)
    assert [outcome.unscored for outcome in outcomes] == [None, "too_short", "incomplete", "too_long"]
    weights = [min(1, 300 / elapsed) for elapsed in range(5, 601, 5)]
    assert score(outcomes[0], Stage.MODEL).scored == pytest.approx(5 * sum(weights))


def test_a_slowdown_is_detected_and_ends_in_a_promotion(slowed):
    outcomes, replay = slowed
    assert [event for _, event in replay.happenings if event != "rejected"] == ["drift", "promoted"]
    assert outcomes[60].end_ms <= replay.happenings[0][0] <= outcomes[75].end_ms
    assert not replay.learner.policy.pending


def test_a_new_level_moves_the_model_and_leaves_the_published_forecast(slowed, slowed_home, model):
    last, alone = (
        [each for each in run if each.example][-1] for run in (slowed[0], replayed(slowed_home, model, False)[0])
    )
    assert (quantiles_of(last, Stage.MODEL) - quantiles_of(alone, Stage.MODEL)).min() > 0.1
    assert quantiles_of(last, Stage.CALIBRATED) == pytest.approx(quantiles_of(alone, Stage.CALIBRATED), abs=0.002)


def test_the_monitor_places_the_change_and_restores_from_its_signals():
    random, monitor, found = np.random.default_rng(0), DriftMonitor(), []
    for turn in range(330):
        monitor = DriftMonitor(monitor.signals) if turn % 7 == 0 else monitor
        if since := monitor.update((0, random.normal(-1.1 * (turn >= 300), 0.3))):
            found.append(turn + 1 - since)
    assert found == [pytest.approx(300, abs=2)]


def test_a_slower_model_shows_although_its_steps_vary_widely(slowed):
    outcome = next(outcome for outcome in slowed[0] if outcome.example)
    random, monitor, found = np.random.default_rng(0), DriftMonitor(), []
    for turn in range(330):
        tokens = round(600 * math.exp(random.normal(0, 0.9)))
        seconds = (tokens + 200) / 50 * (3 if turn >= 300 else 1)
        summary = structs.replace(outcome.summary, steps=1, output_tokens=tokens, think_seconds=seconds)
        same_turn = structs.replace(summary, seconds=seconds)
        if monitor.update(signals_of(outcome, same_turn, np.zeros((4, 3)))):
            found.append(turn)
    assert found == [pytest.approx(310, abs=10)]


def test_the_detectors_stay_off_the_start_up_path():
    code = "import sys, cvp_exporter.factory; print('river.drift' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_only_turns_that_the_model_in_use_has_not_seen_are_evidence(slow_examples, model):
    assert challenge(model, model, slow_examples[:35])[0].finding is Finding.TOO_FEW
    assert challenge(model, levelled(model, slow_examples[:-30]), slow_examples)[0].finding is Finding.TOO_FEW


def test_a_later_trial_has_the_evidence_of_the_one_before(slow_examples, model):
    assert [challenge(model, model, slow_examples[:turns])[0].judged_turns for turns in (40, 52)] == [32, 44]


def test_a_slowdown_that_has_passed_promotes_nothing(slow_examples, slowed, model):
    normal = [outcome.example for outcome in slowed[0][:60] if outcome.example]
    assert challenge(model, levelled(model, normal[:10]), [*slow_examples[:12], *normal[10:]])[1] is None


def test_trees_are_promoted_only_for_what_the_published_forecast_lacks(slow_examples, model):
    """The longer half of the turns run on for five times as long, which a new level cannot express."""
    turns = [structs.replace(each, session="other", turn=n) for n, each in enumerate((slow_examples * 3)[:150])]
    cut = np.median([len(each.samples) for each in turns])
    turns = [structs.replace(each, seconds=each.seconds * 5) if len(each.samples) > cut else each for each in turns]

    def having_published(quantiles):
        return [structs.replace(each, published=np.float32(quantiles(Rows.of([each]))).tobytes()) for each in turns]

    trial, winner = challenge(model, model, having_published(lambda rows: model.predict(rows.features) + 1))
    assert (trial.finding, trial.published_gain > 0) == (Finding.SHARPER, True)
    assert winner.trees[1].num_trees() > model.trees[1].num_trees()
    trial, winner = challenge(model, model, having_published(lambda rows: rows.target[:, None] + [-0.1, 0, 0.1]))
    assert (trial.finding, winner.trees[1].num_trees()) == (Finding.REFITTED, model.trees[1].num_trees())


def test_the_policy_waits_for_turns_cools_down_and_goes_on_while_the_drift_lasts():
    (policy := RebuildPolicy(turns=20)).drifted(turns_ago=10)
    orders = []
    while policy.turns < 140:
        policy.turns += 1
        policy.rest(60)
        if order := policy.due(cool_down_s=600):
            orders.append(order)
            policy.tried(order)
    assert orders == [Order(Cause.DRIFT, turns) for turns in (36, 48, 60, 72, 84, 96, 108, 121)]
    policy.turns += 20
    policy.rest(-(10**9))
    assert (policy.due(cool_down_s=600), bool(policy.due(cool_down_s=540))) == (None, True)
    policy.tried(policy.due(0), drift_is_over=True)
    assert not policy.pending


def test_a_long_history_is_tried_at_first_and_then_now_and_again():
    policy, tried = RebuildPolicy(), []
    for policy.turns in range(700):
        if order := policy.due(cool_down_s=0):
            tried.append((policy.turns, order.cause))
            policy.tried(order)
    assert tried == [(turns, Cause.ROUTINE) for turns in (150, 650)]
    policy.adopted()
    assert [bool(policy.due(0)) for policy.turns in (758, 759)] == [False, True]


def test_a_drift_that_a_new_model_cannot_have_seen_still_stands():
    (policy := RebuildPolicy(turns=100)).drifted(turns_ago=8)
    policy.adopted()
    assert policy.pending


def test_the_state_restores_whole_or_is_refused(slowed):
    learner = slowed[1].learner
    (copy := Learner(learner.model, Forecaster(learner.model))).restore(state := learner.state(), learner.examples)
    assert (copy.state(), model_id_of(state)) == (state, learner.model.id)
    with pytest.raises(DecodeError):
        copy.restore(state[:-1], [])
