import json

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from cvp_exporter.telemetry.environment import CAPTURE_VARIABLE, captures_content
from cvp_exporter.telemetry.spans import SpanBuilder
from cvp_exporter.turns.state import Step
from tests.support.logs import Folded, Log, capture
from tests.support.sink import attributes

SHOWN = "code_mode compaction compaction_pressure retry v0_retry approval cancel terminal_error parallel_order steering"


def shown(holder):
    return json.dumps(
        attributes(holder), sort_keys=True, default=lambda array: [each.string_value for each in array.values]
    )


def tree(spans, parent=b"", depth=0):
    children = [span for span in spans if span.parent_span_id == parent]
    for span in sorted(children, key=lambda span: span.start_time_unix_nano):
        indent, start_ms, end_ms = "  " * depth, span.start_time_unix_nano // 10**6, span.end_time_unix_nano // 10**6
        kind, status = Span.SpanKind.Name(span.kind), Status.StatusCode.Name(span.status.code)
        yield f"{indent}{span.name} {span.span_id.hex()} {start_ms} +{end_ms - start_ms} ms"
        yield f"{indent}  | {kind.removeprefix('SPAN_KIND_')} {status.removeprefix('STATUS_CODE_')} {shown(span)}"
        yield from (f"{indent}  * {event.name} {shown(event)}" for event in span.events)
        yield from tree(spans, span.span_id, depth + 1)


def test_span_trees(golden):
    lines = []
    for name in [*SHOWN.split(), "background_job", "max_tokens"]:
        spans = Folded(capture(name)).spans()
        lines += [f"# {name}", *(rows := list(tree(spans)))]
        assert sum(" | " in line for line in rows) == len(spans), "a span has no parent"
    golden("spans.txt", "\n".join(lines) + "\n")


@pytest.mark.parametrize("name", ["migrate_v0_to_v4", "migrate_v3_to_v4"])
def test_migration_changes_no_span(name):
    before = Folded(capture(f"{name}/before")).essence()
    assert Folded(capture(name)).essence()[: len(before)] == before != []


@pytest.mark.parametrize("name", ["parallel_order", "v3_parallel_order", "v0_parallel_order"])
def test_results_that_waited_for_an_earlier_call_are_marked(name):
    tools = [span for span in Folded(capture(name)).spans() if span.name.startswith("execute_tool")]
    assert [attributes(span).get("cvp.tool.end_is_upper_bound") for span in tools] == [None, True, True]


def test_time_to_first_chunk_is_the_first_output():
    (chat,) = (span for span in Folded(capture("plain")).spans() if span.name.startswith("chat"))
    assert attributes(chat)["gen_ai.response.time_to_first_chunk"] == pytest.approx(0.47, abs=0.01)


def test_captured_content_has_the_conventions_shapes_and_a_cap(tmp_path):
    log = Log(tmp_path).start("Hello").reply().call("read", path="a").result(text="x" * 99_999).next_step()
    *_, tool, _, _, turn = Folded(log.reply(text="Bye").end().path, capture=True).spans()
    assert json.loads(attributes(turn)["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Hello"}]}
    ]
    assert json.loads(attributes(turn)["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Bye"}], "finish_reason": "stop"}
    ]
    assert attributes(tool)["gen_ai.tool.call.arguments"] == '{"path": "a"}'
    assert attributes(tool)["gen_ai.tool.call.result"] == "x" * 16_000


@pytest.mark.parametrize(("mode", "on"), [("", False), ("true", False), ("EVENT_ONLY", False), ("span_only", True)])
def test_capture_needs_a_span_mode(monkeypatch, mode, on):
    monkeypatch.setenv(CAPTURE_VARIABLE, mode)
    assert captures_content() is on


def test_what_a_model_makes_up_stays_in_the_process(tmp_path):
    log = Log(tmp_path).start().reply()
    for call_id, name, code in ("functions.MARKER:0", "MARKER", "UNKNOWN_TOOL"), ("cat MARKER", "bash", None):
        log.row("tool/call", callId=call_id, name=name, arguments="{}")
        message = {"source": {"callId": call_id}, "content": [], "isError": bool(code)}
        log.row("tool/result", message=message, error=code and {"code": code})
    spans = Folded(log.call().result().end().path).spans()
    tools = [(span.name, attributes(span).get("gen_ai.tool.call.id")) for span in spans if "tool" in span.name]
    assert tools == [("execute_tool _UNKNOWN", None), ("execute_tool bash", None), ("execute_tool bash", "c1")]
    assert "MARKER" not in str(spans)


def test_work_after_an_ending_links_to_the_turn_that_it_continues(tmp_path):
    log = Log(tmp_path).start().work().end("interrupted").next_step().reply().end()
    first, second = (span for span in Folded(log.path).spans() if span.name == "invoke_agent dsh")
    assert [(link.trace_id, link.span_id) for link in second.links] == [(first.trace_id, first.span_id)]
    assert first.span_id != second.span_id


def test_values_that_otlp_cannot_hold_still_give_spans(tmp_path):
    folded = Folded(Log(tmp_path).start().reply(model="m" * 9999).end().path)
    step = folded.of(Step)[0]
    step.start_ms, step.end_ms, step.number, step.model_calls[0].provider = -5, 10**15, 10**30, "caf\udce9"
    own, chat = (span.decoded() for span in SpanBuilder().build(step))
    assert (own.start_time_unix_nano, own.end_time_unix_nano) == (0, 2**63 - 1)
    assert (attributes(chat)["gen_ai.provider.name"], chat.ByteSize() < 2000) == ("caf?", True)
