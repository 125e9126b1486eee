import shutil
import sqlite3
from contextlib import closing

import pytest

from cvp_exporter import factory
from cvp_exporter.delivery import route
from cvp_exporter.live import catch_up
from cvp_exporter.sources import reader
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.telemetry.answers import Verdict
from tests.support.logs import FIXTURES, T0, Folded, Log, simulated, write
from tests.support.sink import attributes


def turn_numbers(rig):
    return [number for number, _ in rig.turns()]


def test_first_history_is_learned_but_not_sent_or_counted(rig):
    log = Log(rig.home).whole_turn().whole_turn().start().work(think=20)
    scrape = rig.start(at=log.now_ms + 1).scrape()
    assert scrape("cvp_turn_steps") == 1
    assert (len(rig.learner.examples), scrape("cvp_turns_total"), rig.backend.spans) == (2, 0, [])
    assert (scrape("cvp_forecast_window_turns", stage="model"), scrape("cvp_forecast_window_live_turns")) == (2, 0)
    scrape = rig.at(log.reply(10).end().now_ms).scrape()
    assert (turn_numbers(rig), len(rig.backend.named("step"))) == ([3], 2)  # the running turn is sent whole
    assert scrape("gen_ai_client_operation_duration_seconds_count") == 1
    assert scrape("cvp_forecast_scored_seconds_total", stage="model") == 10  # the ticks at 25 and 30 s
    assert (len(rig.wait(3).learner.examples), [bool(turn.forecast) for turn in rig.stored()]) == (3, [True] * 3)


def test_the_history_of_an_agent_that_was_not_watched_before_is_not_sent(rig):
    write(flushes := simulated(rig.home, turns=2, agent="codex"))
    rig.start(at=flushes[-1][0] + 1, agents=["dsh"]).stop()
    Log(rig.home, now_ms=rig.now_ms).whole_turn()
    assert [span.name for span in rig.start(at=rig.now_ms + 10**6).backend.named("invoke_agent")] == [
        "invoke_agent dsh"
    ]
    assert len(rig.stored()) == 3


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_sends_and_learns_downtime_once(rig, end):
    rig.start()
    log = Log(rig.home).whole_turn().start().work()
    getattr(rig.at(log.now_ms), end)()
    log.reply(5).end().whole_turn()
    Log(rig.home, "new", log.now_ms - 30_000).whole_turn()
    for _ in range(2):
        assert rig.start(at=log.now_ms + 5000).scrape()("cvp_turns_total") == 0
        assert (sorted(turn_numbers(rig)), rig.backend.repeats, len(rig.learner.examples)) == ([1, 1, 2, 3], 0, 4)
        assert [turn.turn for turn in rig.stored() if turn.forecast and turn.session == "s1"] == [3, 2, 1]
        assert rig.view().phase == "done"
        getattr(rig, end)()


def test_progress_does_not_fall_at_a_restart(rig):
    rig.start()
    log = Log(rig.home).start().plan(9, 10)
    for _ in range(12):
        rig.at(log.work(think=20).now_ms)
    before = rig.at(log.plan(0, 40).now_ms).view().progress
    assert rig.kill().start().view().progress >= before > 0.3


def test_all_that_was_learned_survives_a_restart(rig):
    write(flushes := simulated(rig.home, turns=30))
    before = rig.start(at=flushes[-1][0] + 1).learner
    rig.stop()
    shutil.rmtree(rig.home)
    after = rig.start().learner
    assert (after.state(), after.examples) == (before.state(), before.examples)
    assert len(after.examples) > 20


@pytest.mark.parametrize("change", ["features", "base model"])
def test_what_was_learned_is_learned_again_when_it_no_longer_fits(rig, monkeypatch, change):
    log = Log(rig.home).whole_turn().whole_turn()
    rig.start(at=log.now_ms + 1).stop()
    Log(rig.home, "later", log.now_ms).whole_turn()
    other = {"model_dir": next(FIXTURES.glob("state-v1/models/*"))} if change == "base model" else {}
    if change == "features":
        monkeypatch.setattr(factory, "CACHE_KEY", "other")
    relearned = rig.start(at=log.now_ms + 10**6, **other).learner.state()
    assert (len(rig.learner.examples), turn_numbers(rig), len(rig.stored())) == (3, [1], 3)
    shutil.rmtree(rig.stop().state_dir)
    assert rig.start(**other).learner.state() == relearned


