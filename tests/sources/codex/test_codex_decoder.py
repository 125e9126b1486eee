import csv
import json

import pytest

from cvp_exporter.events import Origin, ToolKind
from cvp_exporter.turns.state import UNKNOWN_TOOL, LooseCall, NoteKind, Phase, Step, Turn
from tests.support.logs import T0, Folded
from tests.support.rollouts import ROLLOUTS, THREAD, Rollout, captured, folded, totals, turn_id

EXPECTED = list(csv.DictReader((ROLLOUTS / "expected.tsv").read_text().splitlines(), delimiter="\t"))


def only(name):
    (path,) = captured(name)
    return folded(path)


def calls_of(folding):
    return [call for step in folding.of(Step) for call in step.calls.values()]


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: row["home"])
def test_captures_add_up(row):
    expected = {name: int(count) for name, count in row.items() if name != "home"}
    if row["home"] == "v0.98_direct_terminal_error":
        expected["failed_requests"] = 0  # that version logs nothing of a failure
    foldings = [folded(path) for path in captured(row["home"])]
    assert totals(*foldings) == expected
    assert not any(each.problems for each in foldings)
    assert not any(turn.irregular for each in foldings for turn in each.of(Turn))


@pytest.mark.parametrize(
    ("name", "endings"),
    [
        ("interrupt", "aborted aborted completed"),
        ("kill_resume", "completed interrupted completed"),
        ("terminal_error", "error completed"),
        ("v0.139_direct_terminal_error", "error completed"),
        ("v0.98_direct_terminal_error", "interrupted completed"),
    ],
)
def test_the_log_itself_gives_the_endings(name, endings):
    assert [turn.reason for turn in Folded(captured(name)[0]).of(Turn)] == endings.split()


def test_a_killed_turn_ends_at_its_last_row_and_not_at_the_resume():
    killed, resumed = only("kill_resume").of(Turn)[1:]
    assert killed.end_ms - killed.start_ms < 1000 < resumed.start_ms - killed.end_ms


def test_an_answer_that_is_not_marked_final_leaves_the_turn_at_rest(tmp_path):
    log = Rollout(tmp_path).event(10, "user_message", message="Go.").say(900, phase=None).count(900)
    assert Folded(log.path).fold.turn.at_rest
    log.event(60_000, "user_message", message="More.")
    assert [(turn.reason, turn.end_ms - T0) for turn in Folded(log.path).of(Turn)] == [("completed", 900)]


def test_a_turn_thinks_from_its_prompt_and_again_after_its_tools(tmp_path):
    log = Rollout(tmp_path).start(0)
    reading, phases = Folded(log.path), []
    for write in lambda: None, lambda: log.call(500, cmd="make"), lambda: log.output(9000).count(9000):
        write()
        phases.append(reading.read().fold.turn.phase(T0))
    assert phases == [Phase.THINKING, Phase.TOOL, Phase.THINKING]


def test_tokens_that_come_after_the_tools_do_not_lengthen_the_model_call(tmp_path):
    log = Rollout(tmp_path).start(0).call(500, cmd="make").call(700, id="c2", cmd="ls")
    step = folded(log.output(9000).output(9000, id="c2").count(9001, 70).finish(9500).path).of(Step)[0]
    (call,) = step.model_calls
    assert (call.start_ms - T0, call.end_ms - T0, call.usage.input, step.reply.requested_calls) == (0, 700, 70, 2)


def test_totals_that_repeat_jump_or_fall_count_only_the_last_answer(tmp_path):
    log = Rollout(tmp_path).start(0).call(1).output(2).count(3, 10).count(4, 10, total=10)
    log.call(5).output(6).count(7, 200, total=9000).call(8).output(9).count(10, 3000, total=3000).finish(11, 40_000)
    assert totals(folded(log.path))["input_tokens"] == 43_210


def test_the_service_tier_holds_until_it_is_changed(tmp_path):
    log = Rollout(tmp_path).event(0, "thread_settings_applied", thread_settings={"service_tier": "priority"})
    log.start(1).finish(2).start(3).finish(4).event(5, "thread_settings_applied", thread_settings={}).start(6).finish(7)
    assert [step.reply.usage.tier for step in folded(log.path).of(Step)] == ["priority", "priority", ""]


