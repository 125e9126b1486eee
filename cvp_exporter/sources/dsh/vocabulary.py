"""dsh's vocabulary in neutral terms."""

from cvp_exporter.events import OTHER_ERROR, EndReason, ToolKind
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
    ToolKind.OTHER: """create_goal get_goal update_goal interrupt_agent send_message report job_kill skill present lsp
        working_directory schedule_create schedule_delete schedule_list""",
}
TOOL_KINDS = {name: kind for kind, names in _TOOLS.items() for name in names.split()}
# dsh gives these, or a refusal without a code, whether or not there is such a tool.
ERRORS_OF_ANY_NAME = {
    *"UNKNOWN_TOOL ABORTED ABORTED_BEFORE_DISPATCH TOOL_NOT_STARTED TOOL_OUTCOME_UNKNOWN".split(),
    OTHER_ERROR,
}
PERSONS_MESSAGES = {"user", "user-question-reply", "im"}  # by `source.kind`
SKILL_MESSAGE = "skill-invocation"
END_REASONS = {reason.value: reason for reason in EndReason} | {"disposed": EndReason.ABORTED}
FINISH_REASONS = {"stop": "stop", "tool-calls": "tool_call", "max-tokens": "length", "aborted": "cancelled"}

clean_provider = Cleaned({"deepseek-official": "deepseek"}).__getitem__  # the GenAI conventions' name for it

# Declared only because skipping a row of a known type is quicker than failing on an unknown one.
IGNORED_ROWS = """
agent-preset/selected agent/inbox/spliced approval/policy command/run command/done compaction/prune
deliverables/presented developer/message goal/change hook/invoked hook/result image/offload model/selection
permission/preset plan/mode sandbox/mode schedule/change session-log-deepseek/delivery-accepted session/title
session/title-llm-request subagent/catalog subagent/model-selection-policy system/message tool-workflow/run-start
tool-workflow/agent-start tool-workflow/agent-end tool-workflow/run-end web/deepseek-search-llm-request
working-directory/change workspace/changes
""".split()
