"""The real dsh runtime against a scripted model, with the exporter watching. DSH_BIN_V4 names the runtime."""

import sys
import time

import pytest

from tests.support.logs import SHARED
from tests.support.programs import Exporter, Program, cvp, until
from tests.support.sink import Sink, attributes, identities

pytestmark = [pytest.mark.integration, pytest.mark.timeout(120)]


def watch(scenario, folder, sink):
    """Every scrape and API answer while the scenario ran."""
    home, seen = folder / "dsh", []
    with Exporter("run", home, "--state-dir", folder / "state") as exporter:
        with Program(sys.executable, "-B", SHARED / "dsh/live/drive.py", home, scenario) as dsh:
            while dsh.process.poll() is None:
                seen.append((exporter.scrape(), exporter.json("/api/sessions")["sessions"]))
                time.sleep(0.05)
            assert dsh.process.returncode == 0, dsh.output
        until(lambda: not exporter.scrape().all("cvp_turn_info"))
        with Sink() as stored:
            cvp("backfill", home, env=stored.env)
        until(lambda: len(sink.spans) >= len(stored.spans))
        assert (len(sink.spans), identities(sink.spans)) == (len(stored.spans), identities(stored.spans))
        assert "in format v4) of dsh" in cvp("doctor", home, "--state-dir", folder / "state").stdout
        assert "completed" in cvp("top", "--once", "--listen", exporter.url[7:]).stdout
        last = exporter.scrape()
        assert last("cvp_log_errors_total") == 0
    assert len({scrape("cvp_turn_remaining_seconds") for scrape, _ in seen}) > 3
    return seen, last


def test_todo(tmp_path, sink):
    seen, last = watch("todo", tmp_path, sink)
    progress = [value for scrape, _ in seen if (value := scrape("cvp_turn_progress_ratio"))]
    assert progress == sorted(progress)
    assert progress[0] < progress[-1]
    assert {"done": 2, "total": 3} in [session["plan"] for _, sessions in seen for session in sessions]
    assert (last("cvp_turns_total", reason="completed"), len(sink.named("execute_tool"))) == (1, 7)
    assert "cvp.forecast.remaining_seconds" in attributes(sink.named("invoke_agent")[0])


def test_subagent(tmp_path, sink):
    seen, _ = watch("subagent", tmp_path, sink)
    assert any(scrape("cvp_turn_info", origin="subagent") == 2 for scrape, _ in seen)
    links = {link.span_id for span in sink.spans for link in span.links}
    assert links == {span.span_id for span in sink.named("execute_tool subagent")}
    assert len(links) == 2


def test_approval(tmp_path, sink):
    seen, _ = watch("approval", tmp_path, sink)
    waiting = [scrape for scrape, _ in seen if scrape("cvp_turn_info", phase="waiting")]
    assert waiting
    assert not any(scrape("cvp_turn_remaining_seconds") for scrape in waiting)
    assert [event.name for event in sink.named("execute_tool")[0].events] == [
        "cvp.approval.asked",
        "cvp.approval.decided",
    ]


def test_kill_resume(tmp_path, sink):
    seen, last = watch("kill_resume", tmp_path, sink)
    assert any(session["outcome"] == "interrupted" for _, sessions in seen for session in sessions)
    assert [last("cvp_turns_total", reason=reason) for reason in ("completed", "interrupted")] == [2, 1]
