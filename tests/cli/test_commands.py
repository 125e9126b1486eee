import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from cvp_exporter.cli.main import main
from tests.support.checks import call
from tests.support.logs import CAPTURES, FIXTURES, Log, capture, simulated, write


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["backfill", CAPTURES / "todo"], "OTEL_EXPORTER_OTLP_ENDPOINT"),
        (["evaluate", "no-such-home"], "no-such-home does not exist"),
        (["evaluate", FIXTURES / "README.md"], "is no session log"),
        (["evaluate", CAPTURES / "plain"], "No turn can be scored"),
        (["replay", CAPTURES / "plain", "--out", capture("plain")], "named like an agent's log"),
        (["train", CAPTURES / "todo", "--out", FIXTURES], "not a model's folder"),
        (["train", CAPTURES / "plain", "--out", "unwritten"], "training needs 200"),
        (["model", "rebuild", "--state-dir", "no-such-state"], "There is no state"),
        (["run", "--listen", "10464"], "not HOST:PORT"),
    ],
)
def test_a_mistake_gets_its_cause(arguments, cause):
    assert cause in call(*arguments, code=1).output


def test_a_trained_model_beats_the_table_and_evaluation_admits_the_overlap(tmp_path):
    write(simulated(home := tmp_path / "home", turns=215))
    call("train", home, "--out", tmp_path / "a")
    result = call("evaluate", home, "--json", "--model", tmp_path / "a")
    report = json.loads(result.stdout)
    assert report["fitted_turns"] == report["scored_turns"] > 200
    assert "was fitted on" in result.stderr
    assert report["overall"]["forecast"]["log_error"] < report["overall"]["survival_table"]["log_error"]


@pytest.mark.parametrize("name", ["doctor", "report", "top --once", "status", "backfill", "evaluate", "train --out m"])
def test_a_home_whose_path_is_not_utf8_gives_no_traceback(tmp_path, sink, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Log(home := tmp_path / os.fsdecode(b"caf\xe9"), "s").whole_turn().path.parent.rename(home / "sessions" / home.name)
    for given in home, home / home.name:
        result = CliRunner().invoke(main, [*name.split(), str(given)], catch_exceptions=False)
        assert ("does not exist" in result.output) is (given != home)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cvp_exporter", "--help"], capture_output=True, text=True
    )
    assert "backfill" in done.stdout
    assert not [name for name in ("numpy", "msgspec", "rich", "opentelemetry", "aiohttp") if name in done.stderr]
