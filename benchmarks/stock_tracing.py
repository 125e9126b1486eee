"""What one would write to backfill Claude Code or Codex: `json.loads` and a stock `Tracer`. Usage: AGENT HOME…

It knows nothing of copies, subagents, prices or errors, which favours it.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


class Session:
    def __init__(self, tracer: trace.Tracer, agent: str, path: Path) -> None:
        self._tracer, self._agent, self._path = tracer, agent, path
        self._turn: Any = None
        self._step: Any = None
        self._tools: dict[str, Any] = {}
        self._at = self._before = 0

    def rows(self) -> Iterator[dict[str, Any]]:
        with self._path.open(encoding="utf-8", errors="replace") as file:
            for line in file:
                with suppress(ValueError, KeyError):
                    row = json.loads(line)
                    self._before, self._at = self._at, int(datetime.fromisoformat(row["timestamp"]).timestamp() * 1e9)
                    yield row
        self._end_turn()

    def begin_turn(self) -> None:
        self._end_turn()
        self._turn = self._begin(
            f"invoke_agent {self._agent}", None, self._at, {"gen_ai.operation.name": "invoke_agent"}
        )

    def answer(self, model: str, input_tokens: int, cached: int, output_tokens: int) -> None:
        if self._step is not None:
            self._step.end(self._before)
        self._step = self._begin("step", self._turn, self._before, {})
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._agent,
            "gen_ai.request.model": model,
            "gen_ai.request.stream": True,
            "gen_ai.usage.input_tokens": input_tokens,
            "gen_ai.usage.cache_read.input_tokens": cached,
            "gen_ai.usage.output_tokens": output_tokens,
        }
        self._begin(f"chat {model}", self._step, self._before, attributes).end(self._at)

    def call(self, call_id: str, name: str) -> None:
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.type": "function"}
        attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
        self._tools[call_id] = self._begin(f"execute_tool {name}", self._step, self._at, attributes)

    def result(self, call_id: str) -> None:
        if call_id in self._tools:
            self._tools.pop(call_id).end(self._at)

    def _end_turn(self) -> None:
        for span in filter(None, (self._step, self._turn)):
            span.end(self._before)
        self._step = self._turn = None

    def _begin(self, name: str, parent: Any, at: int, attributes: dict[str, Any]) -> Any:
        attributes |= {"gen_ai.conversation.id": self._path.stem, "gen_ai.agent.name": self._agent}
        context = parent and trace.set_span_in_context(parent)
        return self._tracer.start_span(name, context, start_time=at, attributes=attributes)


def claude_code(session: Session) -> None:
    answer_id = None
    for row in session.rows():
        if row.get("type") not in ("user", "assistant"):
            continue
        message = row.get("message") or {}
        blocks = content if isinstance(content := message.get("content"), list) else []
        if row["type"] == "assistant":
            if message.get("id") != answer_id:
                answer_id, usage = message.get("id"), message.get("usage") or {}
                counts = (usage.get(f"{kind}_tokens") or 0 for kind in ("input", "cache_read_input", "output"))
                session.answer(message.get("model", ""), *counts)
            for block in blocks:
                if block.get("type") == "tool_use":
                    session.call(block["id"], block["name"])
        elif results := [block["tool_use_id"] for block in blocks if block.get("type") == "tool_result"]:
            for call_id in results:
                session.result(call_id)
        elif not row.get("isMeta"):
            session.begin_turn()


def codex(session: Session) -> None:
    model, total = "", None
    for row in session.rows():
        payload = row.get("payload") or {}
        kind = payload.get("type", "")
        if row.get("type") == "turn_context":
            model = payload.get("model", "")
        elif kind == "task_started":
            session.begin_turn()
        elif kind == "token_count" and (info := payload.get("info")) and info["total_token_usage"] != total:
            total, usage = info["total_token_usage"], info["last_token_usage"]
            session.answer(model, usage["input_tokens"], usage["cached_input_tokens"], usage["output_tokens"])
        elif kind in ("function_call", "custom_tool_call"):
            session.call(payload["call_id"], payload["name"])
        elif kind.endswith("_call_output"):
            session.result(payload["call_id"])


if __name__ == "__main__":
    agent, *homes = sys.argv[1:]
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=10**7))  # so that none is dropped
    for log in (log for home in homes for log in Path(home).rglob("*.jsonl")):
        {"claude-code": claude_code, "codex": codex}[agent](Session(provider.get_tracer("plain"), agent, log))
    provider.force_flush(10**7)
    provider.shutdown()
