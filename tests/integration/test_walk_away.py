"""`wait`, `status`, `top` and notifications beside a real exporter, and real agents.

The agents' scripts last a few seconds, less than a command may take to start on a busy machine. So a `wait` is
connected before the agent starts, or the agent is held still.
"""

import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from cvp_exporter.clock import wall_clock
from cvp_exporter.notify.announcer import announcing
from cvp_exporter.notify.settings import NotifySettings
from tests.support.agents import drive, home_of
from tests.support.logs import Log
from tests.support.programs import COMMAND, Exporter, Program, cvp, environment, until
from tests.support.sink import Local

pytestmark = [pytest.mark.integration, pytest.mark.timeout(120)]


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("CVP_STATE_DIR", str(tmp_path / "own-state"))
    monkeypatch.delenv("CVP_LISTEN")


@pytest.fixture
def inbox():
    """Takes what Apprise sends. `news` is about the real agent, whose workspace is "project"."""

    def take(path, headers, body):
        name, _, what = json.loads(body)["title"].partition(": ")
        (server.news if name == "project" else server.others).append(what)
        return 200, {}, b""

    with Local(take) as server:
        server.news, server.others, server.apprise = [], [], server.url.replace("http", "json")
        server.flags = ["--notify", server.apprise, "--notify-after", 0]
        yield server


def exporter_for(*arguments, **more):
    return Exporter("run", "--no-rebuild", *arguments, **more)


def sessions(exporter, *phases):
    """The real agent's, without its subagents."""
    shown = exporter.json("/api/sessions")["sessions"]
    own = [each for each in shown if each["workspace"] == "project" and each["parent_id"] is None]
    return [each for each in own if not phases or each["phase"] in phases]


def running(home, id="session-0123456789"):
    return Log(home, id, wall_clock() - 20_000).start().reply().call("bash")


@contextmanager
def waiting(*arguments):
    """A `wait` that follows the feed: only that connection lasts."""
    with Program(*COMMAND, "wait", "--timeout", 90, *arguments) as wait:
        seen = []

        def follows():
            assert wait.process.poll() is None, wait.output
            seen.append([each.laddr for each in psutil.Process(wait.process.pid).net_connections()])
            return seen[-1] and seen[-10:].count(seen[-1]) == 10

        until(follows)
        yield wait


@contextmanager
def waiting_for_all(folder, agent, *flags):
    """An exporter and a `wait`, which a made-up turn keeps from leaving until `release` is called."""
    keeper = running(folder / "keeper")
    with exporter_for(home_of(agent, folder), folder / "keeper", *flags) as exporter, waiting() as wait:
        yield exporter, wait, keeper.end


@contextmanager
def real(agent, folder, scenario):
    """`each` acts on the driver and all that it has started."""

    def each(action):
        with suppress(psutil.NoSuchProcess):
            for process in driver, *driver.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    action(process)

    with drive(agent, folder, scenario) as program:
        driver, program.each = psutil.Process(program.process.pid), each
        try:
            yield program
        finally:
            each(psutil.Process.kill)


@pytest.mark.parametrize(("agent", "scenario"), [("dsh", "subagent"), ("claude-code", "subagent_background")])
def test_wait_and_the_notification_last_through_a_background_subagent(tmp_path, inbox, agent, scenario):
    with waiting_for_all(tmp_path, agent, *inbox.flags) as (exporter, wait, release):
        with real(agent, tmp_path, scenario) as program:
            (parent,) = until(lambda: sessions(exporter), 60)
            release()
            named = cvp("wait", parent["id"][-8:], "--timeout", 60)
            assert wait.process.wait(60) == 0 == program.process.wait(60), wait.output
        (last,) = sessions(exporter, "done")
        assert (last["origin"], last["turn"] > 1) == ("automatic", True)  # the subagent woke it
        for output in named.stdout, wait.output:
            assert re.findall(r"project: (\w+) · \S+ · turn (\d+)", output) == [("completed", str(last["turn"]))]
    assert inbox.news == ["completed"]


