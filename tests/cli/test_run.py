"""The service as a process."""

import json
import resource
import signal
import socket
import ssl
import subprocess
import threading
import urllib.request
from contextlib import ExitStack

import pytest
import zstandard

from cvp_exporter.clock import wall_clock
from cvp_exporter.settings import EstimateSettings
from tests.support.logs import Log
from tests.support.programs import Exporter, cvp, fetch, run, until
from tests.support.sink import Local

MARKER = "zqxmarker"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    Log(folder / "dsh", "a/b {c}", wall_clock() - 60_000).whole_turn().whole_turn().start().plan(1, 4).reply().call(
        "read"
    )
    with run(folder) as exporter:
        until(lambda: not exporter.json("/api/sessions")["status"]["warming_up"])
        yield exporter, folder


def test_the_api(served):
    exporter, _ = served
    (session,) = exporter.json("/api/sessions")["sessions"]
    expected = {
        "id": "a/b {c}",
        "phase": "tool",
        "tool": "read",
        "turn": 3,
        "plan": {"done": 1, "total": 4},
        "title": None,
    }
    assert expected.items() <= session.items()
    assert session["forecast"]["lower_s"] < session["forecast"]["remaining_s"] < session["forecast"]["upper_s"]
    path = "/api/sessions/a%2Fb%20%7Bc%7D"
    assert expected.items() <= exporter.json(path).items()
    assert [(turn["turn"], turn["steps"], turn["working_s"]) for turn in exporter.json(f"{path}/turns")["turns"]] == [
        (2, 3, 14),
        (1, 3, 14),
    ]
    assert [exporter.get(path)[0] for path in ("/api/sessions/x", "/api/sessions/x/turns", "/healthz")] == [
        404,
        404,
        200,
    ]
    assert fetch(f"{exporter.url}/api/sessions", method="POST")[0] == 405
    assert "No spans are sent" in exporter.output
    assert json.loads(cvp("top", "--json", "--listen", exporter.url[7:]).stdout)["sessions"][0]["id"] == "a/b {c}"


def test_foreign_hosts_are_refused_on_loopback(served):
    hosts = ["evil.example", "127.0.0.1.evil.example", "localhost@evil.example", "localhost:1", "[::1]:2"]
    assert [served[0].get("/metrics", Host=host)[0] for host in hosts] == [403, 403, 403, 200, 200]


def test_slow_and_oversized_requests_do_not_stall_a_scrape(served):
    exporter, _ = served
    with ExitStack() as stack:
        for request in [b"GET /metrics HTTP/1.1\r\nX: "] * 230 + [b"GET /" + b"x" * 60_000]:
            stack.enter_context(socket.create_connection(("127.0.0.1", int(exporter.url.rpartition(":")[2])))).sendall(
                request
            )
        assert exporter.scrape()("cvp_turn_info") == 1
    assert "Traceback" not in exporter.output


def test_state_is_private_and_has_one_owner(served):
    _, folder = served
    assert not [path for path in [folder / "state", *(folder / "state").iterdir()] if path.stat().st_mode & 0o077]
    assert "Another cvp-exporter" in cvp("run", folder / "dsh", "--state-dir", folder / "state", check=False).stderr


def test_a_token_and_tls(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cert)))
    with run(tmp_path, "--tls-cert", cert, "--tls-key", key, "--token-file", tmp_path / "token") as exporter:
        requests = [
            ("/metrics", ""),
            ("/api/sessions", "Bearer wrong"),
            ("/metrics", "Bearer s3cret"),
            ("/healthz", ""),
        ]
        statuses = [fetch(exporter.url + path, {"Authorization": token}, opener=opener)[0] for path, token in requests]
    assert statuses == [401, 401, 200, 200]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_backend_that_hangs_delays_neither_gauges_nor_exit(tmp_path, sink, number):
    release = threading.Event()
    sink.judge = lambda spans: release.wait(30) and 503
    with run(tmp_path) as exporter:
        log = Log(tmp_path / "dsh", now_ms=wall_clock()).start().work(0, 0)
        until(lambda: sink.bodies)
        log.work(0, 0)
        until(lambda: exporter.scrape()("cvp_turn_steps") == 2, timeout=8)
        exporter.process.send_signal(number)
        assert exporter.process.wait(5) == 0
    release.set()


