"""Codex's tools in neutral terms: what a call asks for, and how it went."""

import re
from typing import Any

from msgspec import Raw, Struct, json

from cvp_exporter import events as ev
from cvp_exporter.sources import names
from cvp_exporter.sources.codex.parsing import joined
from cvp_exporter.sources.codex.rows import Block, Item, Payload
from cvp_exporter.sources.lenient import lenient

FAILED, DECLINED, ABORTED, UNSUPPORTED = "TOOL_FAILED", "TOOL_DECLINED", "TOOL_ABORTED", "UNKNOWN_TOOL"

_TOOLS = {
    ev.ToolKind.SHELL: "exec_command shell shell_command local_shell container.exec",
    ev.ToolKind.READ: "read_file view_image read_mcp_resource",
    ev.ToolKind.SEARCH: "grep_files list_dir tool_search list_mcp_resources list_mcp_resource_templates",
    ev.ToolKind.EDIT: "apply_patch",
    ev.ToolKind.PLAN: "update_plan",
    ev.ToolKind.DELEGATE: "spawn_agent spawn_agents_on_csv",
    ev.ToolKind.WEB: "web_search image_generation",
    ev.ToolKind.CODE: "exec js_repl",
    ev.ToolKind.POLL: "write_stdin wait wait_agent list_agents",
    ev.ToolKind.ASK: "request_user_input request_permissions",
    ev.ToolKind.OTHER: "send_input send_message followup_task resume_agent interrupt_agent close_agent",
}
KINDS = {name: kind for kind, each in _TOOLS.items() for name in each.split()}
# The rows that tell of a call's end, by the tool that they stand for. The others name their tool.
ITEMS = {
    **dict.fromkeys(("CommandExecution", "exec_command_end"), "exec_command"),
    **dict.fromkeys(("FileChange", "patch_apply_end"), "apply_patch"),
    **dict.fromkeys(("WebSearch", "web_search_end"), "web_search"),
    **dict.fromkeys(("SubAgentActivity", "sub_agent_activity", "collab_agent_spawn_end"), "spawn_agent"),
    **dict.fromkeys(("McpToolCall", "mcp_tool_call_end", "DynamicToolCall", "CollabAgentToolCall"), ""),
    "ImageView": "view_image",
}

_SHELL, _CODE, _POLL, _DELEGATE = ev.ToolKind.SHELL, ev.ToolKind.CODE, ev.ToolKind.POLL, ev.ToolKind.DELEGATE
_OTHER = ev.ToolKind.OTHER  # an enum's members are slow to look up
_INNER_TOOLS = re.compile(r"tools\.(\w+)\(")
_INNER_COMMAND = re.compile(r"""cmd["']?\s*:\s*("(?:[^"\\]+|\\.)*+"|'[^']*'|`[^`]*`)""")
_PLAN_STATES = re.compile(r"""status["']?\s*:\s*["'](pending|in_progress|completed)["']""")
_HEADER = re.compile(
    r"(?:Chunk ID: .*\n|Wall time.*\n|(?:Process exited with code|Exit code:) (?P<code>-?\d+)\n|Original token.*\n"
    r"|(?P<running>Process running).*\n|Script (?P<state>\w+).*\n|Total output.*\n){1,5}Output:\n?"
)
_WALL_TIME = re.compile(r"^Wall time: (\d{1,9}(?:\.\d+)?) seconds", re.MULTILINE)
_CHILD = re.compile(r'\{"agent_id":"([\w-]{1,64})"')
_FAILURE = re.compile(
    r"(unsupported )|(aborted|Wall time: [\d.]+ seconds\naborted by user)"
    r"|((?:exec command |patch )?rejected|\w+ failed.{0,200}Rejected\()"
    r"|Script failed|\w+ (?:verification )?failed|failed to |execution error"
)


class _Arguments(Struct, gc=False):
    cmd: Any = None
    command: Any = None
    justification: Any = None
    task_name: Any = None


class _Metadata(Struct, gc=False):
    exit_code: int = 0


class _Wrapped(Struct, gc=False):
    """How older versions give the result of a command or a patch."""

    output: str
    metadata: _Metadata


class Result(Struct, gc=False):
    error_type: str | None
    output: str
    chars: int
    header: str = ""
    goes_on: bool = False  # in the background
    child_id: str | None = None

    @property
    def wall_ms(self) -> int | None:
        return round(float(found[1]) * 1000) if (found := _WALL_TIME.search(self.header)) else None


_arguments = lenient(_Arguments, _Arguments())
_wrapped = lenient(_Wrapped, _Wrapped("", _Metadata()))
_string = lenient(str, "")
_command = lenient(list[str], [])
_outcome = lenient(dict[str, Raw], {})


def arguments_of(call: Payload) -> str:
    if isinstance(arguments := call.arguments, str):
        return arguments
    return call.input or (bytes(call.action).decode(errors="replace") if arguments is None else _dump(arguments))


