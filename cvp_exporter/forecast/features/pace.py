"""Features of a turn's finished steps."""

import re
from collections import deque
from math import nan

from msgspec import Struct

from cvp_exporter.events import ToolKind
from cvp_exporter.forecast.memory import Sighting, call_cue, reply_cue
from cvp_exporter.turns.state import Step, ToolCall, Turn

KINDS = {kind: float(index) for index, kind in enumerate(ToolKind)}
MAX_SIGHTINGS = 300  # the latest, so that a turn's size does not depend on its length

_COMMITS = re.compile(r"\bgit (commit|push)\b|\bgh pr create\b")
_CHECKS = re.compile(r"test|lint|check|build|\btsc\b|clippy|\bvet\b")
_SHELL, _READ, _SEARCH, _EDIT = ToolKind.SHELL, ToolKind.READ, ToolKind.SEARCH, ToolKind.EDIT


class Finished(Struct, frozen=True, gc=False, kw_only=True):
    steps: float
    last_step_seconds: float
    recent_step_mean: float
    recent_step_max: float
    longest_step_seconds: float
    step_average: float
    think_average: float
    last_think_seconds: float
    tool_share: float
    last_kind: float
    second_last_kind: float
    last_calls: float
    calls_per_step: float
    steps_since_edit: float
    steps_since_reply: float
    steps_since_shell: float
    steps_since_commit: float
    steps_since_check: float
    steps_since_error: float
    steps_before_edit: float
    output_tokens: float
    context_growth: float
    explore_average: float
    edit_average: float
    shell_average: float
    error_average: float
    last_argument_chars: float
    last_result_chars: float
    last_reply_chars: float
    shell_calls: float
    read_calls: float
    search_calls: float
    edit_calls: float
    delegate_calls: float
    plan_calls: float
    commits: float
    checks: float


def _blend(average: float, value: float, weight: float = 0.3) -> float:
    return value if average != average else average + weight * (value - average)


