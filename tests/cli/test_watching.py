"""`top`, `status` and `wait` without an exporter, and beside servers that are not theirs."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cvp_exporter.clock import wall_clock
from tests.support.checks import call
from tests.support.logs import Log
from tests.support.programs import free_port


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "dsh"))
    monkeypatch.setenv("CVP_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.delenv("CVP_LISTEN")
    return tmp_path / "dsh"


def running(home, id, workspace="shop", **header):
    return Log(home, id, wall_clock() - 20_000, cwd=f"/src/{workspace}", **header).start("\x1b[2J[bold]Hi").reply()


@pytest.fixture
def stranger():
    """Another user's exporter, which wants a token."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            server.seen.append(str(self.headers))
            self.send_response(server.status)
            self.send_header("X-Cvp-Instance", "theirs")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.address = [], 401, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_top_nests_sessions_and_keeps_their_text_inert(home):
    running(home, "parent", "[red]x\x1b]0;y").call("bash")
    running(home, "child", parentSession="parent", origin="subagent").call("ask_user_question")
    Log(home, "old").whole_turn()
    assert {each["title"] for each in json.loads(call("top", "--json").stdout)["sessions"]} == {None}
    heading, parent, child, old, footer = call("top", "--once", "--show-titles").stdout.splitlines()
    assert heading.split() == ["Session", "Workspace", "Agent", "Doing", "Progress", "Time", "Cost"]
    assert parent.split()[:4] == ["parent", "[red]x\ufffd]0;y", "\ufffd[2J[bold]Hi", "dsh"]
    assert ("└" in child, "needs your answer" in child, "took 14s" in old) == (True, True, True)
    assert footer.startswith("reading the logs")


def test_status_is_one_line_about_what_runs(home):
    Log(home, "old").whole_turn()
    assert call("status").output == ""
    running(home, "a", "api").call("bash")
    running(home, "b", "web").call("bash")
    running(home, "c", "web", parentSession="b", origin="subagent").call("ask_user_question")
    answer = json.loads(call("status", "--json").stdout)
    assert answer["text"].startswith("web needs you · api ~")
    assert [each["id"] for each in answer["sessions"]] == ["b", "c", "a"]


def test_a_name_cannot_act_on_tmux_or_a_prompt(home):
    running(home, "a", "#(id)$(id)`id`%F!!\x1b[0m").call("bash")
    line = call("status", "--format", "#[bold]{name}|{workspace:.2}|{agent}|{phase}").stdout
    assert line == "#[bold]＃(id)＄(id)｀id｀％F！！\ufffd[0m|＃(|dsh|tool\n"


@pytest.mark.parametrize("template", ["{nme}", "{name.__class__}", "{", "{left:.1f}", "{}", "{name:{id}}"])
def test_a_bad_template_is_refused_even_while_nothing_runs(template):
    assert "--format" in call("status", "--format", template, code=2).stderr


def test_wait_reads_the_logs_itself(home, monkeypatch):
    log = running(home, "session-abcdef").call("bash")
    running(home, "session-abcxyz", "api").call("ask_user_question")
    assert "several sessions" in call("wait", "abc", code=2).stderr
    assert "No session" in call("wait", "zzz", "--timeout", 0, code=2).stderr
    assert call("wait", code=3).stdout.startswith("api: needs your answer")
    (here := home / "shop").mkdir()
    monkeypatch.chdir(here)
    call("wait", "--here", "--timeout", 0.1, code=124)
    assert "--timeout" in call("wait", "--timeout", "nan", code=2).stderr
    (timer := threading.Timer(0.7, lambda: log.end("aborted"))).start()
    assert call("wait", "cde", "--timeout", 20, code=1).stdout.startswith("shop: aborted")
    timer.join()


@pytest.mark.parametrize("status", [200, 401])
def test_a_stale_address_leads_to_no_stranger_and_gives_away_no_token(home, stranger, status):
    running(home, "mine").call("bash")
    (home.parent / "state").mkdir()
    address = {"url": f"http://{stranger.address}/", "instance": "ours", "token": "SECRET", "pid": 1}
    (home.parent / "state/exporter.json").write_text(json.dumps(address))
    stranger.status = status
    assert call("status").stdout.startswith("shop ~")
    assert len(stranger.seen) == 1
    assert "SECRET" not in stranger.seen[0]


@pytest.mark.parametrize(("command", "code"), [("top", 1), ("status", 1), ("wait", 2)])
@pytest.mark.parametrize(("status", "said"), [(401, "needs a token"), (403, "--allow-host"), (404, "is no exporter")])
def test_a_refusal_is_an_error(home, stranger, command, code, status, said):
    running(home, "mine")
    stranger.status = status
    result = call(command, "--listen", stranger.address, code=code)
    assert (result.stdout, said in result.stderr) == ("", True)


def test_wait_gives_a_starting_exporter_until_the_time_out(stranger):
    stranger.status = 503
    assert "still starting" in call("wait", "--listen", stranger.address, "--timeout", 0.25, code=124).stderr
    assert len(stranger.seen) > 1


def test_with_nothing_at_a_local_address_the_logs_are_read(home):
    running(home, "mine")
    assert "reading the logs" in call("top", "--once", "--listen", f"127.0.0.1:{free_port()}").stdout
    assert "not HOST:PORT" in call("top", "--once", "--listen", "nowhere", code=1).stderr
    assert "does not exist" in call("top", "--once", home / "typo", code=1).stderr
