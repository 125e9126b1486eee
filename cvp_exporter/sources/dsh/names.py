"""dsh's vocabulary in neutral terms, and the cleaning of names that will leave the process."""

import re

from cvp_exporter.events import EndReason, ToolKind

MAX_NAME_CHARS = 128
OTHER_ERROR = "_OTHER"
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

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:[/\\]")
_CODE = re.compile(r"[A-Za-z0-9_.-]{1,64}")


class _Cleaned(dict[str, str]):
    """Names without control characters, of bounded length. Local model servers name a model by its full path."""

    def __missing__(self, name: str) -> str:
        cleaned = _CONTROL.sub("\ufffd", (folder_name(name) if _ABSOLUTE.match(name) else name)[:MAX_NAME_CHARS])
        if len(name) <= MAX_NAME_CHARS and len(self) < 2000:
            self[name] = cleaned
        return cleaned


clean = _Cleaned().__getitem__
clean_provider = _Cleaned({"deepseek-official": "deepseek"}).__getitem__  # the GenAI conventions' name for it


def folder_name(path: str) -> str:
    """The last part of a path from any operating system."""
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def error_code(code: object) -> str:
    """A plugin may put anything in an error's code. Only what looks like a code passes."""
    return str(code) if isinstance(code, str | int) and _CODE.fullmatch(str(code)) else OTHER_ERROR
