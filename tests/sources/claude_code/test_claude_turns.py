import pytest

from cvp_exporter.turns.state import UNKNOWN_TOOL, NoteKind, Phase, Step
from tests.support.claude_code import Transcript, usage
from tests.support.logs import T0

APPROVED = {"decision": "accept", "source": "user_temporary"}
REFUSAL = "The user doesn't want to proceed with this tool use."


@pytest.fixture
def log(tmp_path):
    return Transcript(tmp_path)


def test_a_turn_ends_with_the_last_block_of_its_answer(log):
    read = log.say().request().think(stop="end_turn").read()
    assert read.turns == []
    log.answer(after=3, same=True)
    assert read.read().endings == [("completed", 5)]
    assert (read.tokens, read.chats[0].finish, read.turns[0].steps) == ((100, 10), "stop", 1)


def test_results_between_the_blocks_of_an_answer_do_not_split_its_step(log):
    log.say().call(stop=None, tokens=usage(1)).result(after=5).call(same=True, after=-2, tokens=usage(50)).result(
        after=4
    )
    read = log.answer().read()
    assert [len(step.calls) for step in read.of(Step)] == [2, 0]
    assert [(call.start_ms - T0, call.end_ms - T0) for call in read.tools] == [(2000, 7000), (5000, 9000)]
    assert (read.tokens, read.chats[0].end_ms - T0, read.turns[0].irregular) == ((200, 60), 5000, False)


def test_a_step_of_the_clock_is_passed_on(log):
    [turn] = log.say().call().result(after=-600).answer(after=4).read().turns
    assert (turn.end_ms - turn.start_ms, turn.irregular) == (6000, True)


def test_one_far_stamp_does_not_hold_the_clock(log):
    far = 40 * 365 * 86_400
    assert log.say().call().result(after=far).call(after=3 - far).result().answer().read().endings == [("completed", 8)]


@pytest.mark.parametrize(
    "sign",
    [
        lambda log: log.progress("hook_progress", 9, hookEvent="Stop"),
        lambda log: log.system("stop_hook_summary", 9),
        lambda log: log.system("turn_duration", 9),
        lambda log: log.say("<command-name>/exit</command-name>", 9),
        lambda log: log.system("compact_boundary", 9, compactMetadata={"trigger": "manual", "durationMs": 3000}),
        lambda log: log.say(after=9),
    ],
)
def test_without_a_stop_reason_a_turn_rests_until_a_row_shows_that_it_was_over(log, sign):
    read = log.say().text().read()
    assert (read.turns, read.fold.turn.at_rest) == ([], True)
    sign(log)
    assert (read.read().endings, read.chats[0].finish) == ([("completed", 2)], "stop")


def test_a_late_stop_notice_does_not_end_the_next_turn(log):
    log.say().text().say(after=5).system("stop_hook_summary").call().system("turn_duration", -6)
    assert log.read().endings == [("completed", 2)]


def test_work_after_a_stop_hook_continues_the_turn(log):
    first, second = log.say().answer().say("Stop hook feedback: lint", 4, isMeta=True).request().answer().read().turns
    assert (second.continues, second.start_ms - first.end_ms, second.input_tokens) == (first.key, 4000, 100)


def test_rows_of_a_resume_do_not_lengthen_the_killed_turn(log):
    log.say().call().result("[Tool call interrupted: the session ended]", 900, True, toolDenialKind="interrupted")
    log.say("Continue from where you left off.", isMeta=True).text("No response requested.", model="<synthetic>")
    read = log.whole_turn().read()
    assert read.endings == [("interrupted", 2), ("completed", 5)]
    assert (read.tools[0].error_type, read.tokens) == ("TOOL_OUTCOME_UNKNOWN", (300, 30))


def test_a_second_process_on_the_session_does_not_end_the_turn(log):
    answer = log.say().text(tokens=usage(1)).message_id
    log.text("No response requested.", model="<synthetic>", after=0).say("<command-name>/context</command-name>")
    read = log.call(id=answer, tokens=usage(30)).result().answer().read()
    assert (read.endings, read.tokens) == ([("completed", 7)], (200, 40))


def test_answers_that_interleave_are_each_counted_once(log):
    first = log.say().text(tokens=usage(1)).message_id
    read = log.say(after=2).text().call(id=first, tokens=usage(30)).result().answer().read()
    assert (read.tokens, len(read.tools)) == ((300, 50), 1)


@pytest.mark.parametrize(
    ("rows", "origins"),
    [
        (lambda log: log.say("<task-notification>done"), ["automatic"]),
        (lambda log: log.say("Check the build", turnOrigin="scheduled"), ["automatic"]),
        (lambda log: log.say("Check the build", isMeta=True), ["automatic"]),
        (lambda log: log.say("<task-notification>a").say("<task-notification>b"), ["automatic"]),
        (lambda log: log.say("<task-notification>a").say("And then?"), ["person"]),
        (lambda log: log.say("<bash-input>ls").say("<bash-stdout>a"), ["person"]),
        (lambda log: log.say("<command-name>/cost</command-name>").say("<local-command-stdout>").say(), ["person"]),
        (lambda log: log.say([{"type": "image"}, {"type": "text", "text": "Look"}]), ["person"]),
    ],
)
def test_who_starts_a_turn(log, rows, origins):
    read = rows(log).answer().read()
    assert ([str(turn.origin) for turn in read.turns], read.endings) == (origins, [("completed", 2)])


