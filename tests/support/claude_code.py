"""Write Claude Code transcripts by hand."""

import json
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from uuid import UUID

from cvp_exporter.turns.state import LooseCall, Step, Turn
from tests.support.logs import T0, Folded

_numbers = count(1)


def session_id(number):
    return str(UUID(int=number))


def usage(output=10, uncached=100, **more):
    return {"input_tokens": uncached, "output_tokens": output, **more}


class Transcript:
    """Each call appends one row, `after` seconds after the last."""

    def __init__(self, home, number=1, agent=None, project="-home-dev-shop", now_ms=T0, version="2.1.358"):
        self.home, self.id, self.now_ms, self.rows = Path(home), session_id(number), now_ms, []
        name = f"{self.id}/subagents/agent-{agent}.jsonl" if agent else f"{self.id}.jsonl"
        self.path = self.home / "projects" / project / name
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.common = {"sessionId": self.id, "version": version, "cwd": "/home/dev/shop", "isSidechain": bool(agent)}
        self.common |= {"agentId": agent} if agent else {}
        self.message_id = self.call_id = None

    def append(self, *rows):
        self.rows += rows
        with self.path.open("a") as file:
            file.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
        return self

    def bare(self, type, after=0, /, **fields):
        self.now_ms += round(after * 1000)
        stamp = datetime.fromtimestamp(self.now_ms / 1000, UTC).isoformat(timespec="milliseconds")
        return self.append({**self.common, "type": type, "timestamp": stamp.replace("+00:00", "Z"), **fields})

    def row(self, type, after=0, /, **fields):
        return self.bare(type, after, **{"uuid": f"row-{next(_numbers)}", "parentUuid": None} | fields)

    def say(self, text="Fix the failing test", after=0, **more):
        return self.row("user", after, message={"role": "user", "content": text}, **more)

    def request(self, after=0, source="repl_main_thread"):
        return self.bare("api-request", after, querySource=source, params={"model": "claude-opus-4-6"})

    def block(self, block, after=2, stop=None, same=False, tokens=None, model="claude-opus-4-6", id=None, **more):
        if not same:
            self.message_id = id or f"msg_{next(_numbers):024}"
        message = {"id": self.message_id, "model": model, "content": [block], "stop_reason": stop}
        more = {"requestId": f"req-{self.message_id}"} | more
        return self.row("assistant", after, message=message | {"usage": tokens or usage()}, **more)

    def think(self, text="Hmm.", **more):
        return self.block({"type": "thinking", "thinking": text}, **more)

    def text(self, text="Done.", **more):
        return self.block({"type": "text", "text": text}, **more)

    def answer(self, text="Done.", **more):
        return self.text(text, stop="end_turn", **more)

    def call(self, name="Bash", arguments=None, call_id=None, **more):
        self.call_id = call_id or f"toolu_{next(_numbers)}"
        block = {"type": "tool_use", "id": self.call_id, "name": name, "input": arguments or {"command": "make"}}
        return self.block(block, **{"stop": "tool_use"} | more)

    def result(self, text="ok", after=1, failed=False, call_id=None, **more):
        block = {"type": "tool_result", "tool_use_id": call_id or self.call_id, "content": text, "is_error": failed}
        return self.say([block], after, **more)

    def system(self, subtype, after=0, **more):
        return self.row("system", after, subtype=subtype, **more)

    def progress(self, kind, after=0, **data):
        return self.row("progress", after, data={"type": kind, **data})

    def subagent_said(self, message_id, output, after=1, agent="a1"):
        message = {"id": message_id, "model": "claude-haiku-4-5", "usage": usage(output, 1000)}
        return self.progress("agent_progress", after, agentId=agent, message={"type": "assistant", "message": message})

    def whole_turn(self, after=10):
        return self.say(after=after).call().result().answer()

    def copy(self, rows, **changes):
        return self.append(*(row | changes for row in rows))

    def read(self, **more):
        return Read(self.path, agent="claude-code", **more)


class Read(Folded):
    @property
    def turns(self):
        return self.of(Turn)

    @property
    def endings(self):
        """Each turn's outcome and seconds."""
        return [(str(turn.reason), (turn.end_ms - turn.start_ms) / 1000) for turn in self.turns]

    @property
    def chats(self):
        return [call for step in self.of(Step) for call in step.model_calls] + [
            each.call for each in self.of(LooseCall)
        ]

    @property
    def tools(self):
        return [call for step in self.of(Step) for call in step.calls.values()]

    @property
    def tokens(self):
        used = [call.usage for call in self.chats if call.usage]
        return sum(each.input for each in used), sum(each.output for each in used)


def eventful(home, words="plain", **where):
    """A session with most kinds of row. `words` stands wherever a person, a model or a tool can write."""
    log, approved = Transcript(home, **where), {"decision": "accept", "source": "user_temporary"}
    log.common["cwd"] = f"/home/{words}/shop"
    log.bare("queue-operation", operation="enqueue", content=words).append({"type": "ai-title", "aiTitle": words})
    log.say(f"<command-message>{words}</command-message>").say(words, isMeta=True).request()
    log.system("api_error", 1, error={"status": 529, "message": words}, retryAttempt=1, retryInMs=500).request(1)
    log.think(words, stop="tool_use").text(words, stop="tool_use", same=True)
    log.call("Bash", {"command": words, "description": words}, same=True).bare("call-started", 9, toolUseId=log.call_id)
    log.result(words, permissionDecision=approved, toolUseResult={"stdout": words})
    log.row("attachment", attachment={"type": "queued_command", "prompt": words}).request()
    log.call(words, {words: words}, call_id=words).result(f"<tool_use_error>Error: No such tool: {words}", failed=True)
    log.call("TaskCreate", {"subject": words}).result(words, toolUseResult={"task": {"id": words}})
    log.call("Agent", {"prompt": words, "description": words}).subagent_said("msg_side", 1).subagent_said("msg_side", 7)
    log.result(words, toolUseResult={"agentId": "a1"}).system("compact_boundary", 5, content=words)
    log.say(words, isCompactSummary=True).answer(words).system("turn_duration")
    log.say(f"Stop hook feedback: {words}", 1, isMeta=True).call().progress("bash_progress", 6, output=words)
    log.result(words).text(words).progress("hook_progress", 1, hookEvent="Stop", command=words)
    log.say(f"<command-name>/{words}</command-name>", 20).say(words, 20)
    log.call("TaskUpdate", {"taskId": words, "status": "completed"}).result().call("AskUserQuestion", {"q": words})
    log.result(words, 30, failed=True).say("[Request interrupted by user for tool use]")
    log.say(f"<task-notification>{words}", 5).text(
        words, model="<synthetic>", isApiErrorMessage=True, error=f"{words} !"
    )
    return log.say(words, 60, isMeta=True).answer(words).say(words, 5).call("Read", {"file_path": words})
