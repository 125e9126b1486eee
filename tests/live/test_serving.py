import re
import shutil

import pytest

from cvp_exporter.live import tracker
from cvp_exporter.sources import followers
from cvp_exporter.telemetry.instruments import MAX_LABEL_VALUES
from tests.support.logs import CAPTURES, T0, Log, capture
from tests.support.sink import attributes

REMAINING = "cvp_turn_remaining_seconds"
MINUTE = 60_000


def test_gauges_appear_follow_the_clock_and_vanish(rig):
    rig.start()
    log = Log(rig.home).start().work()
    first = rig.at(log.now_ms).scrape()
    assert first(REMAINING, session="s1", workspace="shop") > first("cvp_turn_remaining_lower_seconds") >= 0
    assert first("cvp_turn_remaining_upper_seconds") > first(REMAINING)
    assert (first("cvp_turn_steps"), first("cvp_turn_elapsed_seconds")) == (1, 3)
    rig.now_ms += 1500
    later = rig.scrape()
    assert (later("cvp_turn_elapsed_seconds"), later("cvp_turn_silence_seconds")) == (4.5, 1.5)
    assert later(REMAINING) < first(REMAINING)
    ended = rig.at(log.reply(9).end().now_ms).scrape()
    assert not ended.all(REMAINING) + ended.all("cvp_turn_info")
    assert ended("cvp_turns_total", reason="completed") == ended("cvp_forecast_scored_turns_total", stage="model") == 1
    assert rig.view().phase == "done"


def test_a_whole_scrape(rig, golden):
    rig.start()
    rig.at(Log(rig.home, "done").whole_turn().now_ms)
    text = rig.at(Log(rig.home, "running", rig.now_ms).start().work().now_ms).wait(1).scrape().text
    # What depends on the model or the release stays out, so that a refit does not change the file.
    text = re.sub(
        r"(?m)^(cvp_(?:turn_remaining|turn_progress|forecast_(?!scored|unscored|window))\S+) \S+$", r"\1 _", text
    )
    text = re.sub(r'\b(id|version|confidence)="[^"]*"', r'\1="_"', text)
    golden("scrape.txt", "".join(line for line in text.splitlines(True) if "_bucket" not in line))


def test_progress_never_falls(rig):
    rig.start()
    log, seen = Log(rig.home).start().plan(0, 2), []
    for done, total in (1, 2), (1, 9), (2, 9), (0, 20), (20, 20):
        log.work(think=7).plan(done, total)
        seen += [rig.at(log.now_ms).view().progress, rig.wait(4).view().progress]
    assert seen == sorted(seen)
    assert 0.01 <= seen[0] < seen[-1] <= 0.97


def test_waiting_stops_the_clock_and_hides_the_forecast(rig):
    rig.start()
    log = Log(rig.home).start().reply(4).call("ask_user_question")
    scrape = rig.at(log.now_ms).at(log.now_ms + 120 * MINUTE).scrape()
    assert scrape("cvp_turn_info", phase="waiting") == 1
    assert (scrape(REMAINING), scrape("cvp_turn_elapsed_seconds"), rig.view().forecast) == (None, 4, None)
    rig.at(log.result(7200).next_step().now_ms)
    assert rig.view().forecast is not None
    scored = rig.at(log.reply(12).end().now_ms).scrape()("cvp_forecast_scored_seconds_total", stage="model")
    assert scored == 15  # ticks at 5, 10 and 15 working seconds


def test_a_silent_turn_stalls_unless_its_subagent_works(rig):
    rig.start()
    Log(rig.home, "alone").start()
    Log(rig.home).start().reply().call("workflow")
    child = Log(rig.home, "child", parentSession="s1", origin="subagent").start().work(think=600).work(think=600)
    rig.at(child.now_ms)
    assert (rig.view("alone").phase, rig.view("alone").forecast, rig.view().phase) == ("stalled", None, "tool")
    assert rig.at(child.reply().end().now_ms).wait(7).view().phase == "stalled"


def test_a_turn_that_slept_is_counted_but_not_scored(rig):
    rig.start()
    log = Log(rig.home).start().work()
    scrape = rig.at(log.now_ms).at(log.reply(8 * 3600).end().now_ms).scrape()
    assert scrape("cvp_forecast_unscored_turns_total", reason="long_silence") == scrape("cvp_turns_total") == 1
    assert scrape("cvp_forecast_scored_turns_total") == 0


@pytest.mark.parametrize("name", ["migrate_v0_to_v4", "migrate_v3_to_v4"])
def test_a_generation_that_appears_while_running_counts_nothing_twice(rig, name):
    rig.start()
    shutil.copytree(CAPTURES / name / "before", rig.home)
    assert rig.wait(1).scrape()("cvp_turns_total") == 4
    shutil.copytree(CAPTURES / name / "sessions", rig.home / "sessions", dirs_exist_ok=True)
    scrape = rig.wait(10).scrape()
    assert (scrape("cvp_turns_total"), scrape("gen_ai_client_token_usage_sum", gen_ai_token_type="input")) == (5, 13392)
    assert (len(rig.backend.named("invoke_agent")), rig.backend.repeats) == (5, 0)


