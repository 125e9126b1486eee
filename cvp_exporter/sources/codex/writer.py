"""Write a simulated session as Codex 0.177 would for a model that calls its tools directly."""

import json
import shlex
import uuid
from datetime import UTC, datetime
from random import Random
from typing import Any

from cvp_exporter.events import ToolKind
from cvp_exporter.sources.writing import Call, Reply, Write, json_lines

Fields = dict[str, Any]

MAIN_AGENT = "/root"  # the top of Codex's tree of agents, not a folder
VERSION = "0.177.4"
INSTRUCTIONS = "You are a coding agent, and share a workspace with the user.\n" * 300
_MODELS = ("gpt-5.5", "gpt-5.4", "gpt-5.4")
_SHELL_FORMS = {ToolKind.READ: "sed -n 1,200p {}", ToolKind.SEARCH: "rg -n {}"}


class CodexWriter:
    def __init__(
        self, random: Random, cwd: str, created_ms: int, parent_id: str | None = None, label: str = ""
    ) -> None:
        self._random, self._cwd, self._now_ms, self._subagent = random, cwd, created_ms, parent_id is not None
        self.id = self._new_id()
        created = datetime.fromtimestamp(created_ms // 1000, UTC)
        self.path = f"sessions/{created:%Y/%m/%d}/rollout-{created:%Y-%m-%dT%H-%M-%S}-{self.id}.jsonl"
        self._model = random.choice(_MODELS)
        self._header: Fields | None = {
            "id": self.id,
            "timestamp": _stamp(created_ms),
            "cwd": cwd,
            "cli_version": VERSION,
            "source": {"subagent": {"thread_spawn": {"parent_thread_id": parent_id}}} if parent_id else "cli",
            "model_provider": "openai",
            "base_instructions": {"text": INSTRUCTIONS},
            "history_mode": "paginated",
        } | ({"parent_thread_id": parent_id, "agent_path": f"{MAIN_AGENT}/{label}"} if parent_id else {})
        self._unflushed: list[Fields] = []
        self._ordinal = self._turn_ms = self._called_ms = self._ran_from_ms = 0
        self._turn_id = self._call_id = self._answer = self._command = ""
        self._call = Call(ToolKind.OTHER)
        self._last: dict[str, int] = {}
        self._totals: dict[str, int] = {}

    def prompt(self, at_ms: int, text: str) -> list[Write]:
        self._start_turn(at_ms)
        if self._subagent:
            return self._mail(text)
        self._log("response_item", type="message", role="user", content=[{"type": "input_text", "text": text}])
        self._item(at_ms, type="UserMessage", id=self._new_id(), content=[{"type": "text", "text": text}])
        return self._flush()

    def wake(self, at_ms: int, subagent_id: str) -> list[Write]:
        self._start_turn(at_ms)
        return self._mail(f"Subagent {subagent_id} has finished.")

    def request(self, at_ms: int) -> list[Write]:
        return []

    def retry(self, at_ms: int, delay_ms: int) -> list[Write]:
        return []

    def reply(self, at_ms: int, reply: Reply) -> list[Write]:
        self._now_ms, self._answer, usage = at_ms, reply.text, reply.usage
        self._item(reply.first_chunk_ms, type="Reasoning", id=self._new_id(), summary_text=[reply.thinking])
        summary = [{"type": "summary_text", "text": reply.thinking}]
        self._log(
            "response_item", type="reasoning", summary=summary, encrypted_content=self._random.randbytes(500).hex()
        )
        if reply.text or reply.call is None:
            phase, content = "commentary" if reply.call else "final_answer", {"text": reply.text}
            self._item(at_ms, type="AgentMessage", id=self._new_id(), content=[{"type": "Text"} | content], phase=phase)
            blocks = [{"type": "output_text"} | content]
            self._log("response_item", type="message", role="assistant", content=blocks, phase=phase)
        if reply.call is not None:
            self._make_call(reply.call)
        self._last = {
            "input_tokens": usage.input,
            "cached_input_tokens": usage.cache_read,
            "cache_write_input_tokens": usage.cache_write,
            "output_tokens": usage.output,
            "reasoning_output_tokens": usage.reasoning,
            "total_tokens": usage.input + usage.output,
        }
        self._totals = {name: self._totals.get(name, 0) + count for name, count in self._last.items()}
        ids = {"thread_id": self.id, "turn_id": self._turn_id, "response_id": f"resp_{self._random.getrandbits(96):x}"}
        self._log("token_usage_record", **ids, model=self._model, usage=self._last, thread_token_usage=self._totals)
        return self._flush() if reply.call else self._count()

    def ask(self, at_ms: int) -> list[Write]:
        return []

    def allow(self, at_ms: int) -> list[Write]:
        self._ran_from_ms = at_ms
        return []

    def result(self, at_ms: int, output: str, failed: bool = False) -> list[Write]:
        self._now_ms, status = at_ms, "failed" if failed else "completed"
        if self._command:
            secs, ms = divmod(at_ms - self._ran_from_ms, 1000)
            facts = {"status": status, "exit_code": int(failed), "duration": {"secs": secs, "nanos": ms * 1_000_000}}
            ran = {"command": ["/bin/bash", "-lc", self._command], "aggregated_output": output}
            self._item(self._called_ms, type="CommandExecution", id=self._call_id, **ran, **facts)
            header = f"Chunk ID: {self._call_id[-6:]}\nWall time: {secs}.{ms:03} seconds"
            output = f"{header}\nProcess exited with code {int(failed)}\nOutput:\n{output}"
        elif self._call.kind is ToolKind.EDIT:
            self._item(at_ms, type="FileChange", id=self._call_id, status=status, stdout=output)
        elif failed:
            output = f"failed to run: {output}"
        return self._output(output)

    def delegate(self, at_ms: int) -> tuple[list[Write], "CodexWriter"]:
        self._now_ms = at_ms
        child = CodexWriter(self._random, self._cwd, at_ms, self.id, self._call.subject)
        self._item(at_ms, type="SubAgentActivity", id=self._call_id, kind="started", agent_thread_id=child.id)
        return self._output(json.dumps({"task_name": f"{MAIN_AGENT}/{self._call.subject}"})), child

    def end(self, at_ms: int, aborted: bool = False) -> list[Write]:
        self._now_ms = at_ms
        how = {"reason": "interrupted"} if aborted else {"last_agent_message": self._answer}
        kind = "turn_aborted" if aborted else "task_complete"
        self._log("event_msg", type=kind, turn_id=self._turn_id, duration_ms=at_ms - self._turn_ms, **how)
        return self._flush()

    def _start_turn(self, at_ms: int) -> None:
        self._now_ms = self._turn_ms = at_ms
        if self._header is not None:
            self._log("session_meta", **self._header)
        self._header, self._turn_id = None, self._new_id()
        self._log("event_msg", type="task_started", turn_id=self._turn_id, started_at=at_ms // 1000)
        self._log("turn_context", turn_id=self._turn_id, cwd=self._cwd, approval_policy="on-request", model=self._model)

    def _mail(self, text: str) -> list[Write]:
        self._log("inter_agent_communication_metadata", trigger_turn=True)
        self._log("response_item", type="agent_message", content=[{"type": "input_text", "text": text}])
        return self._flush()

    def _make_call(self, call: Call) -> None:
        self._call, self._call_id, self._command = call, f"call_{self._random.getrandbits(96):024x}", ""
        self._called_ms = self._ran_from_ms = self._now_ms
        arguments: Fields
        if call.kind is ToolKind.EDIT:
            patch = f"*** Begin Patch\n*** Update File: {call.subject}\n{call.body}\n*** End Patch\n"
            self._log("response_item", type="custom_tool_call", call_id=self._call_id, name="apply_patch", input=patch)
            return
        if call.kind is ToolKind.PLAN:
            states = ["completed" if at < call.plan[0] else "pending" for at in range(call.plan[1])]
            name, arguments = "update_plan", {"plan": [{"step": "An item", "status": state} for state in states]}
        elif call.kind is ToolKind.DELEGATE:
            name, arguments = "spawn_agent", {"task_name": call.subject, "message": call.body}
        else:
            form = _SHELL_FORMS.get(call.kind)
            self._command = form.format(shlex.quote(call.subject)) if form else call.subject
            name, arguments = "exec_command", {"cmd": self._command}
        self._log(
            "response_item", type="function_call", name=name, arguments=json.dumps(arguments), call_id=self._call_id
        )

    def _output(self, output: str) -> list[Write]:
        kind = "custom_tool_call_output" if self._call.kind is ToolKind.EDIT else "function_call_output"
        self._log("response_item", type=kind, call_id=self._call_id, output=output)
        return self._count()

    def _count(self) -> list[Write]:
        info = {"total_token_usage": self._totals, "last_token_usage": self._last, "model_context_window": 258_400}
        self._log("event_msg", type="token_count", info=info)
        return self._flush()

    def _item(self, began_ms: int, **item: Any) -> None:
        ids = {"thread_id": self.id, "turn_id": self._turn_id}
        times = {"started_at_ms": began_ms, "completed_at_ms": self._now_ms}
        self._log("event_msg", type="item_completed", **ids, item=item, **times)

    def _log(self, kind: str, /, **payload: Any) -> None:
        row = {"timestamp": _stamp(self._now_ms), "ordinal": self._ordinal, "type": kind, "payload": payload}
        self._unflushed.append(row)
        self._ordinal += 1

    def _flush(self) -> list[Write]:
        rows, self._unflushed = self._unflushed, []
        return [Write(self.path, json_lines(rows))]

    def _new_id(self) -> str:
        """A UUID of version 7, which begins with its time."""
        bits = self._random.getrandbits
        return str(uuid.UUID(int=self._now_ms << 80 | 7 << 76 | bits(12) << 64 | 2 << 62 | bits(62)))


def _stamp(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{time_ms % 1000:03}Z"