def test_a_prompt_that_was_never_answered_is_no_crash(log):
    assert log.say().whole_turn().read().endings == [("other", 0), ("completed", 5)]


@pytest.mark.parametrize(("index", "reason"), [(1, "aborted"), (2, "interrupted")])
def test_a_prompt_that_takes_the_place_of_the_last_shows_that_it_was_withdrawn(log, index, reason):
    log.say(turnPosition={"turnIndex": 1}).request(1).say(after=9, turnPosition={"turnIndex": index})
    assert log.read().endings == [(reason, 1)]


def test_a_message_during_a_tool_steers_the_turn(log):
    log.say().call().result(after=9).row("attachment", -5, attachment={"type": "queued_command", "prompt": "Also"})
    read = log.answer(after=7).read()
    assert read.endings == [("completed", 13)]
    assert [note.kind for note in read.of(Step)[0].notes] == [NoteKind.STEERING]


def test_an_interrupt_cancels_the_answer(log):
    log.say().think().text("Partial", model="<synthetic>").say("[Request interrupted by user]")
    read = log.say(after=1).request().say("[Request interrupted by user]", 3).read()
    assert read.endings == [("aborted", 4), ("aborted", 3)]
    assert [(call.finish, call.error_type) for call in read.chats] == [("cancelled", None)] * 2


def test_a_cut_answer_is_no_ending(log):
    read = log.say().text(stop="max_tokens").say("Output token limit hit.", isMeta=True).answer().read()
    assert (read.endings, [call.finish for call in read.chats]) == ([("completed", 4)], ["length", "stop"])


def test_retries_without_request_rows(log):
    log.system("api_error", 1, error={"status": 529}, retryAttempt=1, retryInMs=500).say(after=-1)
    read = log.system("api_error", 3, error={"status": 500}, retryAttempt=2, retryInMs=1000).answer(after=4).read()
    attempts = [(call.start_ms - T0, call.end_ms - T0, call.error_type) for call in read.chats]
    assert attempts == [(0, 1000, "529"), (1500, 3000, "500"), (4000, 7000, None)]


def test_failed_requests_alone_are_no_step(log):
    log.say().request().request(1).request(1, source="generate_session_title")
    read = log.text(model="<synthetic>", isApiErrorMessage=True, error="unknown", apiErrorStatus=400).read()
    assert [(str(turn.reason), turn.error_type, turn.steps) for turn in read.turns] == [("error", "400", 0)]
    assert [call.error_type for call in read.chats] == ["_OTHER", "400"]


def test_the_phase_follows_the_rows(log):
    read = log.say().read()
    phases = [read.fold.turn.phase(log.now_ms)]
    for write in (log.think, lambda: log.call(same=True), log.result, lambda: log.call("AskUserQuestion")):
        write()
        phases.append(read.read().fold.turn.phase(log.now_ms))
    assert phases == [Phase.THINKING, Phase.THINKING, Phase.TOOL, Phase.THINKING, Phase.WAITING]


def test_every_kind_of_token(log):
    kinds = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 50}
    parts = {"cache_creation": {"ephemeral_1h_input_tokens": 20}, "output_tokens_details": {"thinking_tokens": 4}}
    used = log.say().answer(tokens=usage(**kinds, **parts)).read().chats[0].usage
    assert (used.input, used.cache_read, used.cache_write, used.cache_write_1h, used.reasoning) == (
        1150,
        1000,
        50,
        20,
        4,
    )


def test_a_gateway_that_gives_all_answers_one_id(log):
    same = {"id": "chat", "requestId": None}
    log.say().call(**same).result().call(tokens=usage(uncached=200), **same).result()
    assert log.request().answer(tokens=usage(uncached=200), **same).read().tokens == (500, 30)


def test_a_gateway_that_corrects_its_estimate_in_the_last_row(log):
    log.say().call(stop=None, tokens=usage(0, 300), requestId=None).result()
    assert log.call(same=True, tokens=usage(40, 410), requestId=None).read().close().tokens == (410, 40)


def test_an_advisors_tokens_are_counted_once(log):
    tokens = usage(iterations=[{"type": "message"}, {"type": "advisor_message", "model": "big", **usage(5, 7000)}])
    read = log.say().think(stop="end_turn", tokens=tokens).answer(same=True, tokens=tokens).read()
    assert [(call.model, call.usage.input) for call in read.chats] == [("claude-opus-4-6", 100), ("big", 7000)]


