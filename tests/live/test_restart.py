import sqlite3

import numpy as np
import pytest
from cvp_exporter.engine import courier, warm_up

from cvp_exporter.telemetry.otlp import Verdict
from tests.support.logs import T0, Folded, Log, simulated, write


def turn_numbers(rig):
    return [span.attributes["cvp.turn.number"] for span in rig.backend.named("invoke_agent")]


def test_first_history_is_learned_but_not_sent_or_counted(rig):
    log = Log(rig.home).whole_turn().whole_turn().start().work(think=20)
    scrape = rig.start(at=log.now_ms + 1).scrape()
    assert scrape("cvp_turn_steps") == 1
    assert (rig.service.learner.turns, scrape("cvp_turns_total"), rig.backend.spans) == (2, 0, [])
    assert (scrape("cvp_forecast_window_turns", stage="model"), scrape("cvp_forecast_window_live_turns")) == (2, 0)
    scrape = rig.at(log.reply(10).end().now_ms).scrape()
    assert (turn_numbers(rig), len(rig.backend.named("step"))) == ([3], 2)  # the running turn is sent whole
    assert scrape("gen_ai_client_operation_duration_seconds_count") == 1
    assert scrape("cvp_forecast_scored_seconds_total", stage="model") == 10  # the ticks at 25 and 30 s


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_sends_and_learns_downtime_once(rig, end):
    rig.start()
    log = Log(rig.home).whole_turn().start().work()
    getattr(rig.at(log.now_ms), end)()
    log.reply(5).end().whole_turn()
    Log(rig.home, "new", log.now_ms - 30_000).whole_turn()
    for _ in range(2):
        assert rig.start(at=log.now_ms + 5000).scrape()("cvp_turns_total") == 0
        assert (sorted(turn_numbers(rig)), rig.backend.repeats, rig.service.learner.turns) == ([1, 1, 2, 3], 0, 4)
        assert [turn.turn for turn in rig.state.turns("s1", 100) if turn.forecast] == [3, 2, 1]
        assert rig.view().phase == "done"
        getattr(rig, end)()


def test_all_that_was_learned_survives_a_restart(rig):
    write(flushes := simulated(rig.home, turns=30))
    before = rig.start(at=flushes[-1][0] + 1).service.learner
    after = rig.stop().start().service.learner
    assert after.state() == before.state()
    assert (after.examples, after.forecaster.history.turns) == (before.examples, before.forecaster.history.turns)
    assert np.any(after.forecaster.calibrator.shifts)


def test_warm_up_takes_the_newest_turns(rig, monkeypatch):
    monkeypatch.setattr(warm_up, "WARM_UP_TURNS", 3)
    Log(rig.home, "old").whole_turn()
    new = Log(rig.home, "new", T0 + 10**6).whole_turn().whole_turn().whole_turn().whole_turn()
    assert [example.turn for example in rig.start(at=new.now_ms + 1).service.learner.examples] == [2, 3, 4]


def test_without_an_endpoint_the_mark_still_advances(rig):
    rig.start(sends=False)
    log = Log(rig.home).whole_turn()
    rig.at(log.now_ms).stop().start().at(log.whole_turn().now_ms)
    assert turn_numbers(rig) == [2]


def test_an_outage_keeps_memory_bounded_and_loses_nothing(rig, monkeypatch):
    monkeypatch.setattr(courier, "MAX_BATCH_BYTES", 20_000)
    rig.start().backend.judge = lambda spans: Verdict.UNAVAILABLE
    write(flushes := simulated(rig.home, turns=15))
    scrape = rig.at(flushes[-1][0]).wait(1).scrape()
    assert scrape("cvp_turns_total") == 15
    assert 0 < scrape("cvp_span_export_backlog_spans") < 40
    assert min(scrape(f"cvp_span_export_{name}") for name in ("lag_seconds", "backlog_logs", "failures_total")) > 0
    rig.kill().backend.judge = lambda spans: Verdict.ACCEPTED
    scrape = rig.start().wait(2).scrape()
    assert [span.context for span in rig.backend.spans] == [span.context for span in Folded(flushes[0][1]).spans()]
    assert scrape("cvp_span_export_lag_seconds") == scrape("cvp_span_export_backlog_spans") == 0


def test_stopping_sends_what_was_just_logged(rig):
    rig.start()
    Log(rig.home).whole_turn()
    assert turn_numbers(rig.stop()) == [1]


def test_a_full_disk_stops_nothing_and_loses_nothing(rig, caplog):
    db = rig.start().state.db
    db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0]}")
    log = Log(rig.home)
    for _ in range(8):
        rig.at(log.whole_turn().now_ms)
    scrape = rig.at(log.start().now_ms).scrape()
    assert min(scrape("cvp_state_errors_total"), scrape("cvp_turn_remaining_seconds")) > 0
    assert caplog.text.count("disk is full") == 1
    db.execute("PRAGMA max_page_count = 1000000")
    rig.wait(1).kill().start()
    assert (len(turn_numbers(rig)), rig.service.learner.turns, len(rig.state.turns("s1", 100))) == (8, 8, 8)


@pytest.mark.parametrize("damage", ["garbage", "truncated", "value"])
def test_damaged_state_is_set_aside_and_rebuilt(rig, damage):
    log = Log(rig.home).whole_turn()
    rig.start(at=log.now_ms + 1).stop()
    path = rig.state_dir / "state.sqlite3"
    if damage == "value":
        with (db := sqlite3.connect(path)):
            db.execute("UPDATE settings SET value = x'c1' WHERE name = 'bookmarks'")
        db.close()
    else:
        path.write_bytes(b"no database" * 99 if damage == "garbage" else path.read_bytes()[:9000])
    damaged = path.read_bytes()
    assert rig.start().service.learner.turns == 1
    assert [kept.read_bytes() for kept in rig.state_dir.glob("damaged-*/state.sqlite3")] == [damaged]


def test_a_turn_that_ends_while_the_exporter_starts_is_counted_and_learned(rig):
    Log(rig.home, now_ms=T0 - 20_000).whole_turn()
    assert (rig.start().scrape()("cvp_turns_total"), rig.service.learner.turns) == (1, 1)


def test_a_turn_that_was_closed_stays_closed_where_its_lock_no_longer_tells(rig):
    rig.start(locks="trust")
    log = Log(rig.home).start().work()
    log.path.with_name("session.lock").touch()
    assert rig.at(log.now_ms).wait(1).view().outcome == "interrupted"
    assert rig.stop().start(locks="ignore").view().outcome == "interrupted"


def test_a_home_that_appeared_late_is_learned_from_at_the_next_start(rig):
    rig.start()
    Log(rig.home, now_ms=T0 - 10**8).whole_turn()
    assert rig.wait(2).stop().start().service.learner.turns == 1
