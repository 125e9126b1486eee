"""The shapes that real histories hold, beyond the captures."""

import pytest
from msgspec import structs

from cvp_exporter.events import Detail, TurnStarted, Usage
from cvp_exporter.sources import dsh
from cvp_exporter.sources.dsh.writer import frame
from cvp_exporter.sources.reader import LogReader
from cvp_exporter.turns.state import UNKNOWN_TOOL, Step, Turn
from tests.support.logs import CAPTURES, Folded, Log, log_file, unpacked

LOGS = sorted(CAPTURES.glob("*/sessions/*/*/session*"))
BILLED = {"type": "usage", "usage": {"inputTokens": 40, "outputTokens": 6, "cacheReadTokens": 960}}
BROKE = {"type": "finish", "reason": {"kind": "error", "failure": {"code": "TRANSPORT"}}}
TEXTS = ("text", "thinking", "output", "arguments")


def model_calls(log):
    return [call for step in Folded(log.path).close().of(Step) for call in step.model_calls]


def tool_calls(log):
    return [call for step in Folded(log.path).close().of(Step) for call in step.calls.values()]


@pytest.mark.parametrize(
    ("reason", "finish", "error_type"),
    [
        ({"kind": "aborted", "reason": {"kind": "user"}}, "cancelled", None),
        ({"kind": "disposed"}, "cancelled", None),
        ({"kind": "interrupted"}, "error", "interrupted"),
        ({"kind": "error", "error": {"code": "AUTH"}}, "error", "AUTH"),
        ({"kind": "error", "step": 1, "message": "No", "code": "AUTH"}, "error", "AUTH"),
    ],
)
def test_the_turns_ending_tells_why_a_v0_request_got_no_answer(tmp_path, reason, finish, error_type):
    log = Log(tmp_path, version=0).start().row("step/end", 3, turn=1, step=1)
    folded = Folded(log.path)
    log.row("turn/end", 2, turn=1, reason=reason)
    ((call,),) = [step.model_calls for step in folded.read().of(Step)]
    assert (call.finish, call.error_type, call.end_ms - call.start_ms) == (finish, error_type, 3000)
    assert folded.of(Turn)[0].error_type == error_type


def test_early_v0_rows_have_no_message_around_their_content(tmp_path):
    log, text = Log(tmp_path, version=0).start(), [{"type": "text", "text": "fine"}]
    usage = {"inputTokens": 100, "outputTokens": 10}
    log.row("assistant/message", 1, content=text, provenance={"provider": "p", "model": "m"}, usage=usage)
    log.call().row("tool/result", 2, callId="c1", content=text, isError=False)
    log.call().row("tool/result", 1, callId="c2", content=text, isError=True)
    log.row("steering/message", turn=1, content=text, source={"kind": "user"}).end()
    assert [(call.model, call.usage, call.text) for call in model_calls(log)] == [("m", Usage(100, 10), "fine")]
    assert [(call.end_ms - call.start_ms, call.error_type) for call in tool_calls(log)] == [
        (2000, None),
        (1000, "_OTHER"),
    ]
    assert [note.kind for note in Folded(log.path).of(Step)[0].notes] == ["steering"]


def test_usage_counts_wherever_it_is_logged_and_only_once(tmp_path):
    stream = [{"type": "chunk", "chunk": chunk} for chunk in (BILLED, BROKE)]
    v4 = Log(tmp_path, "v4").start().row("assistant/attempt", stream=stream).row("llm/retry").row("llm/retry-started")
    v4.reply(stream=stream[:1]).next_step().reply(usage=None, stream=stream[:1]).end()
    v0 = Log(tmp_path, "v0", version=0).start().row("assistant/chunk", chunk=BILLED).row("assistant/chunk", chunk=BROKE)
    v0.row("llm/retry").row("llm/retry-started").row("assistant/chunk", chunk=BILLED).reply().next_step()
    v0.row("assistant/chunk", chunk=BILLED).end("aborted")
    for log in v4, v0:
        assert [call.usage for call in model_calls(log)] == [Usage(1000, 6, 960), Usage(100, 10), Usage(1000, 6, 960)]