def test_a_provider_without_usage_still_gives_steps(tmp_path):
    log = Rollout(tmp_path).start(0).call(100).output(200).call(300).output(400).say(500)
    result = folded(log.event(501, "task_complete", last_agent_message="Done.").path)
    assert [(step.start_ms - T0, step.model_calls[0].finish) for step in result.of(Step)] == [
        (0, "tool_call"),
        (200, "tool_call"),
        (400, "stop"),
    ]


def test_parallel_calls_end_when_their_items_say():
    assert [call.end_ms - call.start_ms for call in calls_of(only("direct_parallel"))] == [1536, 119, 622]


def test_calls_in_a_script_are_nested_and_timed():
    script, inner = calls_of(folded(captured("subagent_fork")[1]))
    assert (script.name, script.started.kind, script.started.subject) == ("exec", "code", "sleep 2; cat notes.txt")
    assert (inner.name, inner.started.parent_id) == ("exec_command", script.started.call_id)
    assert inner.end_ms - inner.start_ms == 1857


@pytest.mark.parametrize("name", ["permission", "v0.139_direct_permission"])
def test_waits_for_approval_are_taken_out_afterwards(name):
    result = only(name)
    assert result.of(Turn)[0].waited_ms == pytest.approx(6000, abs=300)  # each was answered after three seconds
    assert "TOOL_DECLINED" in [call.error_type for call in calls_of(result)]


def test_a_long_command_is_no_wait(tmp_path):
    output = "Chunk ID: a\nWall time: 59.9 seconds\nProcess exited with code 0\nOutput:\n"
    log = Rollout(tmp_path).start(0).call(100, cmd="make", sandbox_permissions="require_escalated")
    assert folded(log.output(60_100, output).count(60_100).finish(61_000).path).of(Turn)[0].waited_ms == 0


@pytest.mark.parametrize(
    ("output", "error", "text"),
    [
        ("Chunk ID: a\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:\nno", "TOOL_FAILED", "no"),
        ("Command: sh -c 'a\nb'\nChunk ID: a\nProcess exited with code 1\nOutput:\nno", "TOOL_FAILED", "no"),
        ("Exit code: 0\nWall time: 0 seconds\nOutput:\nExit code: 1\n", None, "Exit code: 1\n"),
        ('{"output":"no","metadata":{"exit_code":1}}', "TOOL_FAILED", "no"),
        ([{"text": "Script failed\nWall time 0.0 seconds\nOutput:\n"}, {"text": "no"}], "TOOL_FAILED", "no"),
        ("aborted by user after 2.6s", "TOOL_ABORTED", "aborted by user after 2.6s"),
        ("patch rejected by user", "TOOL_DECLINED", "patch rejected by user"),
        ("Plan updated", None, "Plan updated"),
    ],
)
def test_only_the_words_of_codex_make_a_result_a_failure(tmp_path, output, error, text):
    (call,) = calls_of(folded(Rollout(tmp_path).start(0).call(1).output(2, output).path))
    assert (call.error_type, call.output) == (error, text)


def test_a_made_up_tool_has_no_name_and_one_that_ran_has(tmp_path):
    assert [call.name for call in calls_of(only("direct_failing_tool"))] == [
        "exec_command",
        "apply_patch",
        UNKNOWN_TOOL,
    ]
    log = Rollout(tmp_path).start(0)
    log.item(1, "function_call", name="_fetch", namespace="mcp__github", call_id="c1", arguments="{}").output(2, "ok")
    assert [call.name for call in calls_of(folded(log.path))] == ["mcp__github__fetch"]


def test_a_script_that_only_polls_is_no_loop(tmp_path):
    log = Rollout(tmp_path).start(0)
    for at_ms in range(1, 8):
        log.item(at_ms, "custom_tool_call", name="exec", call_id="c1", input="await tools.write_stdin({session_id: 1})")
        log.output(at_ms).count(at_ms)
    result = folded(log.path)
    assert (result.of(Turn)[0].loops, calls_of(result)[0].started.kind) == (0, ToolKind.POLL)


