import shutil

import pytest
from msgspec import structs

from cvp_exporter.turns.state import Phase, Wait
from cvp_exporter.web import timeline, timelines
from tests.support.claude_code import Transcript
from tests.support.logs import T0, Log
from tests.support.programs import until
from tests.support.served import Served


@pytest.fixture
def serve(rig):
    started = []

    def at(now_ms):
        started.append(Served(rig.start(now_ms, sends=False).wait(1)))
        return started[-1]

    yield at
    for served in started:
        served.stop()


def entries(found):
    """As (kind, name, seconds from the turn's start, length)."""
    start_ms = found["started_ms"]
    return [
        (each["kind"], each["name"], (each["start_ms"] - start_ms) / 1000, (each["end_ms"] - each["start_ms"]) / 1000)
        for each in found["entries"]
    ]


def test_model_calls_tools_and_waits_add_up_to_the_turn_and_to_the_report(rig, serve):
    session = Log(rig.home).start("MARKER").reply(4, "MARKER", model="m").call(command="MARKER")
    session.row("approval/asked", id="a", callId="c1").row("approval/decided", 60, id="a", outcome="allowed-once")
    session.result(8, "MARKER", failed=True).next_step().reply(3, model="m").call("ask_user_question").result(20)
    session.next_step().reply(1, model="m").call("MARKER").result(1, failed=True).row("tick", 2).end()
    served = serve(session.now_ms)
    found = served.json("/api/sessions/s1/turns/1")
    assert entries(found) == [
        ("model", "m", 0, 4),
        ("waiting", "approval", 4, 60),
        ("tool", "bash", 64, 8),
        ("model", "m", 72, 3),
        ("waiting", "question", 75, 20),
        ("model", "m", 95, 1),
        ("tool", "_UNKNOWN", 96, 1),
    ]
    assert found["spent_s"] == {"model": 8, "tool": 9, "waiting": 80, "asleep": 0, "other": 2}
    assert (found["until_ms"] - T0, found["outcome"], found["cost_usd"]) == (99_000, "completed", None)
    assert found["tools"][0] == {"name": "bash", "calls": 1, "seconds": 8}
    assert "error_type" in found["entries"][2]
    assert "MARKER" not in str(found)
    total = served.json("/api/report")["total"]
    assert (total["model_s"], total["tool_s"], total["waiting_s"]) == (8, 9, 80)


def test_a_running_turn_grows_and_then_stands(rig, serve):
    session = Log(rig.home).whole_turn().start().reply(model="m").call()
    served = serve(session.now_ms + 29_000)
    found = served.json("/api/sessions/s1/turns/2")
    assert (entries(found), found["outcome"]) == ([("model", "m", 0, 2), ("tool", "bash", 2, 30)], None)
    assert (found["entries"][1]["running"], "error_type" in found["entries"][1]) == (True, False)
    rig.at(session.result(35).next_step().reply(model="m").end().now_ms).wait(5)
    found = served.json("/api/sessions/s1/turns/2")
    assert entries(found)[1:] == [("tool", "bash", 2, 35), ("model", "m", 37, 2)]
    assert "running" not in str(found)
    assert len(served.json("/api/sessions/s1/turns/1")["entries"]) == 5
    assert served.json("/api/sessions/s1/turns/3", 404) == {"error": "no such turn"}


def test_a_request_that_is_logged_only_with_its_answer_is_model_time_meanwhile(rig, serve):
    session = Transcript(rig.home).say().call().result(after=3)
    found = serve(session.now_ms + 19_000).json(f"/api/sessions/{session.id}/turns/1")
    assert entries(found)[1:] == [("tool", "Bash", 2, 3), ("model", "claude-opus-4-6", 5, 20)]
    assert (found["entries"][2]["running"], found["spent_s"]["model"], found["spent_s"]["other"]) == (True, 22, 0)


