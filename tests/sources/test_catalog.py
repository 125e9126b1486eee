import logging
import os
import shutil

import pytest

from cvp_exporter.sources.catalog import SWEEP_POLLS, Catalog
from cvp_exporter.sources.dsh.homes import find_logs, folder_for
from cvp_exporter.sources.dsh.peek import peek
from tests.support.logs import CAPTURES, Folded, Log


def age(home):
    for path in [home, *home.rglob("*")]:
        os.utime(path, (1e9, 1e9))


def test_a_home_its_sessions_folder_a_log_and_a_link_all_work(tmp_path):
    log = Log(home := tmp_path / "我的 home")
    (tmp_path / "link").symlink_to(home)
    for given in [home], [home / "sessions"], [log.path], [tmp_path / "link"], [home, tmp_path / "link"]:
        assert [found.path for found in find_logs(given, pytest.fail)] == [str(log.path.resolve())]


def test_the_highest_generation_wins_and_other_files_are_ignored(tmp_path):
    folder = Log(tmp_path).path.parent
    for name in "session.jsonl", "session.v10.jsonl", "session.v11.jsonl.zstd.0123456789ab.tmp", "session.v012.jsonl":
        (folder / name).touch()
    assert [found.version for found in find_logs([tmp_path], pytest.fail)] == [10]


def test_a_missing_home_is_waited_for(tmp_path, caplog):
    catalog = Catalog([tmp_path / "later"], pytest.fail)
    with caplog.at_level(logging.INFO):
        assert catalog.poll() == catalog.poll() == set()
    assert caplog.text.count("does not exist yet") == 1
    (tmp_path / "later").mkdir()
    assert catalog.poll() == set()
    log = Log(tmp_path / "later")
    assert catalog.poll() == {str(log.path.parent)}
    shutil.rmtree(tmp_path / "later")
    assert catalog.poll() == {str(log.path.parent)}
    assert not catalog.logs


def test_a_dormant_log_that_resumes_or_migrates_is_found_within_one_sweep(tmp_path):
    logs = [Log(tmp_path, f"s{n}", version=3) for n in range(20)]
    age(tmp_path)
    (catalog := Catalog([tmp_path], pytest.fail)).poll()
    logs[3].start()
    shutil.copy(logs[7].path, logs[7].path.with_name("session.v4.jsonl.zstd"))
    changed = set().union(*(catalog.poll() for _ in range(SWEEP_POLLS)))
    assert changed == {str(logs[3].path.parent), str(logs[7].path.parent)}
    assert catalog.logs[str(logs[7].path.parent)].version == 4


def test_a_file_event_finds_a_new_session_at_once(tmp_path):
    Log(tmp_path)
    (catalog := Catalog([tmp_path], pytest.fail)).poll()
    log = Log(tmp_path, "new")
    assert catalog.touch([str(log.path), "/elsewhere/x"]) == {str(log.path.parent)}


def test_a_peek_never_hides_a_running_turn():
    logs = find_logs(CAPTURES.glob("**/sessions"), pytest.fail)
    idle = [log for log in logs if peek(log).between_turns]
    assert len(idle) > len(logs) / 2
    assert not [log for log in idle if Folded(log.path).fold.turn is not None]


def test_ids_are_escaped_as_dsh_does():
    assert folder_for("my app_v1.2é~😀") == "my~0020app_v1.2~00E9~007E~D83D~DE00"
