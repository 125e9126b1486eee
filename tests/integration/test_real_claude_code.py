"""Claude Code's captures, and the real program beside the exporter. AGENTS_BIN is the folder that holds `claude`."""

import csv
import os
import sys
import time

import pytest

from tests.support.checks import call
from tests.support.logs import SHARED
from tests.support.programs import Exporter, Program, cvp, until
from tests.support.sink import Sink, attributes, identities

pytestmark = [pytest.mark.integration, pytest.mark.timeout(120)]

TOKENS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens",
}


def test_backfill_agrees_with_the_counts_of_every_capture(sink):
    with (SHARED / "claude/expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:
        sink.spans.clear()
        call("backfill", SHARED / "claude" / row["home"], "--locks", "trust")
        chats = [attributes(span) for span in sink.named("chat")]
        found = {column: sum(chat.get(name, 0) for chat in chats) for column, name in TOKENS.items()}
        spans = {"turns": "invoke_agent claude-code", "steps": "step", "tool_calls": "execute_tool"}
        found |= {column: len(sink.named(name)) for column, name in spans.items()}
        found["failed_requests"] = sum("error.type" in chat for chat in chats)
        if row["home"].startswith("captures/v2.1.50_") and "_tui_" not in row["home"]:
            assert found.pop("output_tokens") == found["steps"]  # with -p, that version logs 1 for every answer
        assert found == {column: int(row[column]) for column in found}, row["home"]
        assert len({span.span_id for span in sink.spans}) == len(sink.spans)
        assert {span.parent_span_id for span in sink.spans} <= {span.span_id for span in sink.spans} | {b""}
    assert len(rows) > 60


def watch(scenario, folder, sink):
    """Every scrape while the scenario ran, and one after it. The exporter has to find the home by itself."""
    home, seen = folder / "user", []
    drive = [sys.executable, "-B", SHARED / "claude/live/drive.py", home, scenario, "--share-pids"]
    with Exporter("run", "--state-dir", folder / "state", env={"HOME": home, "CLAUDE_CONFIG_DIR": None}) as exporter:
        with Program(*drive, env={"PATH": os.environ["AGENTS_BIN"] + os.pathsep + os.environ["PATH"]}) as claude:
            while claude.process.poll() is None:
                seen.append(exporter.scrape())
                time.sleep(0.1)
            assert claude.process.returncode == 0, claude.output
        until(lambda: not exporter.scrape().all("cvp_turn_info"), timeout=10)
        with Sink() as stored:
            cvp("backfill", home / ".claude", "--locks", "trust", env=stored.env)
        until(lambda: len(sink.spans) >= len(stored.spans))
        assert (len(sink.spans), identities(sink.spans)) == (len(stored.spans), identities(stored.spans))
        assert "Claude Code" in exporter.output
        last = exporter.scrape()
    assert last("cvp_log_errors_total") == 0
    assert any(scrape("cvp_turn_info", agent="claude-code") for scrape in seen)
    assert len({scrape("cvp_turn_remaining_seconds") for scrape in seen}) > 2
    return seen, last


def test_tools(tmp_path, sink):
    seen, last = watch("tools", tmp_path, sink)
    assert all(any(scrape("cvp_turn_info", phase=phase) for scrape in seen) for phase in ("thinking", "tool"))
    assert sorted(span.name.split()[1] for span in sink.named("execute_tool")) == ["Bash", "Edit", "Read"]
    assert last("cvp_turns_total", reason="completed") == 1


def test_a_background_subagent(tmp_path, sink):
    seen, last = watch("subagent_background", tmp_path, sink)
    assert any(scrape("cvp_turn_info", origin="subagent") for scrape in seen)
    assert any(scrape("cvp_turn_info", phase="delegating") for scrape in seen)
    [started] = sink.named("execute_tool Agent")
    assert [link.span_id for span in sink.spans for link in span.links] == [started.span_id]
    assert last("cvp_turns_total", reason="completed") == 3


def test_a_kill(tmp_path, sink):
    _, last = watch("kill", tmp_path, sink)
    assert [last("cvp_turns_total", reason=reason) for reason in ("completed", "interrupted")] == [1, 1]


def test_a_permission_prompt_in_the_terminal(tmp_path, sink):
    seen, last = watch("tui_permission", tmp_path, sink)
    waiting = [scrape for scrape in seen if scrape("cvp_turn_info", phase="waiting")]
    assert waiting
    assert not any(scrape("cvp_turn_remaining_seconds") for scrape in waiting)
    assert last("cvp_turns_total", reason="aborted") == 1