def test_one_session_under_two_homes_counts_once(rig, tmp_path):
    rig.start(homes=[rig.home, tmp_path / "copy"])
    log = Log(rig.home).whole_turn().start()
    shutil.copytree(rig.home, tmp_path / "copy")
    assert len(rig.at(log.now_ms).scrape().all(REMAINING)) == 1
    shutil.copy(log.work().path, tmp_path / "copy" / log.path.relative_to(rig.home))
    assert rig.at(log.reply().end().now_ms).scrape()("gen_ai_client_operation_duration_seconds_count") == 5
    assert (len(rig.backend.named("chat")), rig.backend.repeats) == (5, 0)


def test_a_session_that_was_dropped_from_memory_counts_nothing_twice(rig, monkeypatch):
    monkeypatch.setattr(followers, "MAX_IDLE", 1)
    rig.start()
    logs = [Log(rig.home, f"s{n}").whole_turn() for n in range(3)]
    rig.at(logs[0].now_ms).wait(1)
    scrape = rig.at(max(log.whole_turn().now_ms for log in logs)).scrape()
    assert (scrape("cvp_turns_total"), scrape("gen_ai_client_operation_duration_seconds_count")) == (6, 18)
    assert (len(rig.learner.examples), rig.backend.repeats) == (6, 0)


def test_turns_after_the_clock_stepped_back_are_served_and_counted(rig):
    rig.start()
    log = Log(rig.home, now_ms=T0 - 60 * MINUTE).start().work()
    assert rig.at(log.now_ms).scrape()(REMAINING) > 0
    assert rig.at(log.reply(5).end().now_ms).scrape()("cvp_turns_total") == 1


def test_a_bad_log_is_named_once_and_costs_no_other(rig, caplog):
    rig.start()
    bad, good = Log(rig.home, "bad").start(), Log(rig.home).start()
    for _ in range(3):
        bad.row("step/start", turn="x")
        rig.wait(1)
    assert rig.scrape()("cvp_log_errors_total", kind="bad_line") == caplog.text.count("bad/session.v4.jsonl.zstd") == 1
    assert rig.view(good.id).forecast is not None


def test_turns_past_the_limit_are_counted_and_still_sent(rig, monkeypatch):
    monkeypatch.setattr(tracker, "MAX_LIVE_TURNS", 2)
    rig.start()
    logs = [Log(rig.home, f"s{n}").start() for n in range(3)]
    scrape = rig.wait(1).scrape()
    assert (len(scrape.all(REMAINING)), scrape("cvp_log_errors_total", kind="too_many_live_turns")) == (2, 1)
    rig.at(max(log.reply().end().now_ms for log in logs))
    assert len(rig.backend.named("invoke_agent")) == 3


def test_label_values_are_capped(rig):
    rig.start()
    log = Log(rig.home).start()
    for number in range(MAX_LABEL_VALUES + 20):
        log.work(0.1, 0.1, name=f'mcp_"{number}\n' + "x" * 500)
    samples = rig.at(log.now_ms).scrape().all("gen_ai_execute_tool_duration_seconds_count")
    counts = {sample.labels["gen_ai_tool_name"]: sample.value for sample in samples}
    assert (len(counts), counts["other"], max(map(len, counts))) == (MAX_LABEL_VALUES + 1, 20, 96)


def test_blocked_turns_are_counted_and_listed_but_not_learned_from(rig):
    rig.start()
    log = Log(rig.home).row("turn/start", turn=1).row("turn/end", 6, turn=1, reason={"kind": "blocked"})
    assert rig.at(log.now_ms).scrape()("cvp_turns_total", reason="blocked") == 1
    assert [(turn.outcome, turn.steps) for turn in rig.stored()] == [("blocked", 0)]
    assert not any(rig.learner.forecaster.history.turns.values())


def test_loops_and_soft_cuts_show_at_once(rig):
    rig.start()
    log = Log(rig.home).start()
    for _ in range(5):
        log.work(command="make")
    scrape = rig.at(log.say("Go on", "plugin:dsh-cot-anchor").now_ms).scrape()
    assert [scrape(f"cvp_{name}") for name in ("turn_repeated_calls", "loops_total", "soft_cuts_total")] == [5, 1, 1]
    assert (rig.view().looping, rig.view().soft_cuts) == (True, 1)


def test_spans_carry_the_forecast_that_was_served_and_link_subagents(rig):
    rig.start()
    log = Log(rig.home).start()
    served = rig.at(log.now_ms).view().forecast.remaining_s
    rig.at(log.work().reply().end().now_ms)
    first, unseen, turn = rig.backend.named(("step", "invoke_agent"))
    assert (
        attributes(first)["cvp.forecast.remaining_seconds"]
        == attributes(turn)["cvp.forecast.remaining_seconds"]
        == served
    )
    assert "cvp.forecast.remaining_seconds" not in attributes(unseen)
    shutil.copytree(capture("subagent").parents[1], rig.home / "sessions/--sub--")
    links = {link.span_id for span in rig.wait(1).backend.spans for link in span.links}
    assert links == {span.span_id for span in rig.backend.named("execute_tool subagent")} != set()
