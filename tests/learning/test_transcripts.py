import json
import os
import subprocess

import pytest

from models.transcripts import Repository, repositories, unpack
from tests.support.logs import logs_in

SESSION = "0a1b2c3d-0000-4000-8000-00000000000"


def claude_log(rows, session=f"{SESSION}1"):
    row = {"parentUuid": None, "type": "user", "sessionId": session, "timestamp": "2026-01-02T03:04:05Z"}
    return f"{json.dumps(row | {'uuid': 'u', 'message': {'role': 'user', 'content': 'Hello'}})}\n" * rows


def codex_log(session):
    return json.dumps({"timestamp": "2026-01-02T03:04:05Z", "type": "session_meta", "payload": {"id": session}}) + "\n"


@pytest.mark.integration
def test_the_longest_copy_up_to_the_pinned_time_becomes_a_home(tmp_path):
    (origin := tmp_path / "host/ada/shop").mkdir(parents=True)

    def commit(day, **logs):
        for name, text in logs.items():
            (origin / f"{name}.jsonl").write_text(text)
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"2026-01-{day}T00:00:00Z")
        for command in "init -q -b entire/checkpoints/v1", "add .", "-c user.name=a -c user.email=a@b commit -qm c":
            subprocess.run(["git", *command.split()], cwd=origin, env=os.environ | dates, check=True)

    commit(10, full=claude_log(3), rollout=codex_log(f"{SESSION}2"), stray=codex_log("../../x"), other='{"a": 1}\n')
    commit(11, full=claude_log(2))
    commit(20, full=claude_log(9))
    unpack(Repository("ada/shop", "train", "2026-01-11T00:00:00Z", "MIT"), tmp_path, (tmp_path / "host").as_uri())
    written = {path.name: path.read_text() for path in (tmp_path / "train/ada").rglob("*.jsonl")}
    assert written == {
        f"{SESSION}1.jsonl": claude_log(3),
        f"rollout-2026-01-02T03-04-05-{SESSION}2.jsonl": codex_log(f"{SESSION}2"),
    }
    assert {log.agent for log in logs_in(tmp_path / "train/ada")} == {"claude-code", "codex"}


def test_no_owner_is_in_both_parts():
    parts = {(each.owner, each.part) for each in repositories()}
    assert len(parts) == len(dict(parts))