@pytest.mark.parametrize(
    ("agent", "scenario", "tool"), [("dsh", "approval", "bash"), ("claude-code", "permission", "Bash")]
)
def test_each_approval_and_the_ending_are_told_once_across_a_restart(tmp_path, inbox, agent, scenario, tool):
    need = f"needs your approval for {tool}"
    with ExitStack() as stack:
        first, wait, _ = stack.enter_context(waiting_for_all(tmp_path, agent, *inbox.flags))
        program = stack.enter_context(real(agent, tmp_path, scenario))
        until(lambda: inbox.news, 60, pause=0.01)
        program.each(psutil.Process.suspend)
        assert (wait.process.wait(30), need in wait.output) == (3, True)
        first.kill()
        second = stack.enter_context(exporter_for(home_of(agent, tmp_path), *inbox.flags))
        assert sessions(second, "waiting")
        program.each(psutil.Process.resume)
        until(lambda: "completed" in inbox.news, 60)
    assert inbox.news == [need, need, "completed"]


@pytest.mark.parametrize(("agent", "scenario"), [("dsh", "cancel"), ("claude-code", "interrupt")])
def test_wait_fails_when_a_person_stops_the_turn(tmp_path, agent, scenario):
    with waiting_for_all(tmp_path, agent) as (exporter, wait, release), real(agent, tmp_path, scenario):
        until(lambda: sessions(exporter), 60)
        release()
        assert (wait.process.wait(60), "project: aborted" in wait.output) == (1, True), wait.output


@pytest.mark.parametrize(
    ("agent", "scenario", "tool", "command"),
    [("dsh", "steering", "bash", "sleep 3; echo woke"), ("claude-code", "queued", "Bash", "sleep 4")],
)
@pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it
def test_a_call_that_hangs_is_overdue_then_stalled_then_killed(tmp_path, rig, inbox, agent, scenario, tool, command):
    """A second exporter, whose clock the test moves, saves the quarter of an hour."""
    home, earlier = home_of(agent, tmp_path), Log(rig.home, now_ms=wall_clock() - 600_000)
    for _ in range(5):
        earlier.start().work(command=command).reply().end()
    with exporter_for(home, *inbox.flags) as exporter, real(agent, tmp_path, scenario) as program:
        (hung,) = until(lambda: sessions(exporter, "tool"), 60, pause=0.02)
        program.each(psutil.Process.suspend)
        assert cvp("wait", hung["id"], "--timeout", 0.2, check=False).returncode == 124

        rig.now_ms = wall_clock()
        for seconds in 70, 15 * 60, 5:
            rig.start(homes=[rig.home, home], sends=False)
            with announcing(rig.board.feed, NotifySettings([inbox.apprise])):
                rig.wait(seconds)
            rig.stop()
        assert inbox.news == [f"{tool} is overdue", "stalled"]

        program.each(psutil.Process.kill)
        done = cvp("wait", hung["id"], "--timeout", 60, check=False)
        assert (done.returncode, "project: interrupted" in done.stdout) == (1, True)
    assert inbox.news[2:] == ["interrupted"]


def test_a_loop_is_told_once_across_a_restart(tmp_path, inbox):
    """No driver's script loops, so the log is made up."""
    log = Log(home := tmp_path / "dsh", now_ms=wall_clock()).start()
    with exporter_for(home, *inbox.flags):
        for _ in range(5):
            log.work(0, 0, command="make")
        until(lambda: inbox.others)
    with exporter_for(home, *inbox.flags):
        log.work(0, 0, command="make").reply(0).end()
        until(lambda: "completed" in inbox.others)
    assert inbox.others == ["looping on bash", "completed"]


@pytest.mark.parametrize("ends", ["after the restart", "while none runs", "and none returns"])
def test_wait_outlives_its_exporter(tmp_path, inbox, monkeypatch, ends):
    monkeypatch.setenv("DSH_HOME", str(home := tmp_path / "dsh"))
    log = running(home)
    with ExitStack() as stack:
        first = stack.enter_context(exporter_for(home, *inbox.flags))
        wait = stack.enter_context(waiting())
        first.kill()
        if ends != "after the restart":
            log.end("error")
        if ends != "and none returns":
            stack.enter_context(exporter_for(home, *inbox.flags))
        if ends == "after the restart":
            assert wait.process.poll() is None
            log.end("error")
            until(lambda: inbox.others)
        assert (wait.process.wait(30), "failed" in wait.output) == (1, True), wait.output
    assert inbox.others == ["failed"] * (ends == "after the restart")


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
