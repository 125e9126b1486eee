"""Share a step's working time out among its calls, so that no instant counts twice."""

from msgspec import Struct

from cvp_exporter.events import ToolKind
from cvp_exporter.turns.state import ModelCall, Step, ToolCall


class TimeSpent(Struct, frozen=True, gc=False):
    model_ms: list[int]  # for each of the step's model calls
    tool_ms: int
    subagent_ms: int  # the part of `tool_ms`


def time_spent(step: Step) -> TimeSpent:
    """Where calls overlap, the time goes to the one that began first.

    Tools are timed on the working clock, which leaves out waits and sleep. Model calls have only the log's clock, so
    they are held to the working time that the tools leave.
    """
    calls: list[ModelCall | ToolCall] = [*step.model_calls, *step.calls.values()]
    calls.sort(key=lambda call: call.start_ms)
    shares: dict[ModelCall, int] = {}
    tool_ms = subagent_ms = 0
    reached_ms = model_reached_ms = step.start_ms
    work_reached_ms = step.work_start_ms
    for call in calls:
        end_ms = call.end_ms or call.start_ms
        if isinstance(call, ModelCall):
            shares[call] = share_ms = max(end_ms - max(call.start_ms, reached_ms), 0)
            if share_ms:
                model_reached_ms = end_ms
        else:
            work_start_ms = max(call.work_start_ms + max(model_reached_ms - call.start_ms, 0), work_reached_ms)
            if (share_ms := call.work_end_ms - work_start_ms) > 0:
                work_reached_ms = call.work_end_ms
                tool_ms += share_ms
                subagent_ms += share_ms if call.started.kind is ToolKind.DELEGATE else 0
        reached_ms = max(reached_ms, end_ms)
    model_ms, left_ms = [], max(step.work_end_ms - step.work_start_ms - tool_ms, 0)
    for call in step.model_calls:
        model_ms.append(share_ms := min(shares[call], left_ms))
        left_ms -= share_ms
    return TimeSpent(model_ms, tool_ms, subagent_ms)