def test_a_call_that_awaits_approval_is_not_running(rig, serve):
    session = Log(rig.home).start().reply(model="m").call().row("approval/asked", id="a", callId="c1")
    found = serve(session.now_ms + 59_000).json("/api/sessions/s1/turns/1")
    assert (entries(found), found["tools"]) == ([("model", "m", 0, 2), ("waiting", "approval", 2, 60)], [])


def test_a_wait_that_only_the_exporter_sees_is_no_tool_time(rig, serve, monkeypatch):
    served = serve(Log(rig.home).start().reply(model="m").call().now_ms + 99_000)
    seen = structs.replace(rig.view(), phase=Phase.WAITING, waiting_for=Wait.APPROVAL, waiting_s=97, elapsed_s=5)
    monkeypatch.setattr(rig.board, "sessions", lambda: [seen])
    found = served.json("/api/sessions/s1/turns/1")
    assert entries(found)[1:] == [("tool", "bash", 2, 3), ("waiting", "approval", 5, 97)]
    assert (found["spent_s"]["tool"], found["spent_s"]["waiting"]) == (3, 97)


def test_turns_that_share_a_number_are_told_apart_by_their_start(rig, serve):
    session = Log(rig.home).whole_turn(steps=1)
    session.turn = 0
    served = serve(session.whole_turn(steps=3).now_ms)
    assert served.json("/api/sessions/s1/turns/1")["steps"] == 4
    assert served.json(f"/api/sessions/s1/turns/1?started_ms={T0 + 10_000}")["steps"] == 2


def test_a_long_turn_keeps_its_longest_entries_and_its_whole_sums(rig, serve, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_ENTRIES", 3)
    session = Log(rig.home).start()
    for seconds in 5, 50, 7, 30, 9, 40:
        session.work(think=1, run=seconds)
    found = serve(session.reply(1).end().now_ms).json("/api/sessions/s1/turns/1")
    assert ([length for *_, length in entries(found)], found["omitted"]) == ([50, 30, 40], 10)
    assert (found["spent_s"]["tool"], found["tools"][0]["calls"]) == (141, 6)


def test_a_large_log_is_read_over_several_requests(rig, serve, monkeypatch):
    monkeypatch.setattr(timelines, "READ_S", 0)
    session = Log(rig.home).start()
    for _ in range(4):
        session.reply(text="word " * 1_000_000).call().result().next_step()
    served = serve(session.reply().end().now_ms)
    assert "still being read" in served.json("/api/sessions/s1/turns/1", 503)["error"]
    until(lambda: served.get("/api/sessions/s1/turns/1")[0] == 200, pause=0)
    assert served.json("/api/sessions/s1/turns/1")["spent_s"]["model"] == 10


def test_a_renamed_log_has_its_timeline(rig, serve, monkeypatch):
    monkeypatch.setattr(timelines, "READ_S", 0)
    for id in "a", "s1", "z":
        session = Log(rig.home, id).whole_turn()
        session.path.parent.rename(session.path.parent.with_name(f"{id} copy"))
    served = serve(session.now_ms)
    for id in "z", "s1", "a":
        path = f"/api/sessions/{id}/turns/1"
        until(lambda path=path: served.get(path)[0] != 503, pause=0)
        assert (served.json(path)["session"], served.json(path)["steps"]) == (id, 3)


def test_a_log_that_is_cut_back_or_gone_says_so_and_its_history_stays(rig, serve):
    session = Log(rig.home).whole_turn()
    backup = session.path.read_bytes()
    served = serve(session.whole_turn().now_ms)
    session.path.write_bytes(backup)
    assert "no longer holds" in served.json("/api/sessions/s1/turns/2", 410)["error"]
    shutil.rmtree(session.path.parent)
    rig.wait(15)
    assert "is gone" in served.json("/api/sessions/s1/turns/1", 410)["error"]
    assert len(served.json("/api/sessions/s1/turns")["turns"]) == 2