def test_warm_up_takes_the_newest_turns_and_never_goes_back_for_older_ones(rig, monkeypatch):
    monkeypatch.setattr(catch_up, "WARM_UP_TURNS", 3)
    old = Log(rig.home, "old").whole_turn()
    new = Log(rig.home, "new", T0 + 10**6).whole_turn().whole_turn().whole_turn().whole_turn()
    assert [example.turn for example in rig.start(at=new.now_ms + 1).learner.examples] == [2, 3, 4]
    rig.stop()
    old.now_ms = new.now_ms
    assert [example.turn for example in rig.start(at=old.whole_turn().now_ms + 1).learner.examples] == [2, 3, 4, 2]
    assert len(rig.stored()) == 6


def test_without_an_endpoint_turns_count_as_sent(rig):
    rig.start(sends=False)
    log = Log(rig.home).whole_turn()
    rig.at(log.now_ms).stop().start().at(log.whole_turn().now_ms)
    assert turn_numbers(rig) == [2]


def test_an_outage_keeps_memory_bounded_and_loses_nothing(rig, monkeypatch, caplog):
    monkeypatch.setattr(route, "MAX_BACKLOG_BYTES", 10_000 // route.OUTAGE_FACTOR)
    rig.start().backend.judge = lambda spans: Verdict.UNAVAILABLE
    write(flushes := simulated(rig.home, turns=15))
    scrape = rig.at(flushes[-1][0]).wait(1).scrape()
    assert scrape("cvp_turns_total") == 15
    assert 0 < (waiting := scrape("cvp_span_export_backlog_spans")) < 40
    assert min(scrape(f"cvp_span_export_{name}") for name in ("lag_seconds", "backlog_logs", "failures_total")) > 0
    rig.stop().backend.judge = lambda spans: Verdict.ACCEPTED
    assert f"{waiting:.0f} spans, and more in 1 log, wait" in caplog.text
    scrape = rig.start().wait(2).scrape()
    assert [span.span_id for span in rig.backend.spans] == [span.span_id for span in Folded(flushes[0][1]).spans()]
    assert scrape("cvp_span_export_lag_seconds") == scrape("cvp_span_export_backlog_spans") == 0


def test_reading_goes_further_ahead_in_an_outage_so_that_a_deleted_log_is_not_lost(rig, monkeypatch):
    monkeypatch.setattr(route, "MAX_BACKLOG_BYTES", 2000)
    rig.start().backend.judge = lambda spans: Verdict.UNAVAILABLE
    rig.at(Log(rig.home).whole_turn().whole_turn().now_ms).wait(1).kill()
    shutil.rmtree(rig.home)
    rig.backend.judge = lambda spans: Verdict.ACCEPTED
    assert rig.start().sent_tokens() == 600


def test_waiting_spans_outlive_their_log_but_no_text_is_stored(rig):
    rig.start(capture=True).backend.judge = lambda spans: Verdict.UNAVAILABLE
    rig.at(Log(rig.home).start("zqxmarker").reply().end().now_ms).kill()
    assert not [path for path in rig.state_dir.iterdir() if b"zqxmarker" in path.read_bytes()]
    shutil.rmtree(rig.home)
    rig.backend.judge = lambda spans: Verdict.ACCEPTED
    assert (rig.start().turns(), rig.sent_tokens()) == ([(1, "completed")], 100)


@pytest.mark.parametrize("capture", [False, True])
def test_waiting_spans_get_their_text_from_the_log_again_if_it_is_still_wanted(rig, capture):
    tried = []
    rig.start(capture=True).backend.judge = lambda spans: tried.extend(spans) or Verdict.UNAVAILABLE
    rig.at(Log(rig.home).start("zqxmarker").work().reply().end().now_ms).kill()
    rig.backend.judge = lambda spans: Verdict.ACCEPTED
    arrived = rig.start(capture=capture).backend.spans
    assert (len(arrived), "zqxmarker" in str(arrived)) == (6, capture)
    assert (list(map(attributes, arrived)) == list(map(attributes, tried[:6]))) == capture


def test_stopping_sends_what_was_just_logged(rig):
    rig.start()
    Log(rig.home).whole_turn()
    assert turn_numbers(rig.stop()) == [1]


def test_a_full_disk_stops_nothing_and_loses_nothing(rig, caplog):
    db = rig.start().state.writes.db
    db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0]}")
    log = Log(rig.home)
    for _ in range(8):
        rig.at(log.whole_turn().now_ms)
    scrape = rig.at(log.start().now_ms).scrape()
    assert min(scrape("cvp_state_errors_total"), scrape("cvp_turn_remaining_seconds")) > 0
    assert caplog.text.count("disk is full") == 1
    db.execute("PRAGMA max_page_count = 1000000")
    rig.wait(1).kill().start()
    assert (len(turn_numbers(rig)), len(rig.learner.examples), len(rig.stored())) == (8, 8, 8)


