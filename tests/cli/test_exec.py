import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.checks import call
from tests.support.logs import CAPTURES
from tests.support.programs import COMMAND, Program, cvp, environment, until
from tests.support.sink import attributes

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
COUNTS_SIGNALS = """
import signal, sys, time
seen = []
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda number, _: seen.append(number))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.3)
sys.exit(seen[0] + 20 * len(seen))
"""


def job(home, name="subagent", status=0):
    """Arguments for a command that logs a capture."""
    script = f'mkdir -p "$1" && cp -R "$0/sessions" "$1"; exit {status}'
    return "exec", "--home", home, "--", "sh", "-c", script, CAPTURES / name, home


def test_turns_join_the_given_trace(tmp_path, sink, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{TRACE}-{PARENT}-01")
    assert "of 5 turns" in call(*job(tmp_path / "new")).stderr
    turns, calls = sink.named("invoke_agent"), sink.named("execute_tool subagent")
    assert {span.trace_id.hex() for span in sink.spans} == {TRACE}
    assert [span.parent_span_id.hex() for span in turns] == [PARENT] * 5
    links = sorted((link.trace_id, link.span_id) for span in turns for link in span.links)
    assert links == sorted((span.trace_id, span.span_id) for span in calls) != []


def test_a_bad_traceparent_is_said_and_loses_nothing(tmp_path, sink, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{'0' * 32}-{PARENT}-01")
    assert "TRACEPARENT is not" in call(*job(tmp_path)).stderr
    assert len({span.trace_id for span in sink.spans}) == 5


@pytest.mark.parametrize(("status", "answer", "expected"), [(3, 200, 3), (3, 401, 3), (0, 401, 75)])
def test_the_exit_status(tmp_path, sink, status, answer, expected):
    sink.judge = lambda spans: answer
    said = call(*job(tmp_path, status=status), code=expected).stderr
    assert ("are unsent (HTTP 401" in said) == (answer == 401)


def test_commands_that_cannot_run_or_are_killed(tmp_path, sink):
    assert "no-such-program" in call("exec", "--home", tmp_path, "no-such-program", code=127).stderr
    call("exec", "--home", tmp_path, tmp_path, code=126)
    assert "No turn was logged" in call("exec", "--home", tmp_path, "sh", "-c", "kill -9 $$", code=137).stderr


def test_without_an_endpoint_it_runs_nothing_unless_spans_are_switched_off(tmp_path, monkeypatch):
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in call("exec", "touch", tmp_path / "ran", code=1).stderr
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    call("exec", "sh", "-c", "exit 4", code=4)


def test_the_command_has_our_streams_and_environment_and_no_state_is_made(tmp_path, sink):
    env = {"CVP_STATE_DIR": tmp_path / "state", "OPENBLAS_NUM_THREADS": None}
    program = "sh", "-c", 'cat; echo "$1"; env | sort', "-", "--help"
    direct = subprocess.run(program, input="in\n", env=environment(env), capture_output=True, text=True)
    assert cvp("exec", "--", *program, input="in\n", env=env).stdout == direct.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_signal_reaches_the_command_and_no_port_is_open(sink):
    with Program(*COMMAND, "exec", sys.executable, "-c", COUNTS_SIGNALS, start_new_session=True) as program:
        until(lambda: "ready" in program.output)
        assert psutil.Process(program.process.pid).net_connections() == []
        program.process.send_signal(signal.SIGINT)
        assert program.process.wait(10) == signal.SIGINT + 20


def test_ctrl_c_reaches_the_command_once(sink):
    keyboard, terminal = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = sys.executable, "-c", login, *COMMAND, "exec", sys.executable, "-c", COUNTS_SIGNALS
    with Program(*command, stdin=terminal) as program:
        until(lambda: b"ready" in os.read(keyboard, 100))
        os.write(keyboard, b"\x03")
        assert program.process.wait(10) == signal.SIGINT + 20
    os.close(keyboard), os.close(terminal)


def test_a_short_jobs_pushed_tokens_rise_from_zero(tmp_path, sink, monkeypatch):
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "otlp")
    call(*job(tmp_path, "todo"))
    metrics = [each for push in sink.metrics for each in push.resource_metrics[0].scope_metrics[0].metrics]
    points = [point for each in metrics if each.name == "cvp.tokens" for point in each.sum.data_points]
    output = [(point.time_unix_nano, point.as_double) for point in points if attributes(point)["type"] == "output"]
    assert (output[0][1], output[-1][1]) == (0, 90)
    assert output[0][0] < output[1][0]