def test_a_plan_is_read_from_a_script():
    notes = [note for step in only("plan").of(Step) for note in step.notes if note.kind is NoteKind.PLAN]
    assert [(note.details["done"], note.details["total"]) for note in notes] == [(0, 2), (1, 2), (2, 2)]


def test_steering_stays_in_its_turn_and_a_queued_message_starts_one():
    result = only("queued")
    assert [turn.prompt.text[:14] for turn in result.of(Turn)] == ["[script:busy] ", "[script:third]"]
    assert [note.kind for step in result.of(Step) for note in step.notes] == [NoteKind.STEERING]


def test_a_summary_is_a_compaction_and_no_answer():
    (manual,) = only("compaction").of(LooseCall)
    assert (manual.call.usage.input, manual.call.end_ms - manual.call.start_ms) == (1210, 1668)
    last = only("compaction_auto").of(Step)[-1]
    summary, answer = last.model_calls
    assert (summary.usage.input, answer.text, answer.start_ms) == (1186, "Done.", summary.end_ms)


def test_a_compaction_before_the_prompt_is_part_of_its_turn(tmp_path):
    log = Rollout(tmp_path).event(0, "task_started", turn_id=turn_id(0)).row(40_000, "compacted", message="")
    result = folded(log.row(40_001, "turn_context", model="m").event(40_002, "user_message").finish(41_000).path)
    (turn,), (compaction,) = result.of(Turn), result.of(LooseCall)
    assert (turn.start_ms, compaction.turn, compaction.call.start_ms, turn.model) == (T0, turn, T0, "m")


def test_a_turn_that_names_its_trigger_shows_while_it_compacts(tmp_path):
    log = Rollout(tmp_path).event(0, "task_started", turn_id=turn_id(0), turn_attribution={"turn_trigger": "user"})
    assert Folded(log.path).fold.turn is not None
    log.item(30_000, "message", role="assistant", content="Summary").count(30_000, 9000).row(30_001, "compacted")
    result = folded(log.event(30_002, "user_message", message="Go.").finish(31_000).path)
    (turn,), (step,) = result.of(Turn), result.of(Step)
    assert (turn.origin, turn.prompt.text, turn.answer) == ("person", "Go.", "Done.")
    assert [(call.start_ms - T0, call.usage.input) for call in step.model_calls] == [(0, 9000), (30_001, 100)]


def test_calls_that_share_an_id_each_get_their_result(tmp_path):
    log = Rollout(tmp_path).start(0).call(1, cmd="a").call(2, cmd="b").count(3).output(4, "A").output(5, "B")
    calls = calls_of(folded(log.finish(6).path))
    assert [(call.started.subject, call.output, call.error_type) for call in calls] == [
        ("a", "A", None),
        ("b", "B", None),
    ]


def test_a_turn_without_a_prompt_is_automatic(tmp_path):
    log = Rollout(tmp_path).start(0).finish(10).start(20, prompt=None).finish(30)
    assert [turn.origin for turn in folded(log.path).of(Turn)] == [Origin.PERSON, Origin.AUTOMATIC]


def test_numbered_turns_of_two_sessions_differ(tmp_path):
    logs = [Rollout(tmp_path / name, id=name).start(0, id="2").finish(1) for name in "ab"]
    assert len({folded(log.path).of(Turn)[0].uid for log in logs}) == 2


def test_a_subagent_knows_its_parent_and_skips_what_it_inherited():
    parent, child = map(folded, captured("subagent_fork"))
    (turn,) = child.of(Turn)
    assert (turn.session.parent_id, turn.origin, child.fold.label) == (parent.fold.session.id, "subagent", "notes")
    assert turn.uid not in {each.uid for each in parent.of(Turn)}


