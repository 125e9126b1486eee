import csv
import io
import json
import os
import shutil
import time
from datetime import datetime
from functools import partial

import pytest
from click.testing import CliRunner

from cvp_exporter.cli.report import command
from cvp_exporter.errors import UserError
from cvp_exporter.offline import update
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.lines import LineReader
from cvp_exporter.sources.reader import LogReader
from tests.support.logs import Log, simulated, write
from tests.support.programs import cvp

DAY_MS = 86_400_000


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name in "HOME", "DSH_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME":
        monkeypatch.setenv(name, str(tmp_path / name.lower()))

    def run(*arguments):
        arguments = *map(str, arguments), "--state-dir", str(tmp_path / "state")
        return CliRunner().invoke(command, arguments, catch_exceptions=False)

    return run


@pytest.fixture
def total(run):
    return lambda *arguments: json.loads(run(*arguments, "--json").stdout)["total"]


def test_the_three_formats_say_the_same(run, tmp_path):
    Log(tmp_path / "h", "a", cwd="/x/=商店").whole_turn().whole_turn(think=40)
    Log(tmp_path / "h", "b", cwd="/x/api").start().reply(model="mine").end()
    arguments = tmp_path / "h", "--by", "workspace"
    assert (table := run(*arguments)).stdout.splitlines() == [
        "Workspace  Turns  Steps  Calls  Input  Cached  Output      Cost  In model  In tools  Waiting",
        "=商店          2      6      4    600      0%      60    <$0.01    2m 12s        4s       0s",
        "api            1      1      0    100      0%      10  unpriced        2s        0s       0s",
        "---------  -----  -----  -----  -----  ------  ------  --------  --------  --------  -------",
        "Total          3      7      4    700      0%      70    >$0.00    2m 14s        4s       0s",
    ]
    assert "110 tokens that have no price (mine)" in table.stderr
    shop, api = json.loads(run(*arguments, "--json").stdout)["rows"]
    assert shop == {
        "workspace": "=商店",
        "turns": 2,
        "steps": 6,
        "tool_calls": 4,
        "input_tokens": 600,
        "output_tokens": 60,
        "cache_read_tokens": 0,
        "cache_write_tokens": 0,
        "cost_usd": 0.0001008,
        "unpriced_tokens": 0,
        "model_s": 132,
        "tool_s": 4,
        "waiting_s": 0,
        "subagent_s": 0,
    }
    assert api["cost_usd"] is None
    first, second = csv.DictReader(io.StringIO(run(*arguments, "--csv").stdout))
    assert first == {name: str(value) for name, value in shop.items()} | {"workspace": "'=商店"}
    assert second["cost_usd"] == ""


