"""Codex rollouts for tests: captures, hand-written ones, and what they add up to."""

import json
import re
from collections import Counter
from datetime import UTC, datetime

import zstandard

from cvp_exporter.events import Detail
from cvp_exporter.sources import codex
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.turns.state import LooseCall, Step, Turn
from tests.support.logs import FIXTURES, T0, Folded

ROLLOUTS = FIXTURES / "codex"
THREAD = "018bcfe5-6800-7000-8000-000000000001"  # born at T0


def captured(name):
    return sorted((ROLLOUTS / name).iterdir())


def content(path):
    return zstandard.decompress(path.read_bytes())


def rows_of(path):
    return [json.loads(line) for line in content(path).splitlines()]


def with_words(path, words):
    """A capture with `words` wherever a person, a model or a tool can write."""

    def marked(node, key=""):
        if isinstance(node, dict):
            return {name: marked(value, name) for name, value in node.items()}
        if isinstance(node, list):
            return [marked(value, key) for value in node]
        if key in ("cwd", "agent_path"):
            return f"/{words}/shop"
        if key == "name" and node == "no_such_tool":
            return words
        is_text = re.search("text|message|output|input|arguments|command|stdout|nickname", key)
        return f"{node} {words}" if is_text and isinstance(node, str) else node

    return "".join(json.dumps(marked(row)) + "\n" for row in rows_of(path))


def decoder(detail=Detail.WORDS, report=print):
    return codex.SOURCE.decoder(LogFile("codex", "log", "log", 0, 0), report, detail)


def folded(path, **more):
    return Folded(path, agent="codex", **more).close()


def totals(*foldings):
    counts = Counter()
    for each in foldings:
        steps = each.of(Step)
        calls = [call for step in steps for call in step.model_calls] + [loose.call for loose in each.of(LooseCall)]
        counts.update(
            turns=len(each.of(Turn)),
            steps=len(steps),
            tool_calls=sum(call.started.parent_id is None for step in steps for call in step.calls.values()),
            input_tokens=sum(call.usage.input for call in calls if call.usage),
            output_tokens=sum(call.usage.output for call in calls if call.usage),
            cache_read=sum(call.usage.cache_read for call in calls if call.usage),
            failed_requests=sum(call.finish == "error" for call in calls),
            compactions=sum(call.compaction_id is not None for call in calls),
        )
    return dict(counts)


def stamp(at_ms):
    return datetime.fromtimestamp((T0 + at_ms) / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def turn_id(at_ms):
    digits = f"{T0 + at_ms:012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-00000000000a"


class Rollout:
    """Written by hand, as Codex 0.139 would. Times are in milliseconds since its creation."""

    def __init__(self, home, **header):
        self.path = home / "sessions/2023/11/14" / f"rollout-2023-11-14T22-13-20-{THREAD}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._input = 0
        meta = {"id": THREAD, "timestamp": stamp(0), "cwd": "/src/shop", "cli_version": "0.139.0", "source": "cli"}
        self.row(0, "session_meta", **meta | header)

    def row(self, at_ms, kind, /, **payload):
        with self.path.open("a") as file:
            file.write(json.dumps({"timestamp": stamp(at_ms), "type": kind, "payload": payload}) + "\n")
        return self

    def event(self, at_ms, type, **payload):
        return self.row(at_ms, "event_msg", type=type, **payload)

    def item(self, at_ms, type, **payload):
        return self.row(at_ms, "response_item", type=type, **payload)

    def start(self, at_ms, prompt="Go.", id=None):
        self.event(at_ms, "task_started", turn_id=id or turn_id(at_ms))
        self.row(at_ms, "turn_context", model="gpt-5.4", approval_policy="on-request")
        return self.event(at_ms, "user_message", message=prompt) if prompt else self

    def call(self, at_ms, name="exec_command", id="c1", **arguments):
        return self.item(at_ms, "function_call", name=name, call_id=id, arguments=json.dumps(arguments))

    def output(self, at_ms, output="", id="c1"):
        return self.item(at_ms, "function_call_output", call_id=id, output=output)

    def say(self, at_ms, text="Done.", phase="final_answer"):
        self.event(at_ms, "agent_message", message=text)
        return self.item(at_ms, "message", role="assistant", content=[{"text": text}], phase=phase)

    def count(self, at_ms, tokens=100, total=None):
        self._input = total or self._input + tokens
        info = {"total_token_usage": {"input_tokens": self._input}, "last_token_usage": {"input_tokens": tokens}}
        return self.event(at_ms, "token_count", info=info)

    def finish(self, at_ms, tokens=100):
        return self.say(at_ms).count(at_ms, tokens).event(at_ms, "task_complete", last_agent_message="Done.")
