"""dsh's vocabulary in neutral terms."""

from cvp_exporter.events import EndReason, ToolKind
from cvp_exporter.sources.names import Cleaned

AGENT = "dsh"
NEWEST_VERSION = 4
ANCHOR_PLUGIN = "dsh-cot-anchor"
ANCHOR_HARD_STOP = "cot-anchor-budget-pseudo-abort"

_TOOLS = {
    ToolKind.SHELL: "bash pwsh",
    ToolKind.READ: "read read_image",
    ToolKind.SEARCH: "grep glob",
    ToolKind.EDIT: "edit write str_replace_editor",
    ToolKind.PLAN: "todo_write",
    ToolKind.DELEGATE: "subagent subagent_fork workflow ralph",
    ToolKind.WEB: "web_fetch web_search",
    ToolKind.CODE: "run_code",
    ToolKind.POLL: "job_output job_list list_agents",
    ToolKind.ASK: "ask_user_question exit_plan_mode",
}
TOOL_KINDS = {name: kind for kind, names in _TOOLS.items() for name in names.split()}
END_REASONS = {reason.value: reason for reason in EndReason} | {"disposed": EndReason.ABORTED}
FINISH_REASONS = {"stop": "stop", "tool-calls": "tool_call", "max-tokens": "length", "aborted": "cancelled"}

clean_provider = Cleaned({"deepseek-official": "deepseek"}).__getitem__  # the GenAI conventions' name for it
