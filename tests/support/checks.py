"""Call commands in this process, and check a backfill against a row of expected.tsv."""

from click.testing import CliRunner

from cvp_exporter.cli.main import main
from tests.support.logs import T0
from tests.support.sink import attributes


def call(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def check_backfill(home, row, sink, monkeypatch):
    """Years later, so that open turns are closed."""
    monkeypatch.setattr("cvp_exporter.delivery.backfill.wall_clock", lambda: 2 * T0)
    call("backfill", home)
    turns, chats = [attributes(s) for s in sink.named("invoke_agent")], [attributes(s) for s in sink.named("chat")]
    assert len({span.span_id for span in sink.spans}) == len(sink.spans)
    assert {span.parent_span_id for span in sink.spans} <= {span.span_id for span in sink.spans} | {b""}
    assert len(turns) == int(row["turns"]) + int(row["open"])
    assert sum(turn["cvp.turn.end_reason"] == "completed" for turn in turns) == int(row["completed"])
    assert (len(sink.named("step")), len(sink.named("execute_tool"))) == (int(row["steps"]), int(row["tool_calls"]))
    for kind in "input_tokens", "output_tokens":
        assert sum(chat.get(f"gen_ai.usage.{kind}", 0) for chat in chats) == int(row[kind])
        assert sum(turn[f"cvp.turn.{kind}"] for turn in turns) == int(row[kind])