@pytest.mark.parametrize("own_log", [False, True])
def test_progress_rows_count_only_for_a_subagent_without_a_log(log, own_log):
    if own_log:
        Transcript(log.home, agent="a1").say()
    log.say().call("Task").subagent_said("m1", 1).subagent_said("m1", 20).subagent_said("m2", 1).result().answer()
    read = log.subagent_said("m2", 5).subagent_said("m3", 3).read()
    assert (read.tokens, read.endings) == ((200, 20) if own_log else (3200, 48), [("completed", 8)])


def test_a_subagent_has_a_session_of_its_own(log):
    log.say().call("Agent", {"description": "Read"}).result(toolUseResult={"agentId": "a1"}).answer()
    child = Transcript(log.home, agent="a1", now_ms=T0 + 2000)
    child.path.with_suffix(".meta.json").write_text(f'{{"toolUseId":"{log.call_id}","description":"Read"}}')
    read = child.whole_turn(0).read()
    session = read.reader.session
    assert (session.id, session.parent_id, session.started_by, session.workspace) == ("a1", log.id, log.call_id, "shop")
    assert (read.fold.label, str(read.turns[0].origin)) == ("Read", "subagent")


@pytest.mark.parametrize(
    ("tool", "began", "result", "waited_s"),
    [
        ("Bash", True, {"permissionDecision": APPROVED}, 30),
        ("Bash", True, {"permissionDecision": {"decision": "accept", "source": "config"}}, 0),
        ("Bash", True, {"permissionDecision": APPROVED | {"source": "user_permanent", "reasonType": "rule"}}, 0),
        ("Read", False, {"permissionDecision": APPROVED}, 5),
        ("WebFetch", False, {"permissionDecision": APPROVED}, 0),  # nothing says when the wait became work
        ("Bash", False, {"failed": True, "permissionDecision": {"decision": "reject", "source": "user_reject"}}, 5),
        ("Edit", False, {"failed": True, "text": REFUSAL}, 5),
        ("Bash", False, {"failed": True, "text": REFUSAL + " To tell you how to proceed, the user said: no"}, 5),
        ("Bash", False, {"failed": True, "text": REFUSAL}, 0),  # it may have been running
        ("ExitPlanMode", False, {"permissionDecision": APPROVED}, 5),
    ],
)
def test_waits_that_the_log_proves_are_not_work(log, tool, began, result, waited_s):
    log.say().call(tool)
    if began:
        log.bare("call-started", 30, toolUseId=log.call_id)
    assert log.result(after=5, **result).answer().read().turns[0].waited_ms == waited_s * 1000


def test_a_tools_name_is_text_until_the_tool_has_run(log):
    log.say().call("mcp__db__query").result().call("mcp__db__query").result(failed=True)
    log.call("Made up").result("<tool_use_error>Error: No such tool available", failed=True)
    read = log.call().result("Exit code 2", failed=True).answer().read()
    assert [(call.name, call.error_type) for call in read.tools] == [
        ("mcp__db__query", None),
        ("mcp__db__query", "_OTHER"),
        (UNKNOWN_TOOL, "UNKNOWN_TOOL"),
        ("Bash", "EXIT_CODE"),
    ]


def test_a_command_repeats_whatever_its_description(log):
    log.say()
    for attempt in range(5):
        log.call("Bash", {"command": "make", "description": f"Attempt {attempt}"}).result()
    assert log.read().fold.turn.loops == 1


def test_plans(log):
    def plan():
        changed = log.read().fold.turn.plan
        return changed.done, changed.total

    log.say().call("TodoWrite", {"todos": [{"status": "completed"}, {"status": "pending"}]}).result()
    assert plan() == (1, 2)
    for task in "123":
        log.call("TaskCreate").result(toolUseResult={"task": {"id": task}})
    log.answer().say(after=5).call("TaskUpdate", {"taskId": "1", "status": "completed"}).result()
    log.call("TaskUpdate", {"taskId": "2", "status": "completed"}).result(failed=True)
    assert plan() == (1, 3)
    log.call("TaskUpdate", {"taskId": 3, "status": "deleted"}).result()
    assert plan() == (1, 2)
    log.call("TaskUpdate", {"taskId": "2", "status": "completed"}).result()
    log.call("TaskCreate").result(toolUseResult={"task": {"id": "4"}})
    assert plan() == (0, 1)


def test_the_words_that_forecasts_use(log):
    log.say("Ship it").say("Base directory for this skill", isMeta=True).think("First").text("Now", same=True)
    turn = log.call("Bash", {"command": "ls", "description": "List"}, same=True).result("a" * 900).read().fold.turn
    [call] = turn.step.calls.values()
    assert (turn.prompt.text, turn.instructions) == ("Ship it", "Base directory for this skill")
    assert (turn.step.reply.thinking, turn.step.reply.text) == ("First", "Now")
    assert (call.started.subject, call.started.label, call.output) == ("ls", "List", "a" * 600)


def test_fast_mode_has_a_tier_of_its_own(log):
    read = log.say().call(tokens=usage(speed="fast")).result().answer(tokens=usage(speed="standard")).read()
    assert [call.usage.tier for call in read.chats] == ["fast", ""]
