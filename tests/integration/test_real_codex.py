"""Every capture of Codex through `backfill`, and the real Codex with the exporter watching."""

import csv
import time

import pytest

from tests.support.agents import drive, home_of
from tests.support.checks import call
from tests.support.logs import SHARED
from tests.support.programs import Exporter, cvp, until
from tests.support.sink import Sink, attributes, identities

pytestmark = [pytest.mark.integration, pytest.mark.timeout(120)]

NEVER_LOGGED = {"captures/v0.139_direct_kill_resume": {"input_tokens": 1174, "output_tokens": 22}}  # killed before


def test_backfill_agrees_with_every_capture(monkeypatch):
    rows = list(csv.DictReader((SHARED / "codex/expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) > 50
    for row in rows:
        with Sink() as sink:
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)
            call("backfill", SHARED / "codex" / row["home"], "--locks", "trust")
        steps = {span.span_id for span in sink.named("step")}
        assert len({span.span_id for span in sink.spans}) == len(sink.spans), row["home"]
        assert {span.parent_span_id for span in sink.spans} <= {span.span_id for span in sink.spans} | {b""}
        found = {
            "turns": len(sink.named("invoke_agent codex")),
            "steps": len(steps),
            "tool_calls": sum(span.parent_span_id in steps for span in sink.named("execute_tool")),
        }
        for kind in "input_tokens", "output_tokens":
            found[kind] = tokens_of(sink, [kind])
        lost = NEVER_LOGGED.get(row["home"], {})
        assert found == {name: int(row[name]) - lost.get(name, 0) for name in found}, row["home"]


def tokens_of(sink, kinds=("input_tokens", "output_tokens")):
    return sum(attributes(chat).get(f"gen_ai.usage.{kind}", 0) for chat in sink.named("chat") for kind in kinds)


def watch(scenario, folder, sink):
    """Every scrape while the scenario ran, and the last. Codex's home does not exist at the start."""
    home, seen = home_of("codex", folder), []
    with Exporter("run", "--state-dir", folder / "state", env={"CODEX_HOME": home}) as exporter:
        with drive("codex", folder, scenario) as codex:
            while codex.process.poll() is None:
                seen.append(exporter.scrape())
                time.sleep(0.05)
            assert codex.process.returncode == 0, codex.output
        until(lambda: not exporter.scrape().all("cvp_turn_info"), 5)
        with Sink() as stored:
            cvp("backfill", home, "--locks", "trust", env=stored.env)
        until(lambda: len(sink.spans) >= len(stored.spans))
        assert (len(sink.spans), identities(sink.spans)) == (len(stored.spans), identities(stored.spans))
        until(lambda: exporter.scrape()("cvp_tokens_total", agent="codex") == tokens_of(stored), 20)
        last = exporter.scrape()
        assert last("cvp_log_errors_total") == 0
    assert len({scrape("cvp_turn_remaining_seconds") for scrape in seen}) > 3
    return seen, last


def test_tools(tmp_path, sink):
    seen, last = watch("tools", tmp_path, sink)
    assert {"thinking", "tool"} <= {
        sample.labels["phase"] for scrape in seen for sample in scrape.all("cvp_turn_info", agent="codex")
    }
    assert last("cvp_tokens_total", agent="codex") == 4720 + 90
    assert (len(sink.named("execute_tool")), len(sink.named("execute_tool exec_command"))) == (6, 2)


def test_subagent(tmp_path, sink):
    seen, _ = watch("subagent_fork", tmp_path, sink)
    assert any(scrape("cvp_turn_info", origin="subagent") for scrape in seen)
    (spawn,) = sink.named("execute_tool spawn_agent")
    assert [link.span_id for span in sink.spans for link in span.links] == [spawn.span_id]


def test_kill(tmp_path, sink):
    _, last = watch("kill", tmp_path, sink)
    assert [last("cvp_turns_total", reason=reason) for reason in ("completed", "interrupted")] == [1, 1]


def test_revert(tmp_path, sink):
    _, last = watch("revert", tmp_path, sink)
    assert (last("cvp_turns_total", reason="completed"), last("cvp_turns_total")) == (3, 3)
