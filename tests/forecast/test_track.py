import math
from itertools import cycle, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import DecodeError

from cvp_exporter import events as ev
from cvp_exporter.forecast.progress import MAX_PROGRESS, MIN_PROGRESS, progress
from cvp_exporter.forecast.track import Forecaster
from cvp_exporter.learning.adaptation import carry_over
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.learning.training import extend
from cvp_exporter.offline.collect import Collector
from cvp_exporter.sources.selection import Selection
from tests.forecast.readings import readings, replayed
from tests.support.logs import Log, simulated, write


def running(forecaster, ms_per_s=1000):
    timeline = Timeline(forecaster, Observer())
    session = timeline.open(ev.SessionInfo("s", 0, agent="dsh"))
    for event in ev.TurnStarted(0, 1), ev.Prompted(0, "Fix the failing test", 20), ev.StepStarted(0, 1, 1):
        timeline.apply(session, event)
    timeline.advance(21 * ms_per_s)
    forecaster.flush()
    return session.track


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    write(simulated(home := tmp_path_factory.mktemp("home"), turns=8))
    return home


def test_the_forecast_does_not_jump_between_events_and_the_bar_never_stands(tmp_path, model):
    Log(tmp_path).start().reply().call(command="make").result(600)
    found = readings(tmp_path, model)
    medians = [math.log1p(each.forecast.remaining_s) for each in found]
    assert max(abs(after - before) for before, after in pairwise(medians)) < 0.3
    assert min(after.progress - before.progress for before, after in pairwise(found)) > 1e-4


@given(st.lists(st.floats(0.05, 1e5), max_size=30), st.none() | st.just(ev.PlanChanged(0, 4, 1)))
def test_progress_never_falls_or_passes_its_limit(forecasts, plan):
    shown = [MIN_PROGRESS]
    for tick, remaining_s in enumerate(forecasts, 1):
        shown.append(progress(shown[-1], 5, 5 * tick, remaining_s, plan))
    assert shown == sorted(shown)
    assert shown[-1] <= MAX_PROGRESS


def test_with_a_perfect_forecast_progress_is_the_true_share():
    shown = MIN_PROGRESS
    for elapsed_s in range(5, 200, 5):
        shown = progress(shown, 5, elapsed_s, 200 - elapsed_s, None)
        assert shown == pytest.approx(elapsed_s / 200, abs=0.03)


def test_a_forecast_that_wavers_around_the_truth_does_not_drive_progress_far_ahead():
    shown, leads = MIN_PROGRESS, []
    for elapsed_s, factor in zip(range(5, 200, 5), cycle((0.25, 1, 2, 2, 1))):
        shown = progress(shown, 5, elapsed_s, (200 - elapsed_s) * factor, None)
        leads.append(shown - elapsed_s / 200)
    assert 0 < sum(leads) / len(leads) < 0.11


def test_progress_is_no_less_than_was_shown_before_a_restart(model):
    (track := running(Forecaster(model))).progress = 0.9
    track.advance(25, 1000, None)
    assert track.progress == 0.9


def test_a_faster_log_gets_the_same_forecast_in_its_own_seconds(model):
    real, fast = running(Forecaster(model)), running(Forecaster(model, time_scale=10), 100)
    assert (fast.forecast.upper_s * 10, fast.forecast_at_s * 10) == pytest.approx((real.forecast.upper_s, 20))
    assert fast.progress == pytest.approx(real.progress)
    assert fast.forecast.done_1m > real.forecast.done_5m


def test_a_restored_forecaster_gives_the_same_forecasts(home, model):
    learned, _ = replayed(home, model)
    (restored := Forecaster(model)).restore(learned.state())
    assert running(restored).forecast == running(learned).forecast != running(Forecaster(model)).forecast
    with pytest.raises(DecodeError):
        restored.restore(learned.state()[:-9])
    assert restored.state() == learned.state()


def test_a_model_that_only_moves_the_level_leaves_the_published_forecast_alone(home, model):
    (collector := Collector()).add_user(Selection([home]), pytest.fail)
    forecaster, examples = Forecaster(model), collector.users[0]
    before = running(forecaster).forecast
    carry_over(forecaster, slower := extend(model, examples, np.array(model.manifest.offsets) + 1, 0), examples)
    assert forecaster.model is slower
    assert running(forecaster).forecast.remaining_s == pytest.approx(before.remaining_s)
    assert running(Forecaster(slower)).forecast.remaining_s > 2 * before.remaining_s
