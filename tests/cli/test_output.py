import os
import subprocess
from pathlib import Path

import pytest

from cvp_exporter.cli.output import as_text, plain, replacing, say_left_open
from cvp_exporter.errors import UserError
from tests.support.logs import Log
from tests.support.programs import COMMAND, environment


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_standard_output_is_written_where_it_stands(name, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.write(1, b"before\n")
    with replacing(Path(name)) as file:
        file.write("result\n")
    os.write(1, b"after\n")
    assert (capfd.readouterr().out, os.listdir()) == ("before\nresult\nafter\n", [])


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("my\u3000app\xa0می\u200cرود", "my\u3000app\xa0می\u200cرود"),
        ("a\x1b[2J\u202e\n", "a\ufffd[2J\ufffd\ufffd"),
        (" =1;@2;a-b", "' =1;'@2;a-b"),
        ("\uff1d1", "'\uff1d1"),
    ],
)
def test_a_name_stays_whole_and_acts_on_no_terminal_or_spreadsheet(name, cell):
    assert as_text(plain(name)) == cell


def test_any_descriptor_that_is_named_keeps_what_it_holds(tmp_path):
    (path := tmp_path / "all.csv").write_text("before\n")
    with path.open("a") as held, replacing(Path(f"/dev/fd/{held.fileno()}")) as file:
        file.write("result\n")
    assert path.read_text() == "before\nresult\n"


def test_a_file_is_replaced_whole_or_not_at_all_and_stays_private(tmp_path):
    (path := tmp_path / "1").write_text("old")
    path.chmod(0o600)
    with pytest.raises(ZeroDivisionError), replacing(path) as file:
        file.write(f"new{1 / 0}")
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["1"])
    with replacing(path) as file:
        file.write("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("log", ["session.v4.jsonl.zstd", "a.jsonl", "rollout.jsonl.zst"])
def test_no_log_is_overwritten_even_through_a_link(log, tmp_path):
    (tmp_path / log).write_text("rows")
    (tmp_path / "out.csv").symlink_to(log)
    for name in log, "out.csv":
        with pytest.raises(UserError, match="named like an agent's log"), replacing(tmp_path / name):
            pass
    assert (tmp_path / log).read_text() == "rows"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux")
def test_a_full_disk_is_named():
    with pytest.raises(UserError, match="/dev/full cannot be written: No space"), replacing(Path("/dev/full")) as file:
        file.write("result")


def test_open_turns_are_counted_on_standard_error(capsys):
    for turns in range(3):
        say_left_open(turns)
    assert [line.partition(" left open")[0] for line in capsys.readouterr().err.splitlines()] == [
        "1 turn was",
        "2 turns were",
    ]


def test_replay_appends_to_a_redirected_file(tmp_path):
    Log(tmp_path / "home").start().reply(7).end()
    (path := tmp_path / "all.csv").write_text("earlier\n")
    with path.open("a") as file:
        command = [*COMMAND, "replay", tmp_path / "home", "--out", "/dev/stdout", "--events", "-"]
        subprocess.run(command, stdout=file, env=environment(), check=True)
    assert [line.split(",")[0] for line in path.read_text().splitlines()] == ["earlier", "session", "s1", "time_ms"]
