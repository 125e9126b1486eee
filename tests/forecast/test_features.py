import math
from itertools import pairwise

import pytest

from cvp_exporter.forecast.features import FEATURES
from cvp_exporter.offline.replay import Replay
from tests.support.logs import Log


def readings(home, model):
    found = []
    list(Replay(model, 5, lambda probes: found.extend(each for *_, each in probes)).run([home], pytest.fail))
    return found


def last_features(home, model):
    return dict(zip(FEATURES, readings(home, model)[-1].row, strict=True))


def test_features_have_the_values_that_their_names_say(tmp_path, model):
    log = Log(tmp_path).whole_turn(think=10).start("Why?\nFix it", after=60).plan(0, 3).work(2, 1, "edit").plan(1, 3)
    log.reply(4).call(command="pytest").result(4)
    expected = {"elapsed": 10, "step_elapsed": 7, "since_event": 3, "user_left": 22, "previous_seconds": 32}
    expected |= {"plan_left": 2, "plan_since_change": 7, "calls_pending": 1, "reply_seconds": 4, "prompt_lines": 2}
    expected |= {"prompt_questions": 1, "idle_seconds": 60, "steps": 1, "steps_since_edit": 0, "edit_calls": 1}
    assert expected.items() <= last_features(tmp_path, model).items()


def test_names_of_users_models_and_shells_change_nothing(tmp_path, model):
    for home, shell, name in ("a", "bash", "model-1"), ("b", "pwsh", "deepseek-v4-pro"):
        Log(tmp_path / home, home, cwd=f"/{home}").start().reply(model=name).call(shell, command="git push").result(9)
    assert readings(tmp_path / "a", model)[0].forecast == readings(tmp_path / "b", model)[0].forecast


def test_chinese_counts_by_what_it_says_and_unknown_tools_are_one_kind(tmp_path, model):
    Log(tmp_path).start("请修复这个失败的测试 test？").work(name="mcp__db__query").reply().call("frobnicate").result(9)
    features = last_features(tmp_path, model)
    assert (features["prompt_chars"], features["prompt_questions"]) == (36, 1)
    assert math.isnan(features["prompt_words"])
    assert features["pending_kind"] == features["last_kind"]


def test_a_users_own_words_are_learned_in_any_language(tmp_path, model):
    log, turns = Log(tmp_path), [("整理一下文档", 8), ("运行全部迁移", 200)] * 30
    for prompt, seconds in turns:
        log.start(prompt, after=30).reply(seconds).end()
    for number, (prompt, _) in enumerate(turns[:2]):
        Log(tmp_path, f"new{number}", log.now_ms + 1000).start(prompt).reply(6)
    short, long = (each.forecast.remaining_s for each in readings(tmp_path, model)[-2:])
    assert long > 2 * short


def test_subagents_history_is_kept_apart(tmp_path, model):
    child = Log(tmp_path, "child", origin="subagent").whole_turn(think=50)
    Log(tmp_path, now_ms=child.now_ms + 1).start().reply(6)
    assert math.isnan(last_features(tmp_path, model)["user_left"])


def test_the_forecast_does_not_jump_between_events(tmp_path, model):
    Log(tmp_path).start().reply().call(command="make").result(600)
    medians = [math.log1p(each.forecast.remaining_s) for each in readings(tmp_path, model)]
    assert max(abs(after - before) for before, after in pairwise(medians)) < 0.3