@pytest.mark.parametrize(
    ("odd", "usage"),
    [
        ({"cacheReadTokens": -1}, Usage(100, 10)),
        ({"outputTokens": 20.5}, Usage(100, 0)),
        ({"outputTokens": 1 << 70}, Usage(100, 0)),
        ({"outputTokens": 20.0, "reasoningTokens": "3"}, Usage(100, 20, reasoning=3)),
    ],
)
def test_an_odd_count_costs_only_itself(tmp_path, odd, usage):
    log = Log(tmp_path).start().reply(usage={"inputTokens": 100, "outputTokens": 10} | odd).end()
    assert [(call.usage, call.text) for call in model_calls(log)] == [(usage, "Let me look.")]
    assert Folded(log.path).kinds == {"bad_line"}


@pytest.mark.parametrize("odd", [{"model": None}, {"text": 5}, {"stream": [7, None]}, {"interrupted": {}}])
def test_another_odd_value_does_not_cost_the_answer(tmp_path, odd):
    log = Log(tmp_path).start().reply(**odd).end()
    assert [(call.usage, call.error_type) for call in model_calls(log)] == [(Usage(100, 10), None)]


def test_an_answer_with_an_impossible_stamp_keeps_its_tokens(tmp_path):
    log = Log(tmp_path).start()
    log.append(frame([{"type": "assistant/message", "time": -5, "data": {"usage": {"inputTokens": 7}}}]))
    assert [call.usage for call in model_calls(log.end())] == [Usage(7)]


def test_the_served_model_is_told_from_the_one_asked_for(tmp_path):
    source = {"model": "alias", "replayState": {"response": {"model": "alias", "responseModel": "served"}}}
    log = Log(tmp_path).start().row("assistant/message", message={"source": source}).next_step().reply(model="m").end()
    assert [(call.model, call.response_model) for call in model_calls(log)] == [("alias", "served"), ("m", "")]


def test_who_started_a_turn(tmp_path):
    log = Log(tmp_path)
    for kind in "user", "user-question-reply", "im", "goal", "subagent-settled":
        log.start(source=kind).reply().end()
    assert [turn.origin for turn in Folded(log.path).of(Turn)] == ["person"] * 3 + ["automatic"] * 2


def test_a_tools_name_counts_only_if_dsh_has_offered_or_run_it(tmp_path):
    log = Log(tmp_path).start().row("request/header", header={"tools": [{"name": "offered"}]}).reply()
    for code in "UNKNOWN_TOOL", "ABORTED_BEFORE_DISPATCH", "TOOL_OUTCOME_UNKNOWN", None:
        log.call('bash(command="SECRET")').result(failed=True, error={"code": code})
    log.call("bash").result(failed=True).call("offered").result(failed=True).call("ran").result()
    log.call("picky").result(failed=True, error={"code": "INVALID_ARGS"}).call("SECRET")
    known = ["bash", "offered", "ran", "picky"]
    assert [call.name for call in tool_calls(log)] == [*[UNKNOWN_TOOL] * 4, *known, UNKNOWN_TOOL]
    assert "SECRET" not in str(Folded(log.path).close().spans())


def test_levels_of_detail_differ_only_in_text():
    def without_text(event):
        texts = {name: "" for name in (*TEXTS, "label") if hasattr(event, name)}
        return structs.replace(event, **texts)

    levels = [[event for path in LOGS for event in LogReader(log_file(path), pytest.fail, level)] for level in Detail]
    facts, words, content = ([without_text(event) for event in events] for events in levels)
    assert facts == words == content
    assert [{name for event in events for name in TEXTS if getattr(event, name, "")} for events in levels] == [
        set(),
        {"text", "thinking", "output"},
        set(TEXTS),
    ]


@pytest.mark.parametrize("name", ["fork", "v0_fork", "kill_resume", "v0_kill_resume", "parallel_order"])
def test_a_log_can_be_taken_up_at_any_line(name):
    def decoder():
        return dsh.SOURCE.decoder(log_file(path), pytest.fail, Detail.WORDS)

    def from_next_turn(events):
        return events[next((at for at, each in enumerate(events) if type(each) is TurnStarted), len(events)) :]

    compared = 0
    for path in (CAPTURES / name).glob("sessions/*/*/session*"):
        lines, whole = unpacked(path).splitlines(keepends=True), decoder()
        steps = [(whole.decode(line), whole.memory()) for line in lines]
        for at, (_, memory) in enumerate(steps, 1):
            if memory is not None:
                (later := decoder()).decode(lines[0])
                later.recall(memory)
                expected = from_next_turn([event for events, _ in steps[at:] for event in events])
                assert from_next_turn(later.decode(b"".join(lines[at:]))) == expected
                compared += bool(expected)
    assert compared