@pytest.mark.parametrize("damage", ["garbage", "truncated"])
def test_damaged_state_is_set_aside_and_rebuilt(rig, damage):
    log = Log(rig.home).whole_turn()
    rig.start(at=log.now_ms + 1).stop()
    path = rig.state_dir / "state.sqlite3"
    path.write_bytes(damaged := b"no database" * 99 if damage == "garbage" else path.read_bytes()[:9000])
    assert len(rig.start().learner.examples) == 1
    assert [kept.read_bytes() for kept in rig.state_dir.glob("damaged-*/state.sqlite3")] == [damaged]


@pytest.mark.parametrize(
    "damage", ["settings SET value = x'c1' WHERE name = 'learned'", "examples SET example = x'80'"]
)
def test_a_value_that_cannot_be_read_costs_only_what_was_learned(rig, damage):
    rig.start()
    log = Log(rig.home).whole_turn()
    rig.at(log.now_ms).stop()
    with closing(sqlite3.connect(rig.state_dir / "state.sqlite3")) as db, db:
        db.execute(f"UPDATE {damage}")
    rig.start(at=log.whole_turn().now_ms + 1)
    assert (len(rig.learner.examples), turn_numbers(rig), list(rig.state_dir.glob("damaged-*"))) == (2, [1, 2], [])


@pytest.mark.parametrize("victim", [".", "state.sqlite3"])
def test_state_that_is_deleted_under_the_exporter_is_written_again(rig, victim, caplog):
    rig.start()
    log = Log(rig.home).whole_turn()
    rig.at(log.now_ms)
    shutil.rmtree(rig.state_dir) if victim == "." else (rig.state_dir / victim).unlink()
    rig.at(log.whole_turn().now_ms).kill().start(at=log.whole_turn().now_ms + 1)
    assert (turn_numbers(rig), len(rig.learner.examples), caplog.text.count("was deleted")) == ([1, 2, 3], 3, 1)


def test_a_turn_that_ends_while_the_exporter_starts_is_counted_learned_and_sent(rig):
    Log(rig.home, now_ms=T0 - 20_000).whole_turn()
    assert (rig.start().scrape()("cvp_turns_total"), len(rig.learner.examples), turn_numbers(rig)) == (1, 1, [1])


def test_a_turn_that_was_closed_stays_closed_where_its_lock_no_longer_tells(rig):
    rig.start(locks="trust")
    log = Log(rig.home).start().work()
    assert rig.at(log.now_ms).wait(1).view().outcome == "interrupted"
    assert rig.stop().start(locks="ignore").view().outcome == "interrupted"


@pytest.mark.parametrize("agent", SOURCES)
def test_a_restart_takes_a_large_log_up_at_its_running_turn(rig, monkeypatch, agent):
    monkeypatch.setattr(reader, "BOOKMARK_FROM_BYTES", 1)
    flushes = simulated(rig.home, turns=6, agent=agent)
    rig.start()
    for flush in flushes[:-3]:
        write([flush])
        rig.at(max(flush[0], rig.now_ms))
    (before,) = rig.board.live_turns()
    (after,) = rig.stop().start().board.live_turns()
    assert (after.turn, after.steps, after.tokens, after.model) == (6, before.steps, before.tokens, before.model)
    (followed,) = rig.service.watch.followers.following.values()
    assert followed.reading.fold.ended is None, "the earlier turns were not read"