def test_no_text_or_path_leaves_the_process(tmp_path, sink):
    home, text = tmp_path / "dsh", f"{MARKER} and more"
    environment = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_METRIC_EXPORT_INTERVAL": "200"}
    with run(tmp_path, env=environment) as exporter:
        log = Log(home, now_ms=wall_clock(), cwd=f"/home/{MARKER}/shop")
        log.path = log.path.parents[1].rename(home / f"sessions/--home-{MARKER}-shop--") / "s1" / log.path.name
        log.start(text).row("session/title", title=text).row("todo/write", todos=[{"content": text, "status": text}])
        log.row("llm/retry", retry=1, delayMs=1, failure={"message": text, "code": text}).row("llm/retry-started")
        log.reply(6, text, model=f"/home/{MARKER}/model.gguf").call(command=text, description=text)
        log.row("approval/asked", id="a", callId="c1", reason=text).row("approval/decided", id="a", outcome=text)
        log.row("job/registered", label=text, toolCall={"callId": "c1"}).result(
            text=text, failed=True, error={"code": text}
        )
        log.call("subagent", description=text, prompt=text).result(text=text).row("step/start", turn=text)
        log.row("compaction/start", compactionId="k").row("compaction/end", compactionId="k", error=text)
        log.end().start(text).end("error", error={"message": text, "code": "SERVER"}).start(text).end(text).start(text)
        child = Log(home, "child", wall_clock(), parentSession="s1", origin="subagent").row(
            "subagent/descriptor", label=text
        )
        child.start(text).append(zstandard.compress(f"{text}\n".encode()))
        until(lambda: len(sink.named("invoke_agent")) == 3 and exporter.scrape()("cvp_forecast_window_turns"))
        paths = "/", "/metrics", "/api/sessions", "/api/sessions/s1", "/api/sessions/s1/turns"
        outputs = [exporter.get(path)[1] for path in paths]
        assert exporter.stop() == 0
        outputs.append(exporter.output)
    for command in (
        ["backfill"],
        ["top", "--json"],
        ["evaluate", "--json"],
        ["doctor", "--state-dir", tmp_path / "state"],
    ):
        outputs += vars(cvp(*command, home, check=False)).values()
    stored = [path.read_bytes() for path in (tmp_path / "state").iterdir()]
    assert (len(sink.metrics) > 0, "s1/session.v4" in outputs[5]) == (True, True)
    everything = repr([outputs, stored, sink.bodies])
    assert (MARKER in everything, str(home) in repr([outputs[:6], stored, sink.bodies])) == (False, False)
    cvp("backfill", home, env={"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"})
    assert MARKER in repr(sink.bodies)


def bomb(chunk, count):
    stream = zstandard.ZstdCompressor(1).compressobj()
    return b"".join([*(stream.compress(chunk) for _ in range(count)), stream.flush()])


def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (700 << 20, 700 << 20))

    with run(tmp_path, preexec_fn=cap) as exporter:
        home, start_ms = tmp_path / "dsh", wall_clock()
        Log(home, "frame").append(bomb(b"\n" * (1 << 20), 1100))
        Log(home, "line").append(bomb(b"x" * (1 << 20), 900))
        Log(home, "deep").append(zstandard.compress(b'{"type":"x","data":' + b"[" * 10**6 + b"\n"))
        Log(home, now_ms=start_ms).start()
        for kind in "frame_too_large", "line_too_long", "too_deep":
            until(lambda kind=kind: exporter.scrape()("cvp_log_errors_total", kind=kind) == 1)
        assert until(lambda: exporter.scrape()("cvp_turn_remaining_seconds", session="s1")) > 0
        assert ("limit of 1024 MiB" in exporter.output, "limit of 64 MiB" in exporter.output) == (True, True)


def test_the_llm_estimate(rig):
    requests, release = [], threading.Event()

    def answer(path, headers, body):
        requests.append((path, headers["Authorization"], prompt := json.loads(body)["messages"][-1]["content"]))
        if prompt == "slow":
            release.wait(20)
        content = '```json\n{"steps": 300, "minutes": 90}\n```' if prompt != "odd" else "No idea"
        return 200, {}, json.dumps({"choices": [{"message": {"content": content}}]}).encode()

    Log(rig.home, "history", rig.now_ms - 100_000).whole_turn().start("old")
    forecasts = []
    with Local(answer) as llm:
        for weight in 0, 0.5:
            rig.stop().start(estimate=EstimateSettings(f"{llm.url}/v1", "small", "key", weight))
            log = Log(rig.home, f"weight{weight}", rig.now_ms).start("x" * 9000)
            until(lambda: rig.at(rig.now_ms).scrape()("cvp_llm_estimate_requests_total", outcome="answered"))
            forecasts.append(rig.wait(6).view(log.id).forecast.remaining_s)
            scrape = rig.at(log.reply(7).end().now_ms).scrape()
        Log(rig.home, "slow", rig.now_ms).start("slow"), Log(rig.home, "odd", rig.now_ms).start("odd")
        assert rig.wait(1).view("slow").forecast is not None
        until(lambda: rig.scrape()("cvp_llm_estimate_requests_total", outcome="failed") == 2, timeout=10)
        release.set()
    assert requests[:2] == [("/v1/chat/completions", "Bearer key", "x" * 4000)] * 2
    assert (len(requests), forecasts[1] > 3 * forecasts[0]) == (4, True)
    errors = [scrape("cvp_llm_estimate_log_error_seconds_total", source=source) for source in ("llm", "model")]
    assert errors[0] > errors[1] > 0


def test_the_demo_serves_moving_forecasts():
    with Exporter("demo") as exporter:
        first = until(lambda: exporter.scrape().all("cvp_turn_remaining_seconds"))
        until(lambda: exporter.scrape()("cvp_turns_total"))
        assert exporter.scrape().all("cvp_turn_remaining_seconds") != first
        assert "simulated" in exporter.output
