"""Tool calls, their results, and the plans that some of them keep."""

from zlib import crc32

from msgspec import Raw, Struct

from cvp_exporter import events as ev
from cvp_exporter.sources import names
from cvp_exporter.sources.claude_code.rows import Block, Row, text_of
from cvp_exporter.sources.claude_code.vocabulary import TOOL_KINDS
from cvp_exporter.sources.lenient import lenient

MAX_TASKS = 500

_SHELL, _DELEGATE, _OTHER = ev.ToolKind.SHELL, ev.ToolKind.DELEGATE, ev.ToolKind.OTHER  # an enum's members are slow
_REFUSED = "The user doesn't want to"
_ERRORS = {  # by how the result starts
    "Exit code ": "EXIT_CODE",
    _REFUSED: "REJECTED",
    "[Request interrupted": "ABORTED",
    "<tool_use_error>Error: No such tool": "UNKNOWN_TOOL",
    "<tool_use_error>InputValidationError": "INVALID_ARGUMENTS",
}


class _Todo(Struct, gc=False):
    id: str | int = ""
    status: str = ""


class _Arguments(Struct, rename="camel", gc=False):
    command: str = ""
    description: str = ""
    todos: list[_Todo] = []
    task_id: str | int = ""
    status: str = ""


class _Outcome(Struct, rename="camel", gc=False):
    agent_id: str | None = None
    background_task_id: str | None = None
    task: _Todo | None = None


_arguments = lenient(_Arguments, _Arguments())
_outcome = lenient(_Outcome, _Outcome())
_content = lenient(str | list[Block], "")  # type: ignore[arg-type]


def text_in(raw: Raw) -> str:
    return text_of(_content(raw))


class Call(Struct, gc=False):
    """A call whose result has not been logged."""

    started: ev.ToolStarted
    stamp_ms: int
    arguments: Raw


def started(block: Block, time_ms: int, stamp_ms: int, detail: ev.Detail, parent_id: str | None) -> ev.ToolStarted:
    kind, raw = TOOL_KINDS.get(block.name), block.input
    subject = label = ""
    if kind is _SHELL:
        arguments = _arguments(raw)
        subject, label = arguments.command, arguments.description
    elif kind is _DELEGATE:
        subject = label = _arguments(raw).description
    return ev.ToolStarted(
        time_ms,
        names.call_id(block.id),
        block.name if kind else names.clean(block.name),
        kind or _OTHER,
        # A model words the description of one command differently each time.
        hash((block.name, subject if subject and kind is _SHELL else bytes(raw))),
        len(raw),
        subject[: ev.EXCERPT_CHARS],
        parent_id,
        bytes(raw).decode(errors="replace")[: ev.CAPTURE_CHARS] if detail > 1 else "",
        kind is not None,
        label[: ev.EXCERPT_CHARS] if detail else "",
        stamp_ms if stamp_ms < time_ms else None,
    )


def ended(call: Call, block: Block, row: Row, time_ms: int, stamp_ms: int, detail: ev.Detail) -> ev.ToolEnded:
    output = text_in(block.content) if detail or block.is_error else ""
    error_type = child_id = None
    if block.is_error:
        error_type = next((code for start, code in _ERRORS.items() if output.startswith(start)), ev.OTHER_ERROR)
    if call.started.kind is _DELEGATE and (agent_id := _outcome(row.tool_use_result).agent_id):
        child_id = names.clean(agent_id)
    return ev.ToolEnded(
        time_ms,
        call.started.call_id,
        error_type,
        child_id,
        output[: ev.CAPTURE_CHARS if detail > 1 else ev.EXCERPT_CHARS] if detail else "",
        len(block.content),
        not block.is_error,  # a call can be refused or cancelled before its tool is looked up
        stamp_ms if stamp_ms < time_ms else None,
    )


def asked_a_person(call: Call, block: Block, row: Row) -> bool:
    """Whether the result shows that the call sat at a permission prompt."""
    if (decision := row.permission_decision) is not None:
        return decision.source.startswith("user_") and decision.reason_type != "rule"
    if not block.is_error or not (output := text_in(block.content)).startswith(_REFUSED):
        return False
    # Stopping a tool that runs gives the same words. But that takes no reason, and an edit leaves no time for it.
    return "the user said:" in output or call.started.kind is ev.ToolKind.EDIT


def plan_after(call: Call, row: Row, tasks: dict[int, bool], time_ms: int) -> ev.PlanChanged | None:
    """Applies a call that succeeded to `tasks`, which says for a digest of each task's id whether it is done."""
    name, arguments = call.started.name, _arguments(call.arguments)
    if name == "TodoWrite":
        states = [todo.status for todo in arguments.todos]
        return ev.PlanChanged(time_ms, len(states), states.count("completed"))
    if name == "TaskCreate" and (task := _outcome(row.tool_use_result).task) is not None:
        if all(tasks.values()) or len(tasks) >= MAX_TASKS:  # the program drops a finished list
            tasks.clear()
        tasks[_digest(task.id)] = False
    elif name == "TaskUpdate" and arguments.status and (key := _digest(arguments.task_id)) in tasks:
        if arguments.status == "deleted":
            del tasks[key]
        else:
            tasks[key] = arguments.status == "completed"
    else:
        return None
    return ev.PlanChanged(time_ms, len(tasks), sum(tasks.values()))


def _digest(task_id: str | int) -> int:
    return crc32(str(task_id).encode())
