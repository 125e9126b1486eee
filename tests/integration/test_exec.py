"""`exec` around the real dsh runtime, against a scripted model. DSH_BIN_V4 names the runtime."""

import sys

import pytest

from tests.support.logs import SHARED, Log
from tests.support.programs import cvp, free_port, run, until
from tests.support.sink import Sink, attributes

pytestmark = [pytest.mark.integration, pytest.mark.timeout(120)]

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def job(home, scenario, **more):
    return cvp("exec", "--home", home, "--", sys.executable, "-B", SHARED / "dsh/live/drive.py", home, scenario, **more)


def test_its_turn_joins_the_trace_and_a_running_exporter_is_not_disturbed(tmp_path, sink):
    Log(tmp_path / "dsh", "older").whole_turn()
    with Sink() as own, run(tmp_path, env=own.env):
        job(
            tmp_path / "dsh",
            "todo",
            env={"TRACEPARENT": f"00-{TRACE}-{PARENT}-01", "CVP_STATE_DIR": tmp_path / "state"},
        )
        until(lambda: own.named("invoke_agent"))
    (turn,) = sink.named("invoke_agent")
    assert (turn.parent_span_id.hex(), attributes(turn)["cvp.turn.end_reason"]) == (PARENT, "completed")
    assert ({span.trace_id.hex() for span in sink.spans}, len(sink.named("execute_tool"))) == ({TRACE}, 7)
    assert sorted(span.span_id for span in own.spans) == sorted(span.span_id for span in sink.spans)


def test_it_exits_75_with_the_backend_down(tmp_path):
    done = job(tmp_path, "plain", env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}, check=False)
    assert (done.returncode, "spans are unsent (no answer)" in done.stderr) == (75, True), done.stderr
