import json
import logging

import pytest

from cvp_exporter.cli.main import main
from tests.support.checks import call
from tests.support.logs import Log


@pytest.fixture
def options(tmp_path, monkeypatch):
    """What a command would be called with, given this file."""
    monkeypatch.delenv("CVP_LISTEN")
    monkeypatch.delenv("CVP_STATE_DIR")

    def parse(text, name, *arguments):
        (path := tmp_path / "cvp.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        with main.make_context("cvp-exporter", [name]) as root:
            command = main.get_command(root, name)
            return command.make_context(name, ["--config", str(path), *arguments], root).params

    return parse


def test_a_file_sets_options_of_every_kind_with_paths_from_its_folder(options, tmp_path):
    given = options(
        """
        homes = ["a", "/b"]
        agents = "dsh"
        state_dir = "state"
        cool-down = 5
        no-rebuild = true
        allow-host = ["x", "y"]
        since = 2026-01-31  # of another command
        """,
        "run",
    )
    assert [str(home) for home in given["homes"]] == [str(tmp_path / "a"), "/b"]
    assert [given[name] for name in ("agents", "state_dir", "cool_down", "rebuild", "allow_host")] == [
        ("dsh",),
        tmp_path / "state",
        5,
        False,
        ("x", "y"),
    ]


def test_the_command_line_beats_variables_which_beat_a_commands_table_and_then_the_top(options, monkeypatch):
    text = 'listen = "top:1"\n[run]\nlisten = "table:1"'
    assert [options(text, name)["listen"] for name in ("demo", "run")] == ["top:1", "table:1"]
    monkeypatch.setenv("CVP_LISTEN", "variable:1")
    assert options(text, "run")["listen"] == "variable:1"
    assert options(text, "run", "--listen", "line:1")["listen"] == "line:1"


def test_a_token_in_a_variable_beats_the_files(options, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("from file\n")
    assert options('token-file = "token"', "run")["token"] == "from file"
    monkeypatch.setenv("CVP_TOKEN", "from variable")
    assert options('token-file = "token"', "run")["token"] == "from variable"


def test_the_file_may_be_named_before_the_command_or_by_a_variable(tmp_path, monkeypatch):
    Log(tmp_path / "home").whole_turn()
    (path := tmp_path / "cvp.toml").write_text('homes = "home"\nstate-dir = "s"\n[report]\njson = true')
    assert json.loads(call("--config", path, "report").stdout)["total"]["turns"] == 1
    monkeypatch.setenv("CVP_CONFIG", str(path))
    assert json.loads(call("report").stdout)["total"]["turns"] == 1
    path.write_text('[model.list]\nmodel = "no-such-model"')
    assert "no-such-model" in call("model", "list", code=1).output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('lisen = "x"', "no option 'lisen'. Did you mean listen?"),
        ("[rnu]\npoll = true", "[rnu] is no command"),
        ("[doctor]\npoll = true", "no option 'doctor.poll'"),
        ('poll = "yes"', "'poll' must be true or false"),
        ("cool-down = true", "'cool-down' must be a number"),
        ("seed = 1.5", "'seed' must be a whole number"),
        ("homes = [1]", "'homes' must be a string"),
        ('listen = ["a", "b"]', "'listen' must be a string"),
        ('locks = "always"', "'locks' is invalid: 'always' is not one of"),
        ("listen = ", "is not TOML in UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, cause):
    path = tmp_path / "cvp.toml"
    if text is not None:
        path.write_text(text)
    output = call("doctor", "--config", path, code=1).output
    assert cause in output
    assert str(path) in output


def test_only_an_unknown_variable_gets_a_warning(options, monkeypatch, caplog):
    for name in "CVP_LISEN", "CVP_LLM_API_KEY", "CVP_TLS_CERT", "CVP_HOMES", "CVP_EXPORTER_SERVICE_HOST":
        monkeypatch.setenv(name, "SECRET")
    with caplog.at_level(logging.WARNING):
        options("", "doctor")
    assert caplog.messages == ["The variable CVP_LISEN is unknown, and is ignored. Did you mean CVP_LISTEN?"]
