import pytest

from cvp_exporter.turns.state import STALL_MS, LooseCall, Step, Turn
from tests.support.logs import Folded, Log, capture


@pytest.mark.parametrize(("name", "waited_ms"), [("approval", 3000), ("v3_approval", 3000), ("ask_user", 1500)])
def test_the_working_clock_stops_for_a_person(name, waited_ms):
    (turn,) = Folded(capture(name)).of(Turn)
    assert turn.end_ms - turn.start_ms - turn.work_event_ms == pytest.approx(waited_ms, abs=50)


def test_phases(tmp_path):
    log = Log(tmp_path).row("turn/start", turn=1)
    log.turn, folded = 1, Folded(log.path)

    def phase(silent_ms=0, **more):
        return folded.read().fold.turn.phase(log.now_ms + silent_ms, **more)

    assert phase() == "preparing"
    log.next_step()
    assert phase() == "thinking"
    log.reply().call()
    assert phase(STALL_MS) == "tool"
    assert phase(STALL_MS + 1) == "stalled"
    assert phase(STALL_MS + 1, patience_ms=2 * STALL_MS) == "tool"
    log.row("approval/asked", id="a", callId="c1")
    assert phase(100 * STALL_MS) == "waiting"


def test_turns_that_no_person_started_are_told_apart():
    assert [turn.origin for turn in Folded(capture("background_job")).of(Turn)] == ["person", "automatic"]
    assert [turn.origin for turn in Folded(capture("subagent", "1b*")).of(Turn)] == ["subagent"]


def test_identical_calls_are_a_loop_but_polling_is_not(tmp_path):
    log = Log(tmp_path).start()
    for _ in range(6):
        log.work(name="job_output", id="j1")
    for _ in range(6):
        log.work(command="sleep 30 && gh run view")
    assert Folded(log.path).fold.turn.loops == 0
    for attempt in range(7):
        log.work(command="pytest", description=f"Try number {attempt}")
    turn = Folded(log.path).fold.turn
    assert (turn.loops, turn.repeats) == (1, 7)
    assert Folded(log.work(command="ls").path).fold.turn.repeats == 1


def test_a_soft_cut_counts_once_and_is_no_prompt(tmp_path):
    log = Log(tmp_path).start("Explain").reply(usage=None)
    message = {
        "id": "cut-1",
        "content": [{"type": "text", "text": "Go on"}],
        "source": {"kind": "plugin:dsh-cot-anchor"},
    }
    log.row("agent/inbox/spliced", target="next-step", inserted=[message]).next_step().row("user/message", **message)
    log.end("error", error={"message": "cot-anchor-budget-pseudo-abort", "code": "UNKNOWN"})
    folded = Folded(log.path)
    (turn,) = folded.of(Turn)
    assert (turn.soft_cuts, turn.prompt.text, turn.error_type) == (1, "Explain", "COT_ANCHOR_HARD_STOP")
    assert [note.kind for step in folded.of(Step) for note in step.notes] == ["soft_cut"]


def test_a_compaction_between_turns_is_kept(tmp_path):
    log = Log(tmp_path).whole_turn().row("compaction/start", 5, compactionId="k")
    log.row("compaction/summary", 3, compactionId="k", usage={"inputTokens": 7, "outputTokens": 1})
    (compaction,) = Folded(log.row("compaction/end", compactionId="k").path).of(LooseCall)
    assert (compaction.turn.number, compaction.call.usage.input, compaction.call.end_ms - compaction.call.start_ms) == (
        1,
        7,
        3000,
    )


def test_a_clock_that_steps_back_gives_no_negative_length(tmp_path):
    folded = Folded(Log(tmp_path).start().work().reply(after=-3600).end().whole_turn().path)
    assert [(turn.irregular, turn.work_event_ms) for turn in folded.of(Turn)] == [(True, 3000), (False, 14000)]


def test_calls_that_share_an_id_get_spans_of_their_own(tmp_path):
    log = Log(tmp_path).start().reply()
    for _ in range(2):
        log.calls = 0
        log.call().result()
    spans = Folded(log.end().path).spans()
    assert len({span.span_id for span in spans}) == len(spans) == 5


def test_parallel_calls_that_share_an_id_end_in_their_order(tmp_path):
    log = Log(tmp_path).start().reply()
    for _ in range(3):
        log.calls = 0
        log.call("read")
    (step,) = Folded(log.result().result(failed=True).result().end().path).of(Step)
    assert [(call.end_ms - step.start_ms, bool(call.error_type)) for call in step.calls.values()] == [
        (3000, False),
        (4000, True),
        (5000, False),
    ]


def test_two_writers_may_use_one_turn_number(tmp_path):
    log = Log(tmp_path).whole_turn()
    log.turn = 0
    folded = Folded(log.whole_turn().path)
    assert [(turn.number, turn.input_tokens) for turn in folded.of(Turn)] == [(1, 300), (1, 300)]
    assert len({span.span_id for span in folded.spans()}) == len(folded.spans()) == 18


def test_rows_that_a_file_holds_twice_count_once(tmp_path):
    log = Log(tmp_path).whole_turn().whole_turn()
    log.append(log.path.read_bytes())
    assert [(turn.number, turn.input_tokens) for turn in Folded(log.whole_turn().path).of(Turn)] == [
        (number, 300) for number in (1, 2, 3)
    ]


def test_rows_after_an_ending_continue_the_turn(tmp_path):
    log = Log(tmp_path).start().work().end("interrupted")
    first, second = Folded(log.reply(5).call().result().next_step().reply().end().path).of(Turn)
    assert (second.continues, second.input_tokens, second.tool_calls, second.reason) == (first.key, 200, 1, "completed")


def test_a_turn_that_is_closed_in_thought_can_go_on(tmp_path):
    log = Log(tmp_path).start().reply().call()
    folded = Folded(log.path)
    step, turn = folded.fold.as_if_abandoned(0)
    assert (turn.reason, step.calls["c1"].error_type) == ("interrupted", "TOOL_OUTCOME_UNKNOWN")
    log.result().end()
    assert folded.read().essence() == Folded(log.path).essence()


@pytest.mark.parametrize("jump_s", [-3600, -1_600_000_000, 50 * 365 * 86400])
def test_one_stray_stamp_moves_no_other(tmp_path, jump_s):
    log = Log(tmp_path).start().reply().row("todo/write", jump_s, todos=[]).row("todo/write", 1 - jump_s, todos=[])
    (turn,) = Folded(log.end().path).of(Turn)
    assert (turn.end_ms, turn.work_event_ms) == (log.now_ms, 3000)


def test_a_name_leaves_only_once_its_tool_has_run(tmp_path):
    log = Log(tmp_path).start().reply().call("mcp_search")
    folded = Folded(log.path)
    assert [call.name for call in folded.fold.turn.step.running.values()] == ["_UNKNOWN"]
    log.result().call("made_up").result(failed=True, error={"code": "UNKNOWN_TOOL"}).call("mcp_search").call(
        "unfinished"
    )
    (step,) = folded.read().close().of(Step)
    assert [call.name for call in step.calls.values()] == ["mcp_search", "_UNKNOWN", "mcp_search", "_UNKNOWN"]
