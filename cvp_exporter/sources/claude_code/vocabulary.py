"""Claude Code's words in neutral terms."""

from enum import Enum

from cvp_exporter.events import ToolKind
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

LAST_ANSWERS = {"end_turn": "stop", "stop_sequence": "stop", "refusal": "content_filter"}  # by stop reason
CUT_ANSWERS = {"max_tokens", "model_context_window_exceeded"}
STOP_HOOKS = {"Stop", "SubagentStop"}
STOP_NOTICES = {"turn_duration", "stop_hook_summary"}
CONVERSATION_REQUESTS = ("repl_main_thread", "sdk", "agent:")  # titles and suggestions have other sources

_LOCAL = ("<command-name>", "<local-command", "<bash-input>", "<bash-std", "Unknown skill: ", "Unknown slash command")
_AUTOMATIC = ("<task-notification>", "<scheduled-task", "<ci-monitor-event", "<teammate-message")
_BY_PEOPLE = {"", "human", "sdk"}


class Said(Enum):
    """What a `user` row without a tool's result is."""

    PROMPT = "prompt"
    WAKING = "waking"  # a prompt that no person wrote
    INTERRUPT = "interrupt"
    LOCAL = "local"  # a command that the program runs itself, or its output
    HOOK_FEEDBACK = "hook feedback"
    CONTEXT = "context"  # other text from the program


def said(row: Row, text: str) -> Said:
    if text.startswith("[Request interrupted"):
        return Said.INTERRUPT
    if text.startswith(_LOCAL):
        return Said.LOCAL
    if text.startswith("Stop hook feedback"):
        return Said.HOOK_FEEDBACK
    if row.is_meta or row.is_compact_summary:
        return Said.CONTEXT
    if text.startswith(_AUTOMATIC) or (row.turn_origin or (row.origin.kind if row.origin else "")) not in _BY_PEOPLE:
        return Said.WAKING
    return Said.PROMPT
