"""Write a simulated session as Claude Code 2.1.358 would."""

import os
import re
from datetime import UTC, datetime
from random import Random
from typing import Any

import psutil

from cvp_exporter.events import ToolKind
from cvp_exporter.sources.claude_code.liveness import STATUS_FOLDER
from cvp_exporter.sources.writing import Call, Reply, Write, json_lines, new_uuid

VERSION = "2.1.358"
MODELS = ("claude-opus-4-6", "claude-sonnet-4-6")

Json = dict[str, Any]


class ClaudeCodeWriter:
    def __init__(self, random: Random, cwd: str, parent: "ClaudeCodeWriter | None" = None) -> None:
        self._random, self._cwd, self._parent = random, cwd, parent
        self.id: str = f"a{random.getrandbits(64):016x}" if parent else new_uuid(random)
        self._session_id: str = parent._session_id if parent else self.id
        place = f"projects/{re.sub('[^A-Za-z0-9]', '-', cwd)}/{self._session_id}"
        self.path = f"{place}/subagents/agent-{self.id}.jsonl" if parent else f"{place}.jsonl"
        # Simulated sessions share a process, so they cannot all name their file after it.
        self._status_path: str = parent._status_path if parent else f"{STATUS_FOLDER}/{random.getrandbits(48)}.json"
        self._model = random.choice(MODELS)
        self._last_uuid: str | None = None
        self._call, self._call_id, self._was_asked, self._attempt = Call(ToolKind.OTHER), "", False, 0

    def prompt(self, at_ms: int, text: str) -> list[Write]:
        origin = {} if self._parent else {"turnOrigin": "human"}
        return self._status(at_ms, "busy") + self._append(self._user(at_ms, text, **origin))

    def wake(self, at_ms: int, subagent_id: str) -> list[Write]:
        text = (
            f"<task-notification>\n<task-id>{subagent_id}</task-id>\n<status>completed</status>\n</task-notification>"
        )
        return self._append(self._user(at_ms, text, turnOrigin="task_notification"))

    def request(self, at_ms: int) -> list[Write]:
        source = "agent:builtin:general-purpose" if self._parent else "repl_main_thread"
        params = {"model": self._model, "max_tokens": 128_000, "thinking": {"type": "adaptive"}}
        digests = [self._random.randbytes(32).hex() for _ in range(4)]
        request = {"id": new_uuid(self._random), "querySource": source, "params": params, "tail": digests}
        return self._append(self._aside("api-request", at_ms, **request))

    def retry(self, at_ms: int, delay_ms: int) -> list[Write]:
        self._attempt += 1
        failure = {"error": {"status": 429}, "retryInMs": delay_ms, "retryAttempt": self._attempt}
        return self._append(self._row("system", at_ms, subtype="api_error", **failure))

    def reply(self, at_ms: int, reply: Reply) -> list[Write]:
        random, usage, self._attempt = self._random, reply.usage, 0
        blocks: list[Json] = []
        if reply.thinking:
            blocks.append({"type": "thinking", "thinking": reply.thinking, "signature": random.randbytes(250).hex()})
        if reply.text or reply.call is None:
            blocks.append({"type": "text", "text": reply.text})
        if reply.call is not None:
            self._call, self._call_id, self._was_asked = reply.call, f"toolu_{random.randbytes(12).hex()}", False
            name, arguments = _tool(reply.call)
            blocks.append({"type": "tool_use", "id": self._call_id, "name": name, "input": arguments})
        tokens = {
            "input_tokens": usage.input - usage.cache_read - usage.cache_write,
            "cache_creation_input_tokens": usage.cache_write,
            "cache_read_input_tokens": usage.cache_read,
            "output_tokens": usage.output,
            "output_tokens_details": {"thinking_tokens": usage.reasoning},
            "cache_creation": {
                "ephemeral_1h_input_tokens": usage.cache_write_1h,
                "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_1h,
            },
            "service_tier": "standard",
        }
        message = {
            "id": f"msg_{random.randbytes(12).hex()}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
        }
        ending = {"stop_reason": "tool_use" if reply.call else "end_turn", "stop_sequence": None, "usage": tokens}
        request_id = f"req_{random.randbytes(12).hex()}"
        messages = [message | {"content": [block]} | ending for block in blocks]
        return self._append(*(self._row("assistant", at_ms, message=each, requestId=request_id) for each in messages))

    def ask(self, at_ms: int) -> list[Write]:
        self._was_asked = True
        return self._status(at_ms, "waiting", waitingFor="permission prompt")

    def allow(self, at_ms: int) -> list[Write]:
        return self._status(at_ms, "busy") + self._append(self._aside("call-started", at_ms, toolUseId=self._call_id))

    def result(self, at_ms: int, output: str, failed: bool = False) -> list[Write]:
        output = f"Exit code 1\n{output}" if failed and self._call.kind is ToolKind.SHELL else output
        return self._result(at_ms, output, {"stdout": output, "stderr": "", "interrupted": False}, failed)

    def delegate(self, at_ms: int) -> tuple[list[Write], "ClaudeCodeWriter"]:
        child = ClaudeCodeWriter(self._random, self._cwd, parent=self)
        meta = {"agentType": "general-purpose", "description": self._call.subject, "toolUseId": self._call_id}
        meta |= {"parentAgentId": self.id} if self._parent else {}
        beside = Write(child.path.removesuffix(".jsonl") + ".meta.json", json_lines([meta]), replaces=True)
        outcome = {"status": "async_launched", "agentId": child.id}
        return [beside, *self._result(at_ms, "Async agent launched successfully.", outcome, failed=False)], child

    def end(self, at_ms: int, aborted: bool = False) -> list[Write]:
        if aborted:
            return self._append(self._user(at_ms, [{"type": "text", "text": "[Request interrupted by user]"}]))
        return [] if self._parent else self._append(self._row("system", at_ms, subtype="turn_duration"))

    def _result(self, at_ms: int, output: str, outcome: Json, failed: bool) -> list[Write]:
        block = {"tool_use_id": self._call_id, "type": "tool_result", "content": output, "is_error": failed}
        decision = {"decision": "accept", "source": "user_temporary" if self._was_asked else "config"}
        return self._append(self._user(at_ms, [block], toolUseResult=outcome, permissionDecision=decision))

    def _status(self, at_ms: int, status: str, **more: str) -> list[Write]:
        process = {"pid": os.getpid(), "startedAt": round(psutil.Process().create_time() * 1000), "version": VERSION}
        content = process | {"sessionId": self._session_id, "status": status, "statusUpdatedAt": at_ms, **more}
        return [Write(self._status_path, json_lines([content]), replaces=True)]

    def _user(self, at_ms: int, content: str | list[Json], **more: object) -> Json:
        return self._row("user", at_ms, message={"role": "user", "content": content}, **more)

    def _row(self, kind: str, at_ms: int, **fields: object) -> Json:
        parent_uuid, self._last_uuid = self._last_uuid, new_uuid(self._random)
        side = {"isSidechain": True, "agentId": self.id} if self._parent else {"isSidechain": False}
        place = {"uuid": self._last_uuid, "userType": "external", "entrypoint": "cli", "cwd": self._cwd}
        return {"parentUuid": parent_uuid, **side, **fields} | self._aside(kind, at_ms, **place)

    def _aside(self, kind: str, at_ms: int, **fields: object) -> Json:
        """A row that is no part of the conversation."""
        stamp = datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return {"type": kind, "timestamp": stamp, **fields, "sessionId": self._session_id, "version": VERSION}

    def _append(self, *rows: Json) -> list[Write]:
        return [Write(self.path, json_lines(rows))]


def _tool(call: Call) -> tuple[str, Json]:
    match call.kind:
        case ToolKind.READ:
            return "Read", {"file_path": call.subject}
        case ToolKind.SEARCH:
            return "Grep", {"pattern": call.subject}
        case ToolKind.EDIT:
            return "Write", {"file_path": call.subject, "content": call.body}
        case ToolKind.PLAN:
            states = ["completed" if item < call.plan[0] else "pending" for item in range(call.plan[1])]
            return "TodoWrite", {
                "todos": [{"content": f"Step {n}", "status": state} for n, state in enumerate(states, 1)]
            }
        case ToolKind.DELEGATE:
            return "Agent", {"description": call.subject, "prompt": call.body, "run_in_background": True}
        case _:
            return "Bash", {"command": call.subject, "description": call.body}