def started(call: Payload, call_id: str, arguments: str, time_ms: int, detail: ev.Detail) -> ev.ToolStarted:
    name = call.name or call.type.removesuffix("_call")
    if call.namespace and call.namespace.startswith("mcp__"):
        name = f"{call.namespace.rstrip('_')}__{name.lstrip('_')}"
    kind, subject, label = KINDS.get(name, _OTHER), "", ""
    if kind is _SHELL:
        asked = _arguments(arguments)
        subject = asked.cmd if type(asked.cmd) is str else _script(asked.command)
        label = _script(asked.justification) if asked.justification else ""
    elif kind is _CODE:
        subject = _inner_command(arguments)
        if (
            not subject
            and (inner := _INNER_TOOLS.findall(arguments))
            and {KINDS.get(each) for each in inner} == {_POLL}
        ):
            kind = _POLL
    elif kind is _DELEGATE:
        subject = _script(_arguments(arguments).task_name)
    return ev.ToolStarted(
        time_ms,
        call_id,
        names.clean(name),
        kind,
        hash((name, subject if subject and kind is _SHELL else arguments)),
        len(arguments),
        subject[: ev.EXCERPT_CHARS],
        None,
        arguments[: ev.CAPTURE_CHARS] if detail > 1 else "",
        name in KINDS,
        label[: ev.EXCERPT_CHARS] if detail else "",
    )


def nested(item: Item, call_id: str, parent_id: str, time_ms: int, began_ms: int, detail: ev.Detail) -> ev.ToolStarted:
    """A call that a script made."""
    tool = item.invocation or item
    name = ITEMS[item.type] or (f"mcp__{tool.server}__{tool.tool}" if tool.server else tool.tool)
    subject = _script(_command(item.command)) if name == "exec_command" else ""
    return ev.ToolStarted(
        time_ms,
        call_id,
        names.clean(name),
        KINDS.get(name, _OTHER),
        fingerprint=hash((name, subject or call_id)),
        argument_chars=len(subject),
        subject=subject[: ev.EXCERPT_CHARS],
        parent_id=parent_id,
        arguments=subject[: ev.CAPTURE_CHARS] if detail > 1 else "",
        known=name in KINDS,
        began_ms=began_ms,
        incidental=True,
    )


def plan(name: str, arguments: str, time_ms: int) -> ev.Event | None:
    """In code mode a plan exists only as JavaScript, so both forms are read as text."""
    at = 0 if name == "update_plan" else arguments.rfind("tools.update_plan(")
    states = _PLAN_STATES.findall(arguments, at) if at >= 0 else []
    return ev.PlanChanged(time_ms, len(states), states.count("completed")) if states else None


def result(output: str | list[Block] | None, limit: int) -> Result:
    """An output has no error flag. Only Codex's own words at its start tell, never what a command printed."""
    text = joined(output)
    if text.startswith(("Command: ", '{"output":')):  # older forms, which have their facts further on
        if text[0] == "C":
            text = text[text.find("\nChunk ID: ") + 1 :]
        elif (wrapped := _wrapped(text)).output:
            return Result(FAILED if wrapped.metadata.exit_code else None, wrapped.output[:limit], len(wrapped.output))
    if (header := _HEADER.match(text)) is not None:
        code, state, end = header["code"], header["state"], header.end()
        failed = code not in (None, "0") or state == "failed"
        goes_on = state == "running" or header["running"] is not None
        return Result(FAILED if failed else None, text[end : end + limit], len(text) - end, header[0], goes_on)
    if (failure := _FAILURE.match(text)) is not None:
        return Result((FAILED, UNSUPPORTED, ABORTED, DECLINED)[failure.lastindex or 0], text[:limit], len(text))
    return Result(None, text[:limit], len(text), child_id=found[1] if (found := _CHILD.match(text)) else None)


def item_error(item: Item) -> str | None:
    if item.status == "declined":
        return DECLINED
    failed = item.status == "failed" or item.exit_code or (item.invocation and "Err" in _outcome(item.result))
    return FAILED if failed else None


def child_of(item: Item) -> str | None:
    child_id = item.agent_thread_id if item.kind == "started" else item.new_thread_id
    if item.tool == "spawn_agent" and item.receiver_thread_ids:
        child_id = item.receiver_thread_ids[0]
    return names.clean(child_id) if child_id else None


def _script(command: object) -> str:
    """What a shell is asked to run, without the shell."""
    if isinstance(command, list):
        words = [word for word in command if isinstance(word, str)]
        return words[-1] if len(words) > 2 and words[-2] in ("-c", "-lc", "-Command") else " ".join(words)
    return command if isinstance(command, str) else ""


def _inner_command(script: str) -> str:
    if (found := _INNER_COMMAND.search(script)) is None:
        return ""
    return (_string(found[1]) if found[1][0] == '"' else "") or found[1][1:-1]


def _dump(value: object) -> str:
    return json.encode(value).decode()