def test_days_are_local_and_each_call_belongs_to_its_own(tmp_path):
    before_midnight = datetime.fromisoformat("2026-10-25T23:59:58+01:00")  # the end of a day of 25 hours
    Log(tmp_path / "h", now_ms=round(before_midnight.timestamp() * 1000)).start().work(think=4).reply().end()

    def days(*more):
        arguments = "report", tmp_path / "h", "--json", "--state-dir", tmp_path / "state", *more
        rows = json.loads(cvp(*arguments, env={"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}).stdout)["rows"]
        return [(row["day"], row["turns"], row["input_tokens"]) for row in rows]

    assert days() == [("2026-10-25", 1, 100), ("2026-10-26", 0, 100)]
    assert days("--since", "2026-10-25", "--until", "2026-10-25") == [("2026-10-25", 1, 100)]


def test_since_yesterday(total, tmp_path):
    for name, days in ("old", 3), ("new", 0.5):
        Log(tmp_path / "dsh_home", name, now_ms=round(time.time() * 1000 - days * DAY_MS)).whole_turn()
    assert (total()["turns"], total("--since", "yesterday")["turns"]) == (2, 1)


def test_a_named_home_is_reported_alone_also_when_it_is_gone(total, tmp_path):
    log = Log(tmp_path / "work", "shared").whole_turn()
    shutil.copytree(tmp_path / "work", tmp_path / "work2")
    log.whole_turn()
    Log(tmp_path / "disk", "linked").whole_turn(steps=0)
    (tmp_path / "work/sessions/more").symlink_to(tmp_path / "disk/sessions/--project--")
    for _ in range(2):
        assert [total(tmp_path / home)["steps"] for home in ("work", "work2")] == [7, 3]
        assert (total(log.path)["steps"], total()["steps"], total("--agents", "codex")["steps"]) == (6, 7, 0)
        for home in "work", "work2", "disk":
            shutil.rmtree(tmp_path / home, ignore_errors=True)
    with pytest.raises(UserError, match="does not exist"):
        total(tmp_path / "wrok")


def test_the_state_holds_no_text_or_path(total, tmp_path):
    log = Log(tmp_path / "MARKER-home", cwd="/MARKER/shop").start("MARKER").work(command="MARKER")
    log.reply(text="MARKER").call("MARKER").result(text="MARKER", failed=True).end()
    assert total(tmp_path / "MARKER-home")["tool_calls"] == 2
    assert not [path for path in (tmp_path / "state").iterdir() if b"MARKER" in path.read_bytes()]


def test_only_logs_that_changed_are_read_again(total, tmp_path, monkeypatch):
    logs = [Log(tmp_path / "dsh_home", name).whole_turn() for name in "abc"]
    assert total()["turns"] == 3
    opened, read = set(), LogReader.read
    monkeypatch.setattr(LogReader, "read", lambda reader, *more: opened.add(reader.path) or read(reader, *more))
    logs[1].whole_turn()
    assert (total()["turns"], opened) == (4, {str(logs[1].path)})


@pytest.mark.parametrize("agent", SOURCES)
def test_a_large_log_is_taken_up_where_it_was_left(run, total, tmp_path, monkeypatch, agent):
    monkeypatch.setattr("cvp_exporter.sources.reader.BOOKMARK_FROM_BYTES", 0)
    monkeypatch.setattr("cvp_exporter.sources.reader.LineReader", partial(LineReader, window_bytes=2048))
    blocks, read = [], LogReader.read
    monkeypatch.setattr(LogReader, "read", lambda *arguments: blocks.append(1) or read(*arguments))
    flushes = simulated(tmp_path / "h", turns=12, agent=agent)
    for part in flushes[: len(flushes) // 2], flushes[len(flushes) // 2 : -3], flushes[-3:]:
        write(part)
        blocks.clear()
        taken_up = total(tmp_path / "h")
    blocks_taken_up = len(blocks)
    shutil.rmtree(tmp_path / "state")
    assert taken_up == total(tmp_path / "h")
    assert taken_up["turns"] == 12
    assert blocks_taken_up < len(blocks) / 4


def test_a_running_turn_is_left_open_and_its_work_so_far_counts(run, total, tmp_path):
    log = Log(tmp_path / "dsh_home", now_ms=round(time.time() * 1000) - 60_000).start().work().reply().call()
    assert "1 turn was left open" in run().stderr
    assert [total()[name] for name in ("turns", "steps", "tool_calls", "input_tokens")] == [0, 2, 2, 200]
    assert total("--locks", "trust")["turns"] == 1
    log.result().next_step()
    assert "1 turn was left open" in run().stderr
    log.reply().end()
    assert [total()[name] for name in ("turns", "steps", "tool_calls", "input_tokens")] == [1, 3, 2, 300]
    assert not run().stderr


def test_history_follows_the_price_file(total, tmp_path):
    Log(tmp_path / "dsh_home").whole_turn()
    at_list_price = total()["cost_usd"]
    shutil.rmtree(tmp_path / "dsh_home")
    for rate in 1000, 2000:
        (tmp_path / "prices.toml").write_text(f'["deepseek-*"]\ninput = {rate}\noutput = 0')
        assert total("--prices", tmp_path / "prices.toml")["cost_usd"] == 300 * rate / 1e6
    assert total()["cost_usd"] == at_list_price


def test_a_turn_that_both_the_exporter_and_report_store_counts_once(rig, total):
    log = Log(rig.home)
    rig.start()
    rig.at(log.start(after=1).work().now_ms)
    assert total(rig.home)["input_tokens"] == 100
    rig.at(log.work().reply().end().now_ms).wait(5)
    rig.at(log.whole_turn().now_ms).stop()
    shutil.rmtree(rig.home)  # so the rest is the exporter's alone
    assert [total(rig.home)[name] for name in ("turns", "steps", "input_tokens")] == [2, 6, 600]


def test_workers_give_the_same_sums_and_a_bad_log_costs_only_itself(run, tmp_path, monkeypatch, caplog):
    for name in "abcde":
        log = Log(tmp_path / "dsh_home", name).whole_turn()
    log.path.write_bytes(b"nonsense\n")
    monkeypatch.setattr(update, "PARCEL_BYTES", 1)
    report = json.loads(run("--json", "--by", "session").stdout)
    assert [(row["session"], row["input_tokens"]) for row in report["rows"]] == [(name, 300) for name in "abcd"]
    assert os.path.join("e", log.path.name) in caplog.text


def test_no_history_is_no_error_but_wrong_options_are(run, total):
    assert (run().stdout, total()["cost_usd"]) == ("There are no turns to report.\n", 0)
    assert "not before" in run("--since", "today", "--until", "yesterday").stderr
    assert run("--json", "--csv").exit_code == 2


def test_keys_may_be_listed_and_a_typed_format_beats_a_variables(run, monkeypatch):
    monkeypatch.setenv("CVP_JSON", "true")
    assert run("--by", "model,day", "--by", "agent", "--by", "day", "--csv").stdout.startswith("model,day,agent,turns")
    assert "'days' is not one of" in run("--by", "model,days").stderr


def test_a_repeat_with_a_new_turn_loads_nothing_heavy(tmp_path):
    log = Log(tmp_path / "h")
    for _ in range(2):
        log.whole_turn()
        done = cvp("report", tmp_path / "h", "--state-dir", tmp_path / "state", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sqlite3" in loaded
    assert not loaded & {"numpy", "genai_prices", "asyncio", "rich.console", "multiprocessing"}
