"""`wait`, `status`, `top` and notifications beside a real exporter, and real agents."""

import json
import os
import pty
import re
import subprocess
import sys
import termios
import time
from contextlib import ExitStack

import pytest

from cvp_exporter.clock import wall_clock
from tests.support.agents import drive, home_of
from tests.support.logs import Log
from tests.support.programs import COMMAND, Exporter, Program, cvp, environment, until
from tests.support.sink import Local

pytestmark = [pytest.mark.integration, pytest.mark.timeout(120)]


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("CVP_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.delenv("CVP_LISTEN")


@pytest.fixture
def inbox():
    titles = []
    with Local(lambda path, headers, body: titles.append(json.loads(body)["title"]) or (200, {}, b"")) as server:
        server.titles, server.flags = titles, ["--notify", server.url.replace("http", "json"), "--notify-after", 0]
        yield server


def exporter_for(home, *flags, **more):
    return Exporter("run", home, "--no-rebuild", *flags, **more)


def at_work(exporter):
    return [each for each in exporter.json("/api/sessions")["sessions"] if each["phase"] != "done"]


def start_wait(*arguments):
    return Program(*COMMAND, "wait", "--timeout", 60, *arguments)


def running(home, id="session-0123456789"):
    return Log(home, id, wall_clock() - 20_000).start().reply().call("bash")


@pytest.mark.parametrize(("agent", "scenario"), [("dsh", "subagent"), ("claude-code", "subagent_background")])
def test_wait_lasts_through_a_background_subagent(tmp_path, inbox, agent, scenario):
    with exporter_for(home_of(agent, tmp_path), *inbox.flags) as exporter, drive(agent, tmp_path, scenario) as program:
        (parent,) = until(lambda: [each for each in at_work(exporter) if each["parent_id"] is None])
        with start_wait(parent["id"][-8:]) as wait:
            until(lambda: "delegating" in [each["phase"] for each in at_work(exporter)])
            assert cvp("wait", "--timeout", 0, check=False).returncode == 124
            assert wait.process.wait(60) == 0 == program.process.wait(60), wait.output
            last = exporter.json(f"/api/sessions/{parent['id']}")
            assert (last["origin"], f"turn {last['turn']} " in wait.output) == ("automatic", True)
        until(lambda: inbox.titles, 2)
    assert [title.partition(": ")[2] for title in inbox.titles] == ["completed"]


@pytest.mark.parametrize(("agent", "scenario"), [("dsh", "approval"), ("claude-code", "permission")])
def test_wait_and_a_notification_tell_when_a_person_is_needed(tmp_path, inbox, agent, scenario):
    with exporter_for(home_of(agent, tmp_path), *inbox.flags) as exporter, drive(agent, tmp_path, scenario) as program:
        until(lambda: at_work(exporter))
        assert cvp("wait", "--timeout", 30, check=False).returncode == 3
        until(lambda: any("needs your approval" in title for title in inbox.titles), 2)
        assert program.process.wait(60) == 0


@pytest.mark.parametrize(("agent", "scenario"), [("dsh", "cancel"), ("claude-code", "interrupt")])
def test_wait_fails_when_a_person_stops_the_turn(tmp_path, agent, scenario):
    with exporter_for(home_of(agent, tmp_path)) as exporter, drive(agent, tmp_path, scenario) as program:
        done = cvp("wait", until(lambda: at_work(exporter))[0]["id"], "--timeout", 30, check=False)
        assert (done.returncode, "stopped" in done.stdout) == (1, True)
        assert program.process.wait(60) == 0


@pytest.mark.parametrize("ends", ["after the restart", "while none runs", "and none returns"])
def test_wait_outlives_its_exporter(tmp_path, inbox, monkeypatch, ends):
    monkeypatch.setenv("DSH_HOME", str(home := tmp_path / "dsh"))
    log = running(home)
    with ExitStack() as stack:
        first = stack.enter_context(exporter_for(home, *inbox.flags))
        wait = stack.enter_context(start_wait())
        time.sleep(1)
        first.kill()
        if ends != "after the restart":
            log.end("error")
        if ends != "and none returns":
            stack.enter_context(exporter_for(home, *inbox.flags))
        if ends == "after the restart":
            time.sleep(1)
            assert wait.process.poll() is None
            log.end("error")
            until(lambda: inbox.titles)
        assert (wait.process.wait(30), "failed" in wait.output) == (1, True), wait.output
    assert len(inbox.titles) == (ends == "after the restart")


def test_the_own_exporter_is_found_with_its_certificate_and_token(tmp_path):
    pem, home = tmp_path / "server.pem", tmp_path / "dsh"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=elsewhere"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    running(home)
    with exporter_for(home, "--tls-cert", pem, env={"CVP_TOKEN": "right"}) as exporter:
        assert "~" in cvp("status").stdout
        assert cvp("wait", "0123", "--timeout", 0.3, check=False).returncode == 124
        wrong = cvp("top", "--once", env={"CVP_TOKEN": "wrong"}, check=False)
        assert (wrong.returncode, wrong.stdout, "refused the token" in wrong.stderr) == (1, "", True)
        other = {"CVP_STATE_DIR": tmp_path / "other", "CVP_TOKEN": "right"}
        assert "not trusted" in cvp("status", "--listen", exporter.url, env=other, check=False).stderr
        assert "https://" in cvp("status", "--listen", exporter.url[8:], env=other, check=False).stderr


def test_status_imports_no_reader_and_no_model(tmp_path):
    running(tmp_path / "dsh")
    with exporter_for(tmp_path / "dsh"):
        done = cvp("status", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "~" in done.stdout
    assert not re.findall(r"\| +(numpy|rich|aiohttp|zstandard|sqlite3|cvp_exporter\.sources)\b", done.stderr)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_top_quits_on_q_and_its_ids_work_in_the_api(tmp_path):
    running(tmp_path / "dsh")
    ours, theirs = pty.openpty()
    before, screen = termios.tcgetattr(theirs), b""
    with exporter_for(tmp_path / "dsh") as exporter:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with subprocess.Popen([*COMMAND, "top"], env=environment({"TERM": "xterm", "COLUMNS": "80"}), **streams) as top:
            while b"q quits" not in screen:
                screen += os.read(ours, 65536)
            os.write(ours, b"q")
            assert top.wait(5) == 0
        shown = re.search(rb"(01234\w*) ", screen)[1].decode()
        assert exporter.json(f"/api/sessions/{shown}")["id"] == "session-0123456789"
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)
