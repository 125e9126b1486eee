"""Only facts end a turn, and no row is lost, whatever happens to locks, files and clocks."""

import fcntl
import os
import shutil
from contextlib import contextmanager

import pytest

from cvp_exporter.sources.locks import Locks
from cvp_exporter.turns.fold import SessionFold
from tests.support.logs import T0, Log
from tests.support.sink import attributes

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


@contextmanager
def alive(log):
    with log.path.with_name("session.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def seconds(spans):
    return [(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9 for span in spans]


@pytest.mark.parametrize("restart", [False, True])
def test_a_lock_that_was_seen_and_is_gone_ends_the_turn_once(rig, restart):
    rig.start()
    log = Log(rig.home).start().reply().call()
    with alive(log):
        assert rig.at(log.now_ms).at(log.now_ms + 30 * MINUTE).view().phase == "stalled"
        if restart:
            rig.kill()
    if restart:
        rig.start()
    assert rig.wait(2).view().outcome == "interrupted"
    assert rig.backend.named("invoke_agent")[0].end_time_unix_nano == log.now_ms * 10**6
    log.result(0, failed=True, error={"code": "TOOL_OUTCOME_UNKNOWN"}).end("interrupted")
    assert rig.wait(2).scrape()("cvp_turns_total") == (not restart)
    assert rig.kinds() == ([] if restart else ["started", "stalled", "ended"])
    assert (len(rig.backend.spans), rig.backend.repeats) == (4, 0)


def test_a_lock_that_was_never_seen_proves_nothing(rig, monkeypatch):
    monkeypatch.setattr(Locks, "sees_all", lambda *_: True)
    rig.start()
    log = Log(rig.home).start().work()
    log.path.with_name("session.lock").touch()
    assert rig.at(log.now_ms).wait(10).view().phase == "thinking"
    assert rig.at(log.now_ms + 16 * MINUTE).view().phase == "lost"
    assert not rig.scrape().all("cvp_turn_info")
    assert rig.at(log.work(think=17 * 60).now_ms).view().forecast is not None
    rig.at(log.reply().end().now_ms)
    assert (rig.turns(), rig.sent_tokens()) == ([(1, "completed")], 300)
    assert rig.kinds() == ["started", "lost", "resumed", "ended"]


def test_an_approval_may_wait_over_a_weekend(rig):
    rig.start()
    log = Log(rig.home).start().reply().call().row("approval/asked", id="a", callId="c1")
    assert rig.at(log.now_ms).at(log.now_ms + 23 * HOUR).view().phase == "waiting"
    assert rig.at(log.now_ms + 25 * HOUR).view().phase == "lost"
    rig.stop().start(at=log.now_ms + 3 * DAY)
    log.row("approval/decided", 3 * 86400 + 1, id="a", outcome="allowed").result().next_step()
    assert rig.at(log.now_ms).view().elapsed_s == 3
    rig.at(log.reply().end().now_ms)
    assert (rig.turns(), rig.sent_tokens(), rig.backend.repeats) == ([(1, "completed")], 200, 0)


def test_seven_silent_days_end_a_turn_once_its_file_has_been_still(rig):
    rig.start()
    Log(rig.home, now_ms=T0 - 8 * DAY).start().work()
    assert rig.wait(1).at(T0 + 9 * MINUTE).turns() == []
    assert rig.at(T0 + 11 * MINUTE).turns() == [(1, "interrupted")]
    assert (rig.kinds(), rig.scrape()("cvp_turns_total")) == ([], 0)


@pytest.mark.parametrize("restart", [False, True])
def test_work_after_an_ending_continues_as_a_linked_turn(rig, restart):
    rig.start(locks="trust")
    log = Log(rig.home).start().work()
    assert rig.at(log.now_ms).wait(2).view().outcome == "interrupted"
    if restart:
        rig.kill().start(locks="ignore")
    with alive(log):
        assert rig.at(log.work(think=5).now_ms).view().phase == "thinking"
        assert rig.at(log.reply().end().now_ms).view().outcome == "completed"
    first, second = rig.backend.named("invoke_agent")
    assert [(link.trace_id, link.span_id) for link in second.links] == [(first.trace_id, first.span_id)]
    assert [attributes(span)["cvp.turn.input_tokens"] for span in (first, second)] == [100, 200]
    assert (rig.turns(), rig.sent_tokens(), rig.backend.repeats) == ([(1, "interrupted"), (1, "completed")], 300, 0)
    assert {span.parent_span_id for span in rig.backend.named("step")} == {first.span_id, second.span_id}
    assert [(turn.outcome, turn.tokens.input) for turn in rig.wait(3).stored()] == [("completed", 300)]
    assert rig.kinds()[-2:] == ["started", "ended"]


def test_a_moved_session_goes_on_and_one_that_is_away_is_lost(rig, tmp_path):
    rig.start()
    log = Log(rig.home).start().work()
    rig.at(log.now_ms)
    log.path = log.path.parent.parent.rename(rig.home / "sessions/--moved--") / "s1" / log.path.name
    assert (rig.at(log.work().now_ms).wait(8).view().steps, rig.view().phase) == (2, "thinking")
    rig.home.rename(tmp_path / "away")
    assert rig.wait(8).view().phase == "lost"
    (tmp_path / "away").rename(rig.home)
    assert rig.wait(1).view().phase == "thinking"
    scrape = rig.at(log.reply(20).end().now_ms).scrape()
    assert (rig.turns(), rig.sent_tokens(), scrape("cvp_tokens_total", type="input")) == ([(1, "completed")], 300, 300)
    assert rig.kinds() == ["started", "lost", "resumed", "ended"]


def test_a_log_that_is_emptied_and_written_again_repeats_nothing(rig):
    rig.start()
    log = Log(rig.home).whole_turn().start().work()
    whole = log.path.read_bytes()
    rig.at(log.now_ms)
    for share in 0, 0.3, 0.7:
        log.path.write_bytes(whole[: int(share * len(whole))])
        assert rig.wait(3).view().phase == "lost"
    log.path.write_bytes(whole)
    scrape = rig.wait(1).at(log.reply(20).end().now_ms).scrape()
    assert (scrape("cvp_turns_total"), scrape("cvp_tokens_total", type="input"), rig.sent_tokens()) == (2, 500, 500)
    assert rig.kinds() == ["started", "ended", "started", "lost", "resumed", "ended"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_restored_log_may_use_a_number_again(rig, restart):
    rig.start()
    log = Log(rig.home).whole_turn()
    backup = log.path.read_bytes()
    rig.at(log.whole_turn().whole_turn().now_ms)
    if restart:
        rig.stop().start()
    log.path.write_bytes(backup)
    log.turn = 1
    assert rig.wait(1).at(log.start(after=5).work().now_ms).view().forecast is not None
    rig.at(log.reply(5).end().now_ms)
    assert ([number for number, _ in rig.turns()], rig.backend.repeats) == ([1, 2, 3, 2], 0)
    assert (len(rig.stored()), len(rig.learner.examples)) == (4, 4)


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_turn_that_a_restore_took_out_ends_with_the_next_one_or_after_seven_days(rig, goes_on):
    rig.start()
    log = Log(rig.home).whole_turn()
    backup = log.path.read_bytes()
    rig.at(log.start().work().reply().call().now_ms)
    log.path.write_bytes(backup)
    log.turn = 1
    assert rig.wait(3).turns() == [(1, "completed")]
    rig.at(log.start(after=5).now_ms if goes_on else T0 + 8 * DAY)
    assert (rig.turns(), rig.sent_tokens()) == ([(1, "completed"), (2, "other")], 500)


def test_a_wait_that_only_the_subagents_log_shows_is_no_work_on_the_parents_span(rig):
    rig.start()
    parent = Log(rig.home).start().reply().call("subagent")
    child = Log(rig.home, "child", parent.now_ms, parentSession="s1", origin="subagent").start().reply().call()
    rig.at(child.row("approval/asked", id="a", callId="c1").now_ms)
    rig.at(child.row("approval/decided", 3600, id="a", outcome="allowed").result().end().now_ms)
    rig.at(parent.result(3603).next_step().reply().end().now_ms)
    assert [attributes(span)["cvp.turn.working_seconds"] for span in rig.backend.named("invoke_agent")] == [3, 7]


def test_a_parent_waits_from_when_its_subagent_asked_also_after_a_restart(rig):
    rig.start()
    parent = Log(rig.home).start().reply().call("subagent")
    child = Log(rig.home, "child", parent.now_ms, parentSession="s1", origin="subagent").start().reply(60).call()
    before = rig.at(child.row("approval/asked", id="a", callId="c1").now_ms).wait(5).view()
    after = rig.kill().start().wait(1).view()
    assert [(view.phase, view.elapsed_s) for view in (before, after)] == [("waiting", 62)] * 2


def test_a_stale_copy_does_not_end_a_living_turn(rig, tmp_path):
    rig.start(homes=[rig.home, tmp_path / "copy"], locks="trust")
    log = Log(rig.home).start().work()
    with alive(log):
        shutil.copytree(rig.home, tmp_path / "copy")
        assert rig.at(log.now_ms).wait(3).at(log.work(think=5).now_ms).wait(3).view().steps == 2
        rig.at(log.reply(5).end().now_ms)
    assert (rig.wait(3).turns(), rig.kinds(), rig.view().outcome) == (
        [(1, "completed")],
        ["started", "ended"],
        "completed",
    )


@pytest.mark.parametrize("age_ms", [3 * HOUR, 200 * DAY])
def test_history_that_is_copied_in_slowly_is_sent_and_learned_but_is_no_news(rig, tmp_path, age_ms):
    old = Log(tmp_path / "old", now_ms=T0 - age_ms)
    for _ in range(12):
        old.whole_turn(think=30)
    rig.start()
    (copy := rig.home / old.path.relative_to(tmp_path / "old")).parent.mkdir(parents=True)
    for share in 0, 0.3, 0.6, 1:
        copy.write_bytes(old.path.read_bytes()[: int(share * old.path.stat().st_size)])
        rig.wait(1)
    assert (len(rig.wait(3).turns()), len(rig.learner.examples), len(rig.stored())) == (12, 12, 12)
    assert (rig.scrape()("cvp_turns_total"), rig.kinds(), rig.view().phase) == (0, [], "done")


@pytest.mark.parametrize("restart", [False, True])
def test_sleep_is_not_work(rig, restart):
    rig.start()
    log = Log(rig.home).start().work().reply().call()
    rig.at(log.now_ms).wait(2).step_clock(8 * HOUR).wait(1)
    if restart:
        rig.stop().start()
    assert (rig.view().phase, rig.view().elapsed_s, rig.view().silence_s) == ("tool", 8, 3)
    assert rig.at(log.result(8 * 3600 + 4).next_step().now_ms).view().elapsed_s == 9
    rig.at(log.reply().end().now_ms)
    assert attributes(rig.backend.named("invoke_agent")[0])["cvp.turn.working_seconds"] == 11
    assert ("stalled" in rig.kinds(), rig.wait(3).stored()[0].working_s) == (False, 11)


def test_a_writer_that_stayed_awake_worked_during_our_sleep(rig):
    rig.start()
    log = Log(rig.home).start()
    rig.at(log.now_ms).step_clock(10 * MINUTE)
    assert rig.at(log.work(think=200).work(think=200).work(think=200).now_ms).view().elapsed_s == 603


@pytest.mark.parametrize("skew_ms", [-20 * MINUTE, 3 * HOUR])
def test_silence_goes_by_our_own_clock(rig, skew_ms):
    rig.start()
    log = Log(rig.home, now_ms=T0 + skew_ms).start()
    with alive(log):
        rig.wait(4)
        log.work()
        view = rig.at(rig.now_ms).wait(6).view()
        assert (view.phase, view.silence_s, view.elapsed_s, bool(view.forecast)) == ("thinking", 6, 9, True)
        log.reply(6).end()
        assert rig.wait(1).scrape()("cvp_tokens_total", type="input") == 200
    assert rig.kinds() == ["started", "ended"]


def test_a_step_back_freezes_nothing(rig):
    rig.start()
    log = Log(rig.home).start().work()
    rig.at(log.now_ms).step_clock(-HOUR)
    log.now_ms -= HOUR
    for _ in range(3):
        rig.at(log.work().now_ms)
    assert (rig.wait(2).view().elapsed_s, rig.view().silence_s) == (12, 2)
    rig.at(log.reply(4).end().now_ms)
    assert seconds(rig.backend.named("step")) == [3, 1, 3, 3, 4]
    assert rig.at(log.whole_turn().now_ms).scrape()("cvp_turns_total") == 2


@pytest.mark.parametrize("by_ms", [HOUR, 3 * DAY, 50 * 365 * DAY])
@pytest.mark.parametrize("ours_too", [False, True])
def test_the_first_row_after_a_step_back_raises_no_doubt_and_counts(rig, by_ms, ours_too):
    rig.start()
    log = Log(rig.home).start().work()
    rig.at(log.now_ms).step_clock(-by_ms * ours_too)
    log.now_ms -= by_ms
    log.reply(0)
    assert (rig.at(rig.now_ms).wait(3).view().silence_s, rig.kinds()) == (3, ["started"])
    log.end()
    assert rig.wait(1).scrape()("cvp_tokens_total", type="input") == 200


@pytest.mark.parametrize("turns", [0, 2])
def test_a_clock_that_was_fast_at_the_first_start_silences_nothing(rig, turns):
    log = Log(rig.home, now_ms=T0 + 30 * DAY)
    for _ in range(turns):
        log.whole_turn()
    os.utime(log.path, (log.now_ms / 1000,) * 2)
    rig.start(at=log.now_ms + 1).stop().start(at=T0)
    log.now_ms = T0
    assert rig.at(log.whole_turn().now_ms).wait(10).turns() == [(turns + 1, "completed")]


def test_a_wild_stamp_costs_no_time_and_lengthens_nothing(rig):
    rig.start()
    parent = Log(rig.home).start().reply().call("subagent")
    Log(rig.home, "child", parentSession="s1", origin="subagent").start()
    rig.at(parent.now_ms)
    parent.result(50 * 365 * 86400)
    parent.now_ms -= 50 * 365 * DAY
    rig.wait(1).at(parent.next_step().reply().end().now_ms)
    assert seconds(rig.backend.named("invoke_agent")) == [4]


@pytest.mark.parametrize("within_turn", [False, True])
def test_a_compaction_whose_end_was_never_logged_keeps_its_tokens(rig, within_turn):
    rig.start()
    log = Log(rig.home).start() if within_turn else Log(rig.home).start().reply().end()
    for name in "ab":
        log.row("compaction/start", 1, compactionId=name)
        log.row("compaction/summary", 1, compactionId=name, usage={"inputTokens": 7000})
    rig.at((log if within_turn else log.start()).reply().end().now_ms)
    assert rig.sent_tokens() == rig.scrape()("cvp_tokens_total", type="input") == 14_200 - 100 * within_turn


@pytest.mark.parametrize("name", ["exporter.lock", "state.sqlite3-wal"])
def test_any_deleted_file_of_the_state_is_written_again(rig, name):
    rig.start()
    (rig.state_dir / name).unlink()
    assert (rig.wait(1).state_dir / name).exists()


def test_a_fault_of_ours_costs_one_session(rig, monkeypatch, caplog):
    apply = SessionFold.apply
    monkeypatch.setattr(
        SessionFold, "apply", lambda fold, event: apply(fold, event) if fold.session.id != "bad" else 1 / 0
    )
    Log(rig.home, "bad", T0 - HOUR, version=3).whole_turn()
    rig.start()
    bad = Log(rig.home / "sessions/more", "bad").whole_turn()
    rig.at(Log(rig.home).whole_turn().now_ms).at(bad.whole_turn().now_ms).wait(3)
    assert (rig.turns(), len(rig.learner.examples)) == ([(1, "completed")], 1)
    assert rig.scrape()("cvp_log_errors_total", kind="internal") == caplog.text.count("ZeroDivisionError") == 2


def test_a_fault_in_one_turns_forecast_costs_that_session(rig, monkeypatch):
    rig.start()
    Log(rig.home, "bad").start(), Log(rig.home).start()
    ask = rig.wait(1).learner.forecaster.ask
    monkeypatch.setattr(
        rig.learner.forecaster,
        "ask",
        lambda track, *more, **named: 1 / 0 if track.turn.session.id == "bad" else ask(track, *more, **named),
    )
    assert (rig.wait(9).view("bad").phase, bool(rig.view().forecast)) == ("lost", True)
    assert rig.scrape()("cvp_log_errors_total", kind="internal") == 1
