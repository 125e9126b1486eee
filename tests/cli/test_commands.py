import csv
import json
import shutil
import subprocess
import sys

import pytest

from cvp_exporter.clock import wall_clock
from cvp_exporter.forecast.model import Model
from tests.support.checks import call, check_backfill
from tests.support.logs import CAPTURES, FIXTURES, Log, capture, simulated, write
from tests.support.programs import cvp, free_port
from tests.support.sink import GrpcSink, attributes

EXPECTED = list(csv.DictReader((FIXTURES / "expected.tsv").read_text().splitlines(), delimiter="\t"))


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: row["home"])
def test_backfill_agrees_with_the_captures(row, sink, monkeypatch):
    check_backfill(FIXTURES / row["home"], row, sink, monkeypatch)


@pytest.mark.parametrize("name", [row["home"][9:] for row in EXPECTED if "subagent" in row["home"]] + ["workflow"])
def test_every_subagent_turn_links_to_its_own_call(name, sink):
    call("backfill", CAPTURES / name)
    calls = {span.span_id: span for span in sink.named(("execute_tool subagent", "execute_tool workflow"))}
    children = [span for span in sink.named("invoke_agent") if attributes(span)["cvp.turn.origin"] == "subagent"]
    assert sorted(link.span_id for child in children for link in child.links) == sorted(calls) != []


def test_backfill_in_several_processes_and_over_grpc(tmp_path, sink):
    write(simulated(tmp_path, turns=60))
    write(simulated(tmp_path, seed=1, turns=3))
    assert "spans of 63 turns" in cvp("backfill", tmp_path).stdout
    with GrpcSink() as other:
        cvp("backfill", tmp_path, env=other.env)
    assert sorted(span.span_id for span in other.spans) == sorted({span.span_id for span in sink.spans})


def test_backfill_leaves_a_running_turn_open(tmp_path, sink):
    Log(tmp_path, now_ms=wall_clock()).start().work()
    assert "may still be running" in call("backfill", tmp_path).output
    assert (len(sink.named("step")), sink.named("invoke_agent")) == (1, [])


def test_backfill_fails_unless_all_was_accepted(sink):
    sink.judge = lambda spans: 401
    assert "HTTP 401" in call("backfill", CAPTURES / "todo", code=1).output
    sink.judge = lambda spans: 400 if any(span.name == "invoke_agent dsh" for span in spans) else 200
    assert "refused 1 spans" in call("backfill", CAPTURES / "todo", code=1).output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["backfill", CAPTURES / "todo"], "OTEL_EXPORTER_OTLP_ENDPOINT"),
        (["evaluate", "no-such-home"], "no-such-home does not exist"),
        (["evaluate", FIXTURES / "README.md"], "is a dsh session log"),
        (["evaluate", CAPTURES / "plain"], "No turn can be scored"),
        (["replay", CAPTURES / "plain", "--out", capture("plain")], "named like a dsh log"),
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


def test_evaluate_gives_the_figures_of_the_replayed_rows(tmp_path):
    Log(home := tmp_path / "home", "<script>x").start().work(think=10).work(think=20).reply(30.5).end()
    call("replay", home, "--out", tmp_path / "rows.csv")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    errors = [float(row["remaining_s"]) - (62.5 - 5 * (n + 1)) for n, row in enumerate(rows)]
    overall = json.loads(call("evaluate", home, "--json", "--html", tmp_path / "page.html").stdout)["overall"]
    assert overall["forecast"]["bias_s"] == pytest.approx(sum(errors) / 12, abs=0.01)
    assert overall["forecast"]["mae_s"] == pytest.approx(sum(map(abs, errors)) / 12, abs=0.01)
    counted = [80, 80, *[7 * 11] * 4, *[6 * 14] * 6]  # steps left of the first guess, times the moving average
    assert overall["step_counting"]["bias_s"] == pytest.approx(sum(counted) / 12 - 30)
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<svg"), "<script" in page, "http" in page) == (4, False, False)
    assert "Step counting" in call("evaluate", home).stdout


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


def test_doctor(tmp_path, sink, monkeypatch):
    home = shutil.copytree(CAPTURES / "migrate_v0_to_v4", tmp_path / "home")
    assert "1 in format v0, 1 in format v4" in call("doctor", home).output
    Log(home, "broken").append(b"garbage" * 9)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    lines = call("doctor", home, tmp_path / "none", "--model", tmp_path, code=1).output.splitlines()
    failures = [(line.split()[1], lines[at + 1].split()[0]) for at, line in enumerate(lines) if line.startswith("FAIL")]
    assert failures == [(topic, "Fix:") for topic in ("log", "home", "model", "otlp")]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cvp_exporter", "--help"], capture_output=True, text=True
    )
    assert "backfill" in done.stdout
    assert not [name for name in ("numpy", "msgspec", "rich", "opentelemetry", "aiohttp") if name in done.stderr]