class Pace:
    """Running totals over a turn's finished steps. `per_ms` is the forecast seconds in one millisecond of the log."""

    def __init__(self, per_ms: float) -> None:
        self.per_ms = per_ms
        self.recent: list[float] = []
        self.average = self.think_average = self.last_think = self.longest = nan
        self.explore = self.edit = self.shell = self.errors = nan
        self.think_seconds = self.tool_seconds = 0.0
        self.last_kind = self.second_last_kind = self.last_calls = self.reply_chars = nan
        self.edit_step = self.first_edit_step = self.reply_step = self.shell_step = nan
        self.commit_step = self.check_step = self.error_step = nan
        self.first_context = self.context = nan
        self.output_tokens = self.commits = self.checks = 0
        self.mix: dict[ToolKind, int] = {}
        self.replies = self.commands = ("", "")  # text: the last two, newest first
        self.opening = self.thinking = ""  # text
        self.last_call: ToolCall | None = None  # of the last step
        self.cue = self.earlier_cue = 0  # of the last two steps' last calls
        self.calls_seen: deque[tuple[int, Sighting]] = deque(maxlen=MAX_SIGHTINGS)  # each after the cue before it
        self.replies_seen: deque[Sighting] = deque(maxlen=MAX_SIGHTINGS)

    def add(self, step: Step) -> None:
        seconds = (step.work_end_ms - step.work_start_ms) * self.per_ms
        think = seconds if step.reply is None else (step.work_reply_ms - step.work_start_ms) * self.per_ms
        self.recent = [*self.recent[-2:], seconds]
        self.average, self.think_average = _blend(self.average, seconds), _blend(self.think_average, think)
        self.last_think, self.longest = think, max(seconds, self.longest)
        self.think_seconds += think
        self.tool_seconds += seconds - think
        self._add_reply(step)
        self._add_calls(step)

    def _add_reply(self, step: Step) -> None:
        if (reply := step.reply) is None:
            return
        self.thinking, self.reply_chars = reply.thinking, reply.text_chars
        self.opening = self.opening or reply.thinking or reply.text
        if reply.text:
            self.replies, self.reply_step = (reply.text, self.replies[0]), step.turn.steps
            seen = reply_cue(reply.text), step.work_reply_ms * self.per_ms, step.work_end_ms * self.per_ms
            self.replies_seen.append(seen)
        if reply.usage is not None:
            self.context = reply.usage.input
            self.output_tokens += reply.usage.output
            if self.first_context != self.first_context:
                self.first_context = self.context

    def _add_calls(self, step: Step) -> None:
        steps, call, kind, failed = step.turn.steps, None, None, False
        for call in step.calls.values():
            kind = call.started.kind
            self.mix[kind] = self.mix.get(kind, 0) + 1
            if call.error_type is not None:
                self.error_step, failed = steps, True
            if kind is _EDIT:
                self.edit_step, self.first_edit_step = steps, min(steps, self.first_edit_step)
            elif kind is _SHELL:
                self._add_command(call.started.subject, steps)
        self.last_call, self.last_calls = call, len(step.calls)
        self.earlier_cue, self.cue = self.cue, call_cue(call.started) if call else 0
        if call is not None:
            seen = self.cue, call.work_start_ms * self.per_ms, step.work_end_ms * self.per_ms
            self.calls_seen.append((self.earlier_cue, seen))
        self.second_last_kind, self.last_kind = self.last_kind, nan if kind is None else KINDS[kind]
        self.explore = _blend(self.explore, float(kind is _READ or kind is _SEARCH), 0.2)
        self.edit = _blend(self.edit, float(kind is _EDIT), 0.2)
        self.shell = _blend(self.shell, float(kind is _SHELL), 0.2)
        self.errors = _blend(self.errors, float(failed), 0.2)

    def _add_command(self, command: str, steps: int) -> None:
        self.commands, self.shell_step = (command, self.commands[0]), steps
        if _COMMITS.search(command, 0, 200):
            self.commits, self.commit_step = self.commits + 1, steps
        elif _CHECKS.search(command, 0, 200):
            self.checks, self.check_step = self.checks + 1, steps

    def features(self, turn: Turn) -> Finished:
        steps, recent, mix, call = turn.steps, self.recent or [nan], self.mix, self.last_call
        return Finished(
            steps=steps,
            last_step_seconds=recent[-1],
            recent_step_mean=sum(recent) / len(recent),
            recent_step_max=max(recent),
            longest_step_seconds=self.longest,
            step_average=self.average,
            think_average=self.think_average,
            last_think_seconds=self.last_think,
            tool_share=self.tool_seconds / (self.tool_seconds + self.think_seconds + 0.001) if steps else nan,
            last_kind=self.last_kind,
            second_last_kind=self.second_last_kind,
            last_calls=self.last_calls,
            calls_per_step=sum(mix.values()) / steps if steps else nan,
            steps_since_edit=steps - self.edit_step,
            steps_since_reply=steps - self.reply_step,
            steps_since_shell=steps - self.shell_step,
            steps_since_commit=steps - self.commit_step,
            steps_since_check=steps - self.check_step,
            steps_since_error=steps - self.error_step,
            steps_before_edit=self.first_edit_step,
            output_tokens=self.output_tokens,
            context_growth=self.context - self.first_context,
            explore_average=self.explore,
            edit_average=self.edit,
            shell_average=self.shell,
            error_average=self.errors,
            last_argument_chars=call.started.argument_chars if call else nan,
            last_result_chars=call.output_chars if call else nan,
            last_reply_chars=self.reply_chars,
            shell_calls=mix.get(_SHELL, 0),
            read_calls=mix.get(_READ, 0),
            search_calls=mix.get(_SEARCH, 0),
            edit_calls=mix.get(_EDIT, 0),
            delegate_calls=mix.get(ToolKind.DELEGATE, 0),
            plan_calls=mix.get(ToolKind.PLAN, 0),
            commits=self.commits,
            checks=self.checks,
        )
