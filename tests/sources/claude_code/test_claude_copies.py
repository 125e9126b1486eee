import shutil

import pytest

from cvp_exporter.sources.claude_code import copies
from tests.support.claude_code import Read, Transcript, session_id
from tests.support.logs import logs_in

TURN_TOKENS = 200


def inputs(*logs):
    return [log.read().close().tokens[0] // TURN_TOKENS for log in logs]


def fork_of(original, number, style="unmarked", rows=None, **more):
    fork = Transcript(original.home, number, now_ms=original.now_ms + 5000, **more)
    if "queued" in style:
        fork.bare("queue-operation", operation="enqueue")
    for row in rows or original.rows:
        changes = {} if "old id" in style else {"sessionId": fork.id}
        if "named" in style and row["type"] == "assistant":
            changes["requestSessionId"] = row.get("requestSessionId", original.id)
        fork.copy([row], **changes)
    return fork.whole_turn()


@pytest.mark.parametrize("number", [1, 9])
@pytest.mark.parametrize("style", ["unmarked", "queued", "old id", "queued, old id", "named"])
def test_a_fork_counts_only_its_own_turns(tmp_path, style, number):
    original = Transcript(tmp_path, 5).whole_turn().whole_turn()
    fork = fork_of(original, number, style)
    assert inputs(original, fork) == [2, 1]
    assert fork.read().reader.session.id == fork.id
    original.whole_turn(after=100)
    assert sum(inputs(original, fork)) == 4
    assert style == "unmarked" or inputs(original, fork) == [3, 1]


@pytest.mark.parametrize("style", ["queued", "named"])
def test_a_fork_that_is_read_while_it_is_written(tmp_path, style):
    fork = fork_of(Transcript(tmp_path, 5).whole_turn().whole_turn(), 1, style)
    whole, lines = fork.read(), fork.path.read_bytes().splitlines(keepends=True)
    fork.path.write_bytes(b"".join(lines[:3]))
    followed = fork.read()
    fork.path.write_bytes(b"".join(lines))
    assert followed.read().spans() == whole.spans()


def test_forks_of_forks_whose_original_is_gone(tmp_path):
    original = Transcript(tmp_path, 5).whole_turn()
    first = fork_of(original, 3)
    second, third = fork_of(first, 2), fork_of(original, 1)
    assert sum(inputs(original, first, second, third)) == 4
    uid = original.read().turns[0].uid
    original.path.unlink()
    assert sum(inputs(first, second, third)) == 4
    assert [turn.uid for log in (first, second, third) for turn in log.read().turns].count(uid) == 1


def test_a_fork_that_starts_at_a_compaction(tmp_path):
    original = Transcript(tmp_path, 5).whole_turn()
    kept = len(original.rows)
    original.system("compact_boundary", 5).say("Summary", isCompactSummary=True).whole_turn()
    fork = fork_of(original, 1, rows=original.rows[kept:])
    assert inputs(original, fork) == [2, 1]
    assert not any(call.compaction_id for call in fork.read().chats)


@pytest.mark.parametrize("style", ["named", "old id"])
def test_a_fork_in_another_projects_folder(tmp_path, style):
    original = Transcript(tmp_path, 5).whole_turn()
    assert inputs(original, fork_of(original, 1, style, project="-home-dev-worktree")) == [1, 1]


@pytest.mark.parametrize("agent", ["aside_question-12ab", "a12ab"])
def test_a_subagent_that_replays_its_parent(tmp_path, agent):
    parent = Transcript(tmp_path).whole_turn()
    child = Transcript(tmp_path, agent=agent, now_ms=parent.now_ms)
    read = child.copy(parent.rows, isSidechain=True, agentId=agent, requestId="another").whole_turn().read()
    assert (len(read.turns), inputs(parent, child)) == (1, [1, 1])


def test_a_gateways_constant_id_does_not_make_a_forks_answers_copies(tmp_path):
    original = Transcript(tmp_path, 5).say().answer(id="chat", requestId=None)
    fork = fork_of(original, 1).say(after=5).answer(id="chat", requestId=None)
    assert fork.read().tokens == (300, 30)


def test_an_early_resume_that_gave_copied_answers_new_rows(tmp_path):
    original = Transcript(tmp_path, 5).whole_turn()
    renewed = [row | {"uuid": f"new-{row['uuid']}", "requestId": None} for row in original.rows[1:]]
    assert sum(inputs(original, fork_of(original, 1, rows=[original.rows[0], *renewed]))) == 2


def test_history_that_is_written_again_is_counted_once(tmp_path):
    log = Transcript(tmp_path).whole_turn().whole_turn()
    log.copy(log.rows[:]).whole_turn().copy(log.rows[-2:])
    assert (inputs(log), len(log.read().turns)) == ([3], 3)


@pytest.mark.parametrize("name", ["notes.txt", "copy of it.jsonl", f"{session_id(7)}.jsonl"])
@pytest.mark.parametrize("style", [None, "old id"])
def test_a_renamed_copy_is_the_same_session(tmp_path, name, style):
    log = Transcript(tmp_path).whole_turn()
    log = fork_of(log, 2, style) if style else log
    copy = shutil.copy(log.path, log.path.with_name(name))
    [found] = logs_in(copy)
    first, second = log.read(), Read(found)
    assert first.reader.session == second.reader.session
    assert first.spans() == second.spans() != []


def test_each_of_many_forks_is_compared_once(tmp_path, monkeypatch):
    original = Transcript(tmp_path, 50).whole_turn()
    forks = [fork_of(original, number, "queued") for number in range(1, 13)]
    opened, lines_of = [], copies.lines_of
    monkeypatch.setattr(copies, "lines_of", lambda path: opened.append(path) or lines_of(path))
    assert inputs(original, *forks) == [1] * 13
    assert len(opened) == 13
    assert inputs(fork_of(original.whole_turn(), 20, "queued"), original, forks[0].whole_turn()) == [1, 2, 2]


def test_a_stale_copy_of_the_original_takes_no_rows_from_it(tmp_path):
    original = Transcript(tmp_path, 5).whole_turn()
    shutil.copy(original.path, original.path.with_name("backup.jsonl"))
    fork = fork_of(original, 1)
    assert sum(inputs(original.whole_turn(after=100), fork)) == 3
