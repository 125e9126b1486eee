import math
from zlib import crc32

import pytest

from cvp_exporter import events as ev
from cvp_exporter.forecast.features import FEATURES
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Forecaster
from cvp_exporter.forecast.words import Speech
from cvp_exporter.learning.timeline import Observer, Timeline
from tests.forecast.readings import last_features, readings, replayed
from tests.support.logs import Log


class Fingerprints:
    """In place of a lexicon, so that the golden row shows which text each column was given, whatever model ships."""

    def score(self, speech, words):
        return crc32(f"{speech} {words}".encode()) % 1000 / 1000


def varied_turn(log, prompt, scale):
    log.start(prompt, after=17 * scale).say("Follow these release steps", "skill-invocation").plan(0, 7)
    for number, (tool, text, arguments) in enumerate(
        [
            *[("read", "Reading it.", {"path": "a"})] * 4,
            *[("grep", "", {"pattern": "b"})] * 3,
            ("bash", "Now the checks.", {"command": "cd shop && pytest -x"}),
            *[("edit", "", {"path": "c"})] * 2,
            ("bash", "Saving the work.", {"command": "git commit -m fix"}),
            ("bash", "", {"command": "ruff check"}),
            ("bash", "Looking at the state.", {"command": "git status"}),
            ("subagent", "", {"description": "Review the change"}),
            ("read", "Here is one more file.", {"path": "dd"}),
        ]
    ):
        content = [{"type": "reasoning", "text": f"Think about {tool}"}, {"type": "text", "text": text}]
        usage = {"inputTokens": 1000 + 70 * number, "outputTokens": 31 + number}
        log.row(
            "assistant/message",
            scale * (1 + number % 4),
            turn=log.turn,
            step=log.step,
            usage=usage,
            message={"content": content},
        )
        log.call(tool, **arguments).result(0.7 * number * scale, f"did {tool} well", failed=number == 5).next_step()
        if number == 8:
            log.plan(2, 7)
    usage = {"inputTokens": 2500, "outputTokens": 77}
    return log.reply(3 * scale, "Pushing it now.", usage=usage).call(
        command="git push", description="Publish the branch"
    )


def test_every_feature_has_its_golden_value(tmp_path, model, golden):
    earlier = Log(tmp_path, "earlier")
    for scale, prompt in (2.9, "Fix the cart"), (0.4, "Why?\nFix the cart? Now"), (3.7, "Why?\nFix the cart? Now"):
        varied_turn(earlier, prompt, scale).result(scale).next_step().reply(11 * scale, "Done.").end()
    log = Log(tmp_path, "later", earlier.now_ms)
    for scale, prompt in (1.6, "Fix the tax now"), (2.2, "Add a test"):
        varied_turn(log, prompt, scale).result(9).next_step().reply(4, "It is done. Merge it?").end()
    varied_turn(log, "Why?\nFix the cart? Now", 1).result(8)
    features = last_features(tmp_path, Model(model.manifest, model.trees, Fingerprints(), {}))
    golden("features.tsv", "".join(f"{name}\t{value:.6g}\n" for name, value in sorted(features.items())))
    assert not [name for name, value in features.items() if math.isnan(value) and not name.startswith("think_vs")]


def test_features_have_the_values_that_their_names_say(tmp_path, model):
    log = Log(tmp_path).whole_turn(think=10).start("Why?\nFix it", after=60).plan(0, 3).work(2, 1, "edit").plan(1, 3)
    log.reply(4).call(command="pytest").result(4)
    expected = {"elapsed": 10, "step_elapsed": 7, "since_event": 3, "user_left": 22, "previous_seconds": 32}
    expected |= {"plan_left": 2, "plan_since_change": 7, "calls_pending": 1, "reply_seconds": 4, "prompt_lines": 2}
    expected |= {"prompt_questions": 1, "idle_seconds": 60, "steps": 1, "steps_since_edit": 0, "edit_calls": 1}
    assert expected.items() <= last_features(tmp_path, model).items()


def test_memory_gives_the_time_that_was_left_after_the_same_prompt_and_command(tmp_path, model):
    log = Log(tmp_path).start("Ship it").work(2, 30, command="cd api && git push origin a").reply(8).end()
    log.start("Explain the cache", after=9).work(2, 1, command="git log").reply(500).end()
    log.start("ship it!", after=9).reply(2).call(command="git push --force").result(4)
    expected = {"same_prompt_left": 35, "same_prompt_turns": 1, "same_call_left": 38, "same_call_after": 8}
    features = last_features(tmp_path, model)
    assert {name: features[name] for name in expected} == pytest.approx(expected)


def test_what_is_learned_holds_no_text(tmp_path, model):
    log = Log(tmp_path, cwd="/home/zqxfolder")
    for _ in range(2):
        log.start("zqxprompt 机密内容", after=5).reply(6, "zqxreply").call("zqxtool", command="zqxcommand")
        log.result(text="zqxresult").next_step().work(command="zqxcommand").reply(text="zqxanswer").end()
    forecaster, _ = replayed(tmp_path, model)
    assert forecaster.history.memory.known
    assert not [word for word in ("zqx", "机密") if word.encode() in forecaster.state()]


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


def test_an_answers_first_blocks_change_nothing_since_live_they_come_late(model):
    def row(*events):
        timeline = Timeline(forecaster := Forecaster(model), Observer())
        session = timeline.open(ev.SessionInfo("s", 0))
        for event in ev.TurnStarted(0, 1), ev.Prompted(0, "Fix it", 6), ev.StepStarted(0, 1, 1), *events:
            timeline.apply(session, event)
        return forecaster.ask(session.track, 9000).row

    early = ev.Replied(4000, usage=ev.Usage(10, 900), thinking="I should commit", text="Committing.", id="m")
    assert row(early) == pytest.approx(row(), nan_ok=True)


def test_names_are_unique_and_every_kind_of_text_has_one():
    assert len(set(FEATURES)) == len(FEATURES)
    assert {f"{speech}_words" for speech in Speech} <= set(FEATURES)
