"""Claude Code's words in neutral terms."""

import re
from enum import Enum
from hashlib import blake2b

from cvp_exporter.events import ToolKind, Usage
from cvp_exporter.sources.claude_code.rows import Row

AGENT = "claude-code"
PROVIDER = "anthropic"
SYNTHETIC = "<synthetic>"  # the model of an answer that the program made up

_TOOLS = {
    ToolKind.SHELL: "Bash PowerShell",
    ToolKind.READ: "Read NotebookRead ReadMcpResourceTool",
    ToolKind.SEARCH: "Grep Glob LS LSP",
    ToolKind.EDIT: "Edit MultiEdit Write NotebookEdit",
    ToolKind.PLAN: "TodoWrite TaskCreate TaskUpdate TaskList TaskGet",
    ToolKind.DELEGATE: "Agent Task Workflow",
    ToolKind.WEB: "WebFetch WebSearch",
    ToolKind.POLL: "TaskOutput BashOutput AgentOutputTool",
    ToolKind.ASK: "AskUserQuestion ExitPlanMode",
    ToolKind.OTHER: "Skill SlashCommand ToolSearch EnterPlanMode EnterWorktree ExitWorktree TaskStop KillShell Monitor "
    "SendMessage ScheduleWakeup CronCreate CronDelete CronList TeamCreate TeamDelete ListMcpResourcesTool",
}
TOOL_KINDS = {name: kind for kind, names in _TOOLS.items() for name in names.split()}

# How results start.
REFUSED = "The user doesn't want to"
UNFINISHED = "[Tool call interrupted"
TOOL_ERRORS = (
    ("Exit code ", "EXIT_CODE"),
    (REFUSED, "REJECTED"),
    ("[Request interrupted", "ABORTED"),
    ("<tool_use_error>Error: No such tool", "UNKNOWN_TOOL"),
    ("<tool_use_error>InputValidationError", "INVALID_ARGUMENTS"),
)

LAST_ANSWERS: dict[str | None, str] = {"end_turn": "stop", "stop_sequence": "stop", "refusal": "content_filter"}
CUT_ANSWERS = {"max_tokens", "model_context_window_exceeded"}
STOP_HOOKS = {"Stop", "SubagentStop"}
STOP_NOTICES = {"turn_duration", "stop_hook_summary"}
CONVERSATION_REQUESTS = ("repl_main_thread", "sdk", "agent:")  # titles and suggestions have other sources

_LOCAL = ("<command-name>", "<local-command", "<bash-input>", "<bash-std", "Unknown skill: ", "Unknown slash command")
_AUTOMATIC = ("<task-notification>", "<scheduled-task", "<ci-monitor-event", "<teammate-message")
_CONTEXT = ("<system-reminder>", "[Image", "Continue from where you left off")
_BY_PEOPLE = {"", "human", "sdk"}
_ISSUED_ID = re.compile(r"(?:toolu|tooluse|call|chatcmpl)[_-][A-Za-z0-9_-]{1,64}")
_ISSUED_ANSWER_ID = re.compile(r"msg_(?:[a-z]+_)?01[A-Za-z0-9]{22}")


class Said(Enum):
    """What a `user` row without a tool's result is."""

    PROMPT = "prompt"
    WAKING = "waking"  # a prompt that no person wrote
    INTERRUPT = "interrupt"
    LOCAL = "local"  # a command that the program runs itself, or its output
    EXIT = "exit"
    HOOK_FEEDBACK = "hook feedback"
    INSTRUCTIONS = "instructions"  # of a skill or command
    CONTEXT = "context"  # other text from the program


def said(row: Row, text: str) -> Said:
    if text.startswith("[Request interrupted"):
        return Said.INTERRUPT
    if text.startswith(_LOCAL):
        return Said.EXIT if text.startswith("<command-name>/exit<") else Said.LOCAL
    if text.startswith("Stop hook feedback"):
        return Said.HOOK_FEEDBACK
    if row.is_meta or row.is_compact_summary:
        return Said.CONTEXT if row.is_compact_summary or text.startswith(_CONTEXT) else Said.INSTRUCTIONS
    if text.startswith(_AUTOMATIC) or (row.turn_origin or (row.origin.kind if row.origin else "")) not in _BY_PEOPLE:
        return Said.WAKING
    return Said.PROMPT


def identity(message_id: str, request_id: str | None, usage: Usage | None) -> str:
    """The same in each copy of an answer, and empty where a gateway may have given another answer the same id."""
    if usage is None:
        return ""
    if _ISSUED_ANSWER_ID.fullmatch(message_id):  # early resumes copy it without its request's id
        return f"{message_id} {usage.input}"
    return f"{message_id} {usage.input} {request_id}" if request_id else ""


def safe_id(call_id: str) -> str:
    """Behind some gateways the model itself writes a call's id, so only one in a provider's shape may leave."""
    return call_id if _ISSUED_ID.fullmatch(call_id) else blake2b(call_id.encode(), digest_size=12).hexdigest()
