import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from cvp_exporter.sources.claude_code import SOURCE
from cvp_exporter.sources.locks import Locks
from cvp_exporter.turns.state import Wait
from tests.support.claude_code import Transcript
from tests.support.logs import log_file
from tests.support.programs import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the status files are written as on Linux")

FOREIGN = f"linux:{'0' * 32}:pid:[1]"
ASKING = {"status": "waiting", "waitingFor": "permission prompt"}


def now_ms():
    return round(time.time() * 1000)


@pytest.fixture
def process():
    with subprocess.Popen(["sleep", "60"]) as process:
        yield process
        process.kill()


@pytest.fixture
def log(tmp_path):
    return Transcript(tmp_path / "claude", now_ms=now_ms() - 2000).say().call()


def announce(log, pid, name=None, **changes):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    status = {"pid": pid, "sessionId": log.id, "procStart": ticks, "startedAt": now_ms(), "status": "busy"}
    status |= {"pidDomain": f"linux::{os.readlink('/proc/self/ns/pid')}", "statusUpdatedAt": now_ms(), **changes}
    (path := log.home / "sessions" / f"{name or pid}.json").parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(status))
    return path


def look():
    return SOURCE.liveness(Locks())


def holder(log):
    return look().holder(log_file(log.path), log.read().reader.session)


@pytest.mark.parametrize("reaped", [True, False])
def test_a_kill_is_proved_although_the_file_stays(log, process, reaped):
    announce(log, process.pid)
    token = holder(log).token
    assert not look().is_gone(token)
    process.kill()
    process.wait() if reaped else until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE)
    assert (holder(log), look().is_gone(token)) == (None, True)


def test_nothing_else_is_proof(log, process):
    path = announce(log, process.pid)
    token = holder(log).token
    path.unlink()
    assert (holder(log), look().is_gone(token)) == (None, False)
    process.kill()
    process.wait()
    assert not any(map(look().is_gone, [f"elsewhere{token}", "", "damaged token here"]))


@pytest.mark.parametrize("changes", [{"procStart": "1"}, {"procStart": None, "startedAt": 1000}])
def test_a_number_that_was_given_to_another_process(log, process, changes):
    announce(log, process.pid, **changes)
    assert holder(log) is None


def test_a_token_outlives_the_reuse_of_its_number(log, process):
    announce(log, process.pid)
    assert look().is_gone(holder(log).token.rpartition(" ")[0] + " 1")


def test_a_start_time_in_the_words_of_another_system(log, process):
    announce(log, process.pid, procStart="Sat Jan  2 15:00:00 2027", pidDomain=None)
    assert holder(log) is not None


def test_the_living_one_of_two_files_counts(log, process):
    announce(log, process.pid, name="1", procStart="1", startedAt=now_ms() + 9, **ASKING)
    announce(log, process.pid)
    assert holder(log).wait is None


@pytest.mark.parametrize(
    ("reason", "wait"), [("permission prompt", Wait.APPROVAL), ("input needed", Wait.QUESTION), ("dialog open", None)]
)
def test_what_it_waits_for(log, process, reason, wait):
    announce(log, process.pid, status="waiting", waitingFor=reason, statusUpdatedAt=1234)
    assert (holder(log).wait, holder(log).wait_since_ms) == (wait, 1234 if wait else 0)


def test_a_half_written_file_keeps_its_last_content(log, process):
    path = announce(log, process.pid, **ASKING)
    before = holder(log)
    path.write_text("")
    assert holder(log) == before is not None


def test_a_process_in_another_container_shows_only_its_waits(log, process):
    announce(log, process.pid, pidDomain=FOREIGN)
    assert (holder(log), look().sees_all(log_file(log.path))) == (None, False)
    announce(log, process.pid, pidDomain=FOREIGN, **ASKING)
    assert (holder(log).wait, look().is_gone(holder(log).token)) == (Wait.APPROVAL, False)
    announce(log, process.pid, name=process.pid, pidDomain=FOREIGN, statusUpdatedAt=1000, **ASKING)
    assert holder(log) is None


def test_only_the_subagent_that_has_just_written_waits(log, process):
    asking, busy = (Transcript(log.home, agent=agent).say().call() for agent in ("a1", "a2"))
    os.utime(busy.path, (0, time.time() - 60))
    announce(log, process.pid, **ASKING)
    assert [holder(each).wait for each in (asking, busy)] == [Wait.APPROVAL, None]


def test_an_idle_process_holds_no_turn(log, process):
    announce(log, process.pid, status="idle")
    assert holder(log) is not None  # the last rows may still be on their way
    announce(log, process.pid, status="idle", statusUpdatedAt=now_ms() - 60_000, name="2").replace(
        log.home / "sessions" / f"{process.pid}.json"
    )
    assert holder(log) is not None  # its status is behind the log
    os.utime(log.path, (0, time.time() - 61))
    assert holder(log) is None


def test_only_later_versions_always_have_a_status_file(log, process):
    found = log_file(log.path)
    assert [look().has_holders(found, version) for version in ("", "2.1.50", "2.1.170", "3.0.1")] == [0, 0, 1, 1]
    announce(log, process.pid)
    assert look().has_holders(found, "2.1.120")


def test_no_other_file_of_the_folder_is_opened(log, process):
    path = announce(log, process.pid)
    for name in f"{process.pid}.abc.key", "secret.json":
        path.with_name(name).write_bytes(path.read_bytes())
    path.unlink()
    path.symlink_to("secret.json")
    os.mkfifo(path.with_name("1.json"))
    assert holder(log) is None


def test_a_projects_folder_that_is_a_link(log, process, tmp_path, monkeypatch):
    announce(log, process.pid)
    (log.home / "projects").rename(tmp_path / "synced")
    (log.home / "projects").symlink_to(tmp_path / "synced")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(log.home))
    assert holder(log) is not None


def test_the_service_shows_a_wait_and_ends_a_killed_turn(rig, log, process):
    announce(log, process.pid)
    rig.start(log.now_ms, homes=[log.home]).wait(2)
    assert str(rig.view(log.id).phase) == "tool"
    announce(log, process.pid, statusUpdatedAt=rig.now_ms, **ASKING)
    assert str(rig.wait(2).view(log.id).phase) == "waiting"
    process.kill()
    process.wait()
    assert rig.wait(5).scrape()("cvp_turns_total", reason="interrupted") == 1
