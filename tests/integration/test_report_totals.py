import csv
import json
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path

import pytest
from click.testing import CliRunner

from cvp_exporter.cli.report import command
from cvp_exporter.offline.archive import Archive
from cvp_exporter.store.database import in_memory
from cvp_exporter.store.history import History
from cvp_exporter.store.writes import Writes
from cvp_exporter.turns.fold import PLAIN
from cvp_exporter.usage.prices import Prices
from tests.support.logs import SHARED, logs_in

pytestmark = pytest.mark.integration

FIGURES = {"cache_read": "cache_read_tokens", "cache_write": "cache_write_tokens"} | {
    name: name for name in ("turns", "steps", "tool_calls", "input_tokens", "output_tokens")
}
# The scripted model knows these numbers, but the logs do not hold them.
NOT_LOGGED = {
    "claude": {"captures/v2.1.50_[!t]*": ["output_tokens"], "captures/v2.1.50_tools": ["output_tokens"]},
    "codex": {
        "captures/v0.139_*": ["cache_write_tokens"],
        "captures/v0.98_*": ["cache_write_tokens"],
        "captures/v0.139_direct_kill_resume": ["input_tokens", "output_tokens", "cache_read_tokens"],
    },
}


@pytest.mark.parametrize("agent", ["dsh", "claude", "codex"])
def test_report_agrees_with_the_counts_of_every_captured_home(agent, tmp_path):
    """With one state for all, so that each home is also shown to be reported alone."""
    differences = {}
    with (SHARED / agent / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:
        arguments = [str(SHARED / agent / row["home"]), "--json", "--locks", "trust", "--state-dir", str(tmp_path)]
        report = json.loads(CliRunner().invoke(command, arguments, catch_exceptions=False).stdout)
        total = report["total"] | {"turns": report["total"]["turns"] + report["open_turns"]}
        expected = {figure: int(row[column]) for column, figure in FIGURES.items() if column in row}
        expected["turns"] += int(row.get("open", 0))
        for homes, figures in NOT_LOGGED.get(agent, {}).items():
            for figure in figures if fnmatch(row["home"], homes) else ():
                assert total[figure] <= expected.pop(figure, total[figure])
        if wrong := {name: (total[name], count) for name, count in expected.items() if total[name] != count}:
            differences[row["home"]] = wrong
    assert len(rows) > 20
    assert differences == {}


@pytest.mark.parametrize("agent", ["dsh", "claude", "codex"])
def test_reports_while_a_log_grows_leave_nothing_that_one_at_its_end_would_not(agent, tmp_path):
    prices = Prices()

    def total(path, parts):
        with closing(in_memory()) as db:
            history = History(Writes(db), prices)
            for content in parts:
                path.write_bytes(content)
                list(Archive(history, PLAIN, lambda problem: None).sync(logs_in(path)))
                assert history.writes.commit()
            return history.report().total

    logs = logs_in(SHARED / agent / "captures")
    assert len(logs) > 20
    for log in logs:
        path, content = tmp_path / Path(log.path).name, Path(log.path).read_bytes()
        parts = [content[: len(content) * part // 12] for part in range(1, 13)]
        assert total(path, parts) == total(path, [content]), log.path
