"""Features of the open step."""

from math import nan

from msgspec import Struct

from cvp_exporter.events import Replied
from cvp_exporter.forecast.features.pace import KINDS, Pace
from cvp_exporter.turns.state import Step, ToolCall


class OpenStep(Struct, frozen=True, gc=False, kw_only=True):
    calls_pending: float = 0
    pending_kind: float = nan
    pending_argument_chars: float = nan
    step_calls: float = nan
    reply_tokens: float = nan
    reply_chars: float = nan
    reply_seconds: float = nan
    context_tokens: float


def reply_of(step: Step | None) -> Replied | None:
    """Not the first blocks of an answer: agents log them late, so a live forecast would never have had them."""
    if step is None or (reply := step.reply) is None:
        return None
    return reply if reply.finish or reply.requested_calls or step.calls else None


def pending_call(step: Step | None) -> ToolCall | None:
    """The newest that still runs."""
    return next(reversed(step.running.values())) if step and step.reply and step.running else None


def open_step(step: Step | None, pace: Pace) -> OpenStep:
    if step is None or (reply := reply_of(step)) is None:
        return OpenStep(context_tokens=pace.context)
    call = pending_call(step)
    return OpenStep(
        calls_pending=len(step.running) + max(reply.requested_calls - len(step.calls), 0),
        pending_kind=KINDS[call.started.kind] if call else nan,
        pending_argument_chars=call.started.argument_chars if call else nan,
        step_calls=len(step.calls),
        reply_tokens=reply.usage.output if reply.usage else nan,
        reply_chars=reply.text_chars,
        reply_seconds=(step.work_reply_ms - step.work_start_ms) * pace.per_ms,
        context_tokens=reply.usage.input if reply.usage else pace.context,
    )
