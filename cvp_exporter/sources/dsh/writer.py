"""Write a simulated session as dsh v4 would, with one frame for each flush."""

import json
from random import Random
from typing import Any

import zstandard

from cvp_exporter.events import ToolKind
from cvp_exporter.sources.writing import Call, Reply, Write, json_lines, new_uuid

Row = dict[str, Any]

STREAM_PIECE_CHARS = 12
_MODELS = ("deepseek-v4-flash", "deepseek-v4-flash", "deepseek-v4-pro")
_ZSTD = zstandard.ZstdCompressor(write_checksum=True, write_content_size=False)


def frame(rows: list[Row]) -> bytes:
    return _ZSTD.compress(json_lines(rows))


class DshWriter:
    def __init__(self, random: Random, cwd: str, created_ms: int, parent_id: str | None = None) -> None:
        self.id = ("" if parent_id else "session-") + new_uuid(random)
        self.path = f"sessions/-{cwd.replace('/', '-')}--/{self.id}/session.v4.jsonl.zstd"
        self._random, self._cwd, self._now_ms = random, cwd, created_ms
        header: Row = {"type": "session", "version": 4, "id": self.id, "createdAt": created_ms, "cwd": cwd}
        header |= {"isSeeded": False, "delegationDepth": int(parent_id is not None)}
        self._header = header | ({"parentSession": parent_id, "origin": "subagent"} if parent_id else {})
        self._route = {"provider": "deepseek-official", "model": random.choice(_MODELS)}
        self._unflushed: list[Row] = []
        self._message_due: Row | None = None
        self._call, self._call_id = Call(ToolKind.OTHER), ""
        self._seq = self._turn = self._step = self._retries = 0

    def prompt(self, at_ms: int, text: str) -> list[Write]:
        return self._start_turn(at_ms, text, {"kind": "user"})

    def wake(self, at_ms: int, subagent_id: str) -> list[Write]:
        source = {"kind": "subagent-settled", "senderSessionId": subagent_id}
        return self._start_turn(at_ms, f"Subagent {subagent_id} has finished.", source)

    def request(self, at_ms: int) -> list[Write]:
        self._now_ms = at_ms
        if self._retries:
            self._in_step("llm/retry-started", retry=self._retries)
            return self._flush()
        self._step += 1
        self._in_step("step/start")
        if self._message_due is not None:
            self._log("user/message", **self._message_due)
            self._message_due = None
            if self._turn == 1:
                self._log("request/context", **self._route, contextWindow=1_000_000)
        return self._flush()

    def retry(self, at_ms: int, delay_ms: int) -> list[Write]:
        self._now_ms, self._retries = at_ms, self._retries + 1
        failure = {"message": "Too many requests", "code": "RATE_LIMIT", "status": 429}
        finish = _chunk(at_ms, type="finish", reason={"kind": "error", "failure": failure})
        self._in_step("assistant/attempt", stream=[finish])
        self._in_step("llm/retry", retry=self._retries, maxRetries=5, delayMs=delay_ms, failure=failure)
        return self._flush()

    def reply(self, at_ms: int, reply: Reply) -> list[Write]:
        self._now_ms, self._retries = at_ms, 0
        blocks: list[Row] = [{"type": "reasoning", "text": reply.thinking}, _text(reply.text)]
        if reply.call is not None:
            self._call, self._call_id = reply.call, f"call_{new_uuid(self._random)[:8]}"
            name, arguments = _tool(reply.call)
            blocks.append({"type": "tool-call", "id": self._call_id, "name": name, "arguments": json.dumps(arguments)})
        tokens = reply.usage
        usage = {"inputTokens": tokens.input - tokens.cache_read - tokens.cache_write, "outputTokens": tokens.output}
        usage |= {"cacheReadTokens": tokens.cache_read, "cacheWriteTokens": tokens.cache_write}
        stream = _stream(blocks, reply.first_chunk_ms, at_ms)
        stream.append(_chunk(at_ms, type="usage", usage=usage))
        stream.append(_chunk(at_ms, type="finish", reason={"kind": "tool-calls" if reply.call else "stop"}))
        message = self._message("assistant", blocks, {"kind": "model", **self._route})
        self._in_step("assistant/message", message=message, usage=usage, stream=stream)
        if reply.call is None:
            self._in_step("step/end")
            return []
        self._in_step("tool/call", callId=self._call_id, name=blocks[-1]["name"], arguments=blocks[-1]["arguments"])
        return self._flush()

    def ask(self, at_ms: int) -> list[Write]:
        self._now_ms = at_ms
        self._log("approval/asked", id=f"{self._call_id}-ok", toolName="bash", callId=self._call_id)
        return self._flush()

    def allow(self, at_ms: int) -> list[Write]:
        self._now_ms = at_ms
        self._log("approval/decided", id=f"{self._call_id}-ok", outcome="allowed-once")
        return self._flush()

    def result(self, at_ms: int, output: str, failed: bool = False) -> list[Write]:
        self._now_ms = at_ms
        if self._call.kind is ToolKind.PLAN:
            self._log("todo/write", **_tool(self._call)[1])
        message = self._message("tool", [_text(output)], {"kind": "tool", "callId": self._call_id})
        message |= {"toolCallId": self._call_id, "isError": failed}
        error = {"error": {"name": "FsError", "code": "FS_NOT_FOUND"}} if failed else {}
        self._in_step("tool/result", message=message, **error)
        self._in_step("step/end")
        return []

    def delegate(self, at_ms: int) -> tuple[list[Write], "DshWriter"]:
        child = DshWriter(Random(self._random.random()), self._cwd, at_ms, self.id)
        child._log("subagent/descriptor", mode="one-shot", provider="spawn", label=self._call.subject)
        return self.result(at_ms, f"started subagent {child.id}"), child

    def end(self, at_ms: int, aborted: bool = False) -> list[Write]:
        self._now_ms = at_ms
        reason = {"kind": "aborted", "reason": {"kind": "user"}} if aborted else {"kind": "completed"}
        self._log("turn/end", turn=self._turn, reason=reason)
        return self._flush()

    def _start_turn(self, at_ms: int, text: str, source: Row) -> list[Write]:
        self._now_ms, self._turn, self._step = at_ms, self._turn + 1, 0
        self._message_due = self._message("user", [_text(text)], source)
        self._log("agent/inbox/spliced", target="next-turn", start=0, inserted=[self._message_due])
        self._log("turn/start", turn=self._turn)
        return [Write(self.path, frame([self._header]))] if self._turn == 1 else []

    def _flush(self) -> list[Write]:
        rows, self._unflushed = self._unflushed, []
        return [Write(self.path, frame(rows))]

    def _log(self, kind: str, /, **data: object) -> None:
        self._unflushed.append({"type": kind, "seq": self._seq, "time": self._now_ms, "data": data})
        self._seq += 1

    def _in_step(self, kind: str, /, **data: object) -> None:
        self._log(kind, turn=self._turn, step=self._step, **data)

    def _message(self, role: str, content: list[Row], source: Row) -> Row:
        return {"role": role, "content": content, "source": source, "id": new_uuid(self._random)}


