"""`run` with no option, for a user who had content capture on for dsh and now starts the other agents."""

import re
from datetime import UTC, datetime

from cvp_exporter.clock import wall_clock
from tests.support.claude_code import eventful
from tests.support.programs import Exporter, cvp, until
from tests.support.rollouts import ROLLOUTS, with_words

MARKER = "zqxmarker"


def test_homes_that_appear_are_read_and_none_of_their_text_leaves(tmp_path, sink):
    env = {"HOME": tmp_path, "CLAUDE_CONFIG_DIR": None, "CODEX_HOME": None, "CVP_STATE_DIR": tmp_path / "state"}
    env |= {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
    with Exporter("run", env=env) as exporter:
        claude = eventful(tmp_path / ".claude", MARKER, project=f"-home-{MARKER}-shop", now_ms=wall_clock())
        with claude.path.open("a") as file:
            file.write(f"{MARKER}\n")
        (rollouts := tmp_path / ".codex/sessions").mkdir(parents=True)
        now = f'"timestamp": "{datetime.now(UTC).isoformat()}"'
        for path in ROLLOUTS.glob("*tool*/*.zst"):
            (rollouts / path.stem).write_text(re.sub('"timestamp": "[^"]+"', now, with_words(path, MARKER)))
        until(lambda: sink.named("invoke_agent codex") and sink.named("invoke_agent claude-code"))
        until(lambda: "cannot be decoded" in exporter.output)
        sessions = [session["id"] for session in exporter.json("/api/sessions")["sessions"]]
        paths = "/metrics", "/api/sessions", *(f"/api/sessions/{each}/turns" for each in sessions)
        outputs = [exporter.get(path)[1] for path in paths]
        assert exporter.stop() == 0
        said = exporter.output
    assert ("of Claude Code in '.claude'" in said, "of Codex in '.codex'" in said) == (True, True)
    outputs += vars(cvp("report", "--by", "session,workspace,model", env=env)).values()
    stored = [path.read_bytes() for path in (tmp_path / "state").iterdir() if path.is_file()]
    assert MARKER not in repr([said, outputs, stored, sink.bodies])
    cvp("backfill", "--agents", "codex", env=env)
    assert MARKER in repr(sink.bodies)
