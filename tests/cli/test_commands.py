import json
import subprocess
import sys

import pytest

from cvp_exporter.clock import wall_clock
from cvp_exporter.forecast.model import Model
from tests.support.checks import call
from tests.support.logs import CAPTURES, FIXTURES, Log, capture, simulated, write
from tests.support.programs import cvp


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
        (["model", "rebuild"], "There is no state"),
        (["run", "--listen", "10464"], "not HOST:PORT"),
    ],
)
def test_a_mistake_gets_its_cause(arguments, cause):
    assert cause in call(*arguments, code=1).output


def test_training_is_reproducible_and_evaluation_admits_the_overlap(tmp_path):
    write(simulated(home := tmp_path / "home", turns=215))
    for name in "ab":
        call("train", home, "--out", tmp_path / name, "--seed", 3)
    assert Model.load(tmp_path / "a").id == Model.load(tmp_path / "b").id
    result = call("evaluate", home, "--json", "--model", tmp_path / "a")
    report = json.loads(result.stdout)
    assert report["fitted_turns"] == report["scored_turns"] > 200
    assert "was fitted on" in result.stderr
    assert report["overall"]["forecast"]["log_error"] < report["overall"]["survival_table"]["log_error"]


def test_top_reads_the_logs_itself_and_keeps_their_text_inert(tmp_path):
    now_ms = wall_clock() - 20_000
    Log(tmp_path, "parent", now_ms).start("\x1b[2J[bold]Hi").reply().call("[red]x\x1b]0;y")
    Log(tmp_path, "child", now_ms, parentSession="parent", origin="subagent").start().reply().call("ask_user_question")
    Log(tmp_path, "old").whole_turn()
    sessions = json.loads(call("top", tmp_path, "--json").stdout)["sessions"]
    assert [(each["id"], each["phase"], each["title"]) for each in sessions] == [
        ("child", "waiting", None),
        ("parent", "tool", None),
        ("old", "done", None),
    ]
    _, parent, child, old, _ = cvp(
        "top", tmp_path, "--once", "--show-titles", env={"COLUMNS": "120"}
    ).stdout.splitlines()
    assert ("[bold]Hi" in parent, "calling [red]x" in parent, "\x1b" in parent, " left" in parent) == (
        True,
        True,
        False,
        True,
    )
    assert ("└" in child, "waiting for you" in child, "took 14s" in old) == (True, True, True)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cvp_exporter", "--help"], capture_output=True, text=True
    )
    assert "backfill" in done.stdout
    assert not [name for name in ("numpy", "msgspec", "rich", "opentelemetry", "aiohttp") if name in done.stderr]