def _tool(call: Call) -> tuple[str, Row]:
    match call.kind:
        case ToolKind.SHELL:
            return "bash", {"command": call.subject, "description": call.body}
        case ToolKind.SEARCH:
            return "grep", {"pattern": call.subject}
        case ToolKind.EDIT:
            cut = len(call.body) // 3
            return "edit", {"file_path": call.subject, "old_string": call.body[:cut], "new_string": call.body[cut:]}
        case ToolKind.DELEGATE:
            return "subagent", {"description": call.subject, "prompt": call.body}
        case ToolKind.PLAN:
            done, total = call.plan
            states = (["completed"] * done + ["in_progress"] + ["pending"] * total)[:total]
            return "todo_write", {"todos": [{"content": f"Part {n}", "status": s} for n, s in enumerate(states, 1)]}
    return "read", {"file_path": call.subject}


def _stream(blocks: list[Row], first_ms: int, last_ms: int) -> list[Row]:
    stream = []
    for index, block in enumerate(blocks):
        start_ms, end_ms = (first_ms + (last_ms - first_ms) * part // len(blocks) for part in (index, index + 1))
        body, key = (block["text"], "texts") if "text" in block else (block["arguments"], "args")
        pieces = [body[at : at + STREAM_PIECE_CHARS] for at in range(0, len(body), STREAM_PIECE_CHARS)]
        run = {"type": f"{block['type']}-chunks", "time0": start_ms, "index": index, key: pieces}
        stream.append(_chunk(start_ms, type="block-start", index=index, blockType=block["type"]))
        stream.append(run | {"dt": [0] * (len(pieces) - 1)})
        stream.append(_chunk(end_ms, type="block-end", index=index, block=block))
    return stream


def _chunk(time_ms: int, /, **chunk: object) -> Row:
    return {"type": "chunk", "time": time_ms, "chunk": chunk}


def _text(words: str) -> Row:
    return {"type": "text", "text": words}
