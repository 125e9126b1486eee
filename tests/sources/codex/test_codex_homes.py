"""Finding rollouts, and telling whether their writer lives."""

import fcntl
import os

import pytest

from cvp_exporter.sources.stored import distinct_sessions
from tests.support.logs import T0, logs_in
from tests.support.rollouts import THREAD, Rollout, captured, content


def place(home, folder, path, compressed=False):
    target = home / folder / (path.name if compressed else path.stem)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(path.read_bytes() if compressed else content(path))
    return target


def test_plain_compressed_and_archived_rollouts_are_each_found_once(tmp_path):
    resumed, cold, archived = (captured(name)[0] for name in ("plan", "queued", "permission"))
    place(tmp_path, "sessions/2027/01/02", resumed, compressed=True)
    wanted = [
        place(tmp_path, "sessions/2027/01/02", resumed),
        place(tmp_path, "sessions/2027/01/02", cold, compressed=True),
        place(tmp_path, "archived_sessions", archived),
    ]
    (tmp_path / "sessions/2027/01/02/rollout-compress-locked-1.tmp").write_bytes(content(cold))
    (tmp_path / "history.jsonl").write_text('{"session_id": "a", "ts": 1, "text": "Go."}\n')
    assert sorted(log.path for log in logs_in(tmp_path)) == sorted(map(str, wanted))


def test_the_second_file_of_a_reverted_thread_is_no_copy(tmp_path):
    for path in captured("revert"):
        place(tmp_path, "sessions/2027/01/02", path)
    place(tmp_path, "archived_sessions", captured("revert")[0])
    first, second = (session for session, _ in distinct_sessions(logs_in(tmp_path), print))
    assert first.id == second.id


def test_live_counters_hold_every_answer_once(rig):
    log = Rollout(rig.home)
    rig.start(T0)
    for at_ms, write in enumerate([log.start, log.call, log.output, log.count, log.call, log.output, log.count], 1):
        write(at_ms * 1000)
        rig.wait(1)
    log.finish(8000)
    assert rig.wait(5).scrape()("cvp_tokens_total", agent="codex") == 300


def test_archiving_announces_and_sends_nothing_again(rig):
    log = Rollout(rig.home)
    rig.start(T0)
    log.start(1000).finish(2000)
    sent = len(rig.at(T0 + 2000).wait(3).backend.spans)
    (rig.home / "archived_sessions").mkdir()
    log.path.rename(rig.home / "archived_sessions" / log.path.name)
    assert (len(rig.wait(70).backend.spans), rig.kinds().count("ended"), sent) == (sent, 1, 3)


@pytest.mark.skipif(not os.path.exists("/proc/locks"), reason="only Linux shows locks")
@pytest.mark.parametrize("history_mode", ["paginated", "legacy"])
def test_a_turn_ends_when_the_lock_that_was_seen_is_gone(rig, history_mode):
    log = Rollout(rig.home, history_mode=history_mode)
    (rig.home / "thread-writer-locks").mkdir()
    with (rig.home / "thread-writer-locks" / f"{THREAD}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        rig.start(T0)
        log.start(1000).call(1500, cmd="make")
        assert rig.at(T0 + 2000).wait(5).view(THREAD).phase == "tool"
    assert rig.wait(5).view(THREAD).outcome == "interrupted"


def test_a_version_without_locks_is_never_taken_for_dead(rig):
    Rollout(rig.home).start(1000).call(1500, cmd="make")
    assert rig.start(T0 + 2000, locks="trust").wait(10).view(THREAD).phase == "tool"