@pytest.mark.parametrize("restamped", [True, False])
def test_an_older_subagent_skips_its_copy_whatever_the_stamps(tmp_path, restamped):
    log = Rollout(tmp_path, source={"subagent": {"thread_spawn": {"parent_thread_id": "p"}}})
    at_ms = 2 if restamped else -50_000
    log.row(at_ms, "session_meta", id="p").start(at_ms, id=turn_id(-60_000)).finish(at_ms, 5000)
    log.start(at_ms, id=turn_id(-400)).call(at_ms, "spawn_agent").start(20).finish(900, 7)
    result = folded(log.path)
    assert ([turn.input_tokens for turn in result.of(Turn)], result.fold.session.parent_id) == ([7], "p")


def test_an_older_fork_keeps_its_own_turn_when_the_clock_is_set_back(tmp_path):
    log = Rollout(tmp_path, forked_from_id="p").start(2, id=turn_id(-9000)).finish(3, 5000)
    result = folded(log.start(-40_000).finish(-39_000, 7).path)
    assert [turn.input_tokens for turn in result.of(Turn)] == [7]


def test_a_header_that_is_logged_again_hides_nothing(tmp_path):
    log = Rollout(tmp_path).row(1, "session_meta", id=THREAD).start(1, id="1").finish(2)
    assert totals(folded(log.path))["input_tokens"] == 100


def test_a_fork_does_not_count_the_totals_that_it_inherits(tmp_path):
    log = Rollout(tmp_path, forked_from_id="p", history_base={"thread_id": "p"}).start(5)
    assert totals(folded(log.count(900, 50, total=5000).event(901, "turn_aborted").path))["input_tokens"] == 0


def test_rows_that_lack_the_newline_between_them_both_count(tmp_path):
    log = Rollout(tmp_path).start(0).say(5).count(5, 30)
    log.path.write_text(log.path.read_text().rstrip())
    result = folded(log.start(9000).finish(9005, 7).path)
    assert ([turn.input_tokens for turn in result.of(Turn)], result.problems) == ([30, 7], [])


def test_a_server_that_a_script_made_up_is_not_named(tmp_path):
    log = Rollout(tmp_path).start(0).item(5, "custom_tool_call", name="exec", call_id="c1", input="...")
    for server, status in ("secret", "failed"), ("docs", "completed"):
        item = {"type": "McpToolCall", "id": f"exec-{status}", "server": server, "tool": "read", "status": status}
        log.event(6, "item_completed", item=item)
    names = [call.name for call in calls_of(folded(log.output(7).path))]
    assert names == ["exec", "_UNKNOWN", "mcp__docs__read"]


def test_one_odd_value_costs_only_itself(tmp_path):
    log = Rollout(tmp_path, cwd=7).start(0).item(5, "function_call", name="shell", call_id="c1", namespace=[])
    usage = {"input_tokens": 30, "output_tokens": 4, "reasoning_output_tokens": "many"}
    log.row(6, "token_usage_record", usage=usage, model=3).output(7, "cut \ud83d")
    with log.path.open("a") as file:
        file.write(json.dumps({"timestamp": "soon", "type": "event_msg", "payload": {"type": "turn_aborted"}}))
    result = folded(log.path)
    (turn,) = result.of(Turn)
    assert (turn.input_tokens, turn.output_tokens, turn.reason, turn.end_ms - T0) == (30, 4, "aborted", 7)
    assert ([call.output for call in calls_of(result)], result.problems) == (["cut \ufffd"], [])


@pytest.mark.parametrize(
    ("line", "kind"),
    [(b'{"type": "cut', "bad_line"), (b"[]", "bad_line"), (b'{"payload":' + b"[" * 5000, "bad_line too_deep")],
)
def test_a_bad_line_is_reported_and_costs_only_itself(tmp_path, line, kind):
    log = Rollout(tmp_path).start(0)
    with log.path.open("ab") as file:
        file.write(line + b"\n")
    result = folded(log.finish(5).path)
    assert (len(result.kinds & set(kind.split())), totals(result)["input_tokens"]) == (1, 100)


def test_a_file_without_a_header_is_refused(tmp_path):
    (path := tmp_path / "other.jsonl").write_text('{"id": "x", "instructions": null}\n')
    result = folded(path)
    assert (result.kinds, result.finished) == ({"bad_header"}, [])
