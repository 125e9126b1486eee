import fcntl
import json
import os
import shutil
import sys
from random import Random

import pytest

from cvp_exporter.clock import wall_clock
from cvp_exporter.demo.agent import Agent
from cvp_exporter.offline import checkup
from cvp_exporter.sources.agents import SOURCES
from tests.support.checks import call
from tests.support.logs import CAPTURES, T0, Log
from tests.support.programs import free_port, run, until


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(checkup, "WATCH_S", 0.01)


def findings(topic, *arguments, code=0):
    answer = json.loads(call("doctor", "--json", *arguments, code=code).stdout)
    assert answer["ok"] is (code == 0)
    return [(each["level"], each["fact"]) for each in answer["findings"] if each["topic"] == topic]


def test_each_failure_comes_with_a_fix(tmp_path, sink, monkeypatch):
    home = shutil.copytree(CAPTURES / "migrate_v0_to_v4", tmp_path / "home")
    assert "1 in format v0, 1 in format v4" in call("doctor", home).output
    Log(home, "broken").append(b"garbage" * 9)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    arguments = home, tmp_path / "none", "--model", tmp_path, "--prices", tmp_path / "none"
    lines = call("doctor", *arguments, code=1).output.splitlines()
    failures = [(line.split()[1], lines[at + 1].split()[0]) for at, line in enumerate(lines) if line.startswith("FAIL")]
    assert failures == [(topic, "Fix:") for topic in ("log", "home", "model", "prices", "otlp")]


def test_one_agents_home_is_enough_and_each_is_named(tmp_path, monkeypatch):
    for name in "HOME", "DSH_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME":
        monkeypatch.setenv(name, str(tmp_path / name))
    assert [level for level, _ in findings("home", code=1)] == ["fail"] * len(SOURCES)
    for count, (agent, source) in enumerate(SOURCES.items(), 1):
        for flush in Agent.of(agent, Random(0), "shop", T0).turn():
            for write in flush.writes:
                write.to(source.default_homes()[0])
        levels, facts = zip(*findings("home"), strict=True)
        assert (set(levels), sum(": 1 session (" in fact for fact in facts)) == ({"ok"}, count)
        assert facts[count - 1].endswith(source.title)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its locks")
def test_locks_are_ok_only_where_one_is_seen_held(tmp_path):
    with Log(home := tmp_path / "home").start().path.with_name("session.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        synced = shutil.copytree(home, tmp_path / "synced")
        assert [level for level, _ in findings("locks", home, synced)] == ["ok", "warn"]
        assert "ends every open turn" in findings("locks", synced, "--locks", "trust")[0][1]
        assert findings("locks", home, "--locks", "ignore")[0][0] == "warn"


def test_dshs_sqlite_store_is_said_to_be_unread(tmp_path):
    (store := tmp_path / "sessions/.segments/sessions.sqlite").parent.mkdir(parents=True)
    store.touch()
    for home in tmp_path, tmp_path / "sessions":
        assert any(level == "warn" and "SQLite store" in fact for level, fact in findings("home", home))


def test_a_path_that_is_not_utf8_gives_valid_json(tmp_path):
    Log(home := tmp_path / os.fsdecode(b"caf\xe9"))
    assert findings("home", home)[0][1].encode().endswith(b"1 session (1 in format v4) of dsh")


@pytest.mark.filterwarnings("ignore:.imghdr. is deprecated")  # in a library that Apprise loads if it is there
def test_a_test_notification_goes_out_only_when_it_is_asked_for(tmp_path, monkeypatch):
    Log(home := tmp_path / "home")
    command = f"cat >> {tmp_path / 'got'}"
    assert findings("notify", home) == []
    assert findings("notify", home, "--notify-command", command) == [("ok", "--notify-command took a test")]
    assert "status 3" in findings("notify", home, "--notify-command", "exit 3", code=1)[0][1]
    assert "SECRET" not in call("doctor", home, "--notify", "nothing://SECRET", code=1).output
    monkeypatch.setenv("CVP_NOTIFY_COMMAND", command)
    for flags, tests in ([], 1), (["--test-notify"], 2):
        assert findings("notify", home, *flags)[0][0] == "ok"
        assert [json.loads(line)["kind"] for line in (tmp_path / "got").read_text().splitlines()] == ["test"] * tests


@pytest.mark.integration
def test_the_running_exporter_is_found_and_checked(tmp_path, sink):
    log = Log(tmp_path / "dsh", now_ms=wall_clock())
    sink.judge = lambda spans: 400 if any(span.name == "invoke_agent dsh" for span in spans) else 200

    def found(*more, code=0):
        return findings("exporter", tmp_path / "dsh", "--state-dir", tmp_path / "state", *more, code=code)

    with run(tmp_path, tmp_path / "gone", env={"CVP_TOKEN": "secret"}) as exporter:
        (level, fact), missing = found()
        assert (level, exporter.url in fact, fact.endswith("reading dsh")) == ("ok", True, True)
        assert missing == ("warn", "its home 'gone' does not exist")
        assert "needs a token" in found("--listen", exporter.url, code=1)[0][1]
        log.whole_turn()
        until(lambda: ("warn", "spans refused since it started: 1") in found())
        exporter.kill()
        assert [(level, fact[:15]) for level, fact in found()] == [("ok", "none is running")]
