"""Tool calls, their results, the approvals that those reveal, and plans."""

from zlib import crc32

from msgspec import Struct

from cvp_exporter import events as ev
from cvp_exporter.sources.claude_code.cursor import Call, Cursor
from cvp_exporter.sources.claude_code.rows import Block, Row, text_in
from cvp_exporter.sources.claude_code.vocabulary import REFUSED, TOOL_ERRORS, TOOL_KINDS, UNFINISHED, safe_id
from cvp_exporter.sources.lenient import lenient
from cvp_exporter.sources.names import clean

MAX_TASKS = 500

# An enum's members are slow to look up.
_SHELL, _DELEGATE, _PLAN, _OTHER = ev.ToolKind.SHELL, ev.ToolKind.DELEGATE, ev.ToolKind.PLAN, ev.ToolKind.OTHER
_INSTANT = {ev.ToolKind.READ, ev.ToolKind.SEARCH, ev.ToolKind.EDIT}


class _Command(Struct, gc=False):
    command: object = ""
    description: object = ""
    run_in_background: object = False


class _Task(Struct, gc=False):
    id: object = ""
    status: object = ""


class _PlanChange(Struct, rename="camel", gc=False):
    todos: list[_Task] = []
    task_id: object = ""
    status: object = ""


class _Outcome(Struct, rename="camel", gc=False):
    agent_id: str | None = None
    task: _Task | None = None


_command = lenient(_Command, _Command())
_plan_change = lenient(_PlanChange, _PlanChange())
_outcome = lenient(_Outcome, _Outcome())


class Tools:
    def __init__(self, cursor: Cursor, detail: ev.Detail, text_chars: int) -> None:
        self._cursor, self._text_chars, self._captures = cursor, text_chars, detail is ev.Detail.CONTENT

    def start(self, blocks: list[Block], stamp_ms: int) -> None:
        cursor = self._cursor
        for block in blocks:
            if block.type != "tool_use":
                continue
            name, kind, now_ms = block.name, TOOL_KINDS.get(block.name), cursor.place.now_ms
            subject, label, in_background, arguments = "", "", False, bytes(block.input)
            if kind is _SHELL or kind is _DELEGATE:
                asked = _command(block.input)
                label = asked.description if isinstance(asked.description, str) else ""
                subject = label if kind is _DELEGATE else asked.command if isinstance(asked.command, str) else ""
                in_background = kind is _SHELL and asked.run_in_background is True
            started = ev.ToolStarted(
                now_ms,
                safe_id(block.id),
                name if kind else clean(name),
                kind or _OTHER,
                # A model words the description of one command differently each time.
                hash((name, subject if subject and kind is _SHELL else arguments)),
                len(arguments),
                subject[: ev.EXCERPT_CHARS],
                None,
                arguments.decode(errors="replace")[: ev.CAPTURE_CHARS] if self._captures else "",
                kind is not None,
                label[: ev.EXCERPT_CHARS] if self._text_chars else "",
                stamp_ms if stamp_ms < now_ms else None,
            )
            cursor.work.calls[block.id] = Call(started, stamp_ms, block.input, in_background)
            cursor.emit(started)

    def allowed(self, row: Row, stamp_ms: int) -> None:
        self._cursor.work.allowed_ms[row.tool_use_id] = stamp_ms

    def declined(self, row: Row, stamp_ms: int) -> None:
        if row.call is not None:
            self._cursor.work.declined.add(row.call.id)

    def result(self, block: Block, row: Row, stamp_ms: int) -> None:
        cursor, failed, limit = self._cursor, block.is_error, self._text_chars
        if (call := cursor.work.calls.get(block.tool_use_id)) is None:
            return
        output, error_type, child_id = text_in(block.content) if failed or limit else "", None, None
        if failed:
            if output.startswith(UNFINISHED):  # written by a resume, whenever that is
                return
            error_type = next((code for start, code in TOOL_ERRORS if output.startswith(start)), ev.OTHER_ERROR)
        del cursor.work.calls[block.tool_use_id]
        if failed or row.permission_decision is not None:
            since_ms, until_ms = cursor.place.now_ms, self._answered_ms(call, block, row, output, stamp_ms)
            if since_ms < until_ms <= stamp_ms:
                cursor.emit(ev.Waited(cursor.at(until_ms), since_ms))
        started, now_ms = call.started, cursor.at(stamp_ms, call.stamp_ms)
        if started.kind is _DELEGATE and (agent_id := _outcome(row.tool_use_result).agent_id):
            child_id = clean(agent_id)
        if call.in_background and not failed:
            cursor.emit(ev.JobChanged(now_ms, started.call_id, True))
        # A call can be refused or cancelled before its tool is looked up.
        exists, ended_ms = not failed or row.permission_decision is not None, stamp_ms if stamp_ms < now_ms else None
        chars = len(block.content)
        cursor.emit(
            ev.ToolEnded(now_ms, started.call_id, error_type, child_id, output[:limit], chars, exists, ended_ms)
        )
        if started.kind is _PLAN and not failed and (plan := self._plan_after(call, row)) is not None:
            cursor.emit(ev.PlanChanged(now_ms, len(plan), sum(plan)))

    def has_open_plan_call(self) -> bool:
        return any(call.started.kind is _PLAN for call in self._cursor.work.calls.values())

    def _answered_ms(self, call: Call, block: Block, row: Row, output: str, stamp_ms: int) -> int:
        """When a person answered the call's permission prompt; 0 unless the log proves that."""
        work, decision, kind = self._cursor.work, row.permission_decision, call.started.kind
        if block.tool_use_id in work.declined:
            return stamp_ms
        if decision is None:
            # Stopping a tool that runs gives the same words. But that takes no reason, and an edit leaves no time.
            refused = output.startswith(REFUSED) and ("the user said:" in output or kind is ev.ToolKind.EDIT)
            return stamp_ms if refused else 0
        if not decision.source.startswith("user_") or decision.reason_type == "rule":
            return 0
        return work.allowed_ms.get(
            block.tool_use_id, stamp_ms if decision.decision != "accept" or kind in _INSTANT else 0
        )

    def _plan_after(self, call: Call, row: Row) -> list[bool] | None:
        """Whether each item is done, if the call changed the plan."""
        name, change, tasks = call.started.name, _plan_change(call.arguments), self._cursor.place.tasks
        if name == "TodoWrite":
            return [todo.status == "completed" for todo in change.todos]
        if name == "TaskCreate" and (task := _outcome(row.tool_use_result).task) is not None:
            if all(tasks.values()) or len(tasks) >= MAX_TASKS:  # the program drops a finished list
                tasks.clear()
            tasks[_digest(task.id)] = False
        elif name == "TaskUpdate" and change.status and (key := _digest(change.task_id)) in tasks:
            tasks[key] = change.status == "completed"
            if change.status == "deleted":
                del tasks[key]
        else:
            return None
        return list(tasks.values())


def _digest(task_id: object) -> int:
    return crc32(str(task_id).encode())
