"""Features from the user's own memory: how long was left after like prompts, calls and replies."""

from bisect import bisect_left
from heapq import nlargest
from math import expm1, nan

from msgspec import Struct

from cvp_exporter.forecast.features.pace import Pace
from cvp_exporter.forecast.features.request import Request
from cvp_exporter.forecast.features.step import reply_of
from cvp_exporter.forecast.history import Habits, beyond
from cvp_exporter.forecast.memory import NOTHING, Memory, call_cue, joined, reply_cue
from cvp_exporter.turns.state import Step, ToolCall

SAME_PROMPTS = 15  # the latest
LIKE_PROMPTS = 10  # the most alike


class PromptRecall(Struct, frozen=True, gc=False, kw_only=True):
    same_prompt_left: float
    same_prompt_steps_left: float
    same_prompt_turns: float
    same_prompt_longer: float
    like_prompt_left: float
    like_prompt_longer: float
    like_prompt_likeness: float
    nearest_prompt_ratio: float  # of its length to the time so far
    nearest_prompt_likeness: float


class StepRecall(Struct, frozen=True, gc=False, kw_only=True):
    same_call_left: float
    same_call_turns: float
    same_calls_left: float  # after the same two calls in a row
    same_calls_turns: float
    same_stage_left: float  # after the same call under the same prompt
    same_stage_turns: float
    same_reply_left: float
    same_reply_turns: float


class LikeTurns:
    """Those of a user's turns whose prompts were the same as a request's, or much like it."""

    def __init__(self, request: Request, user: Habits) -> None:
        self.request, self.user = request, user
        same = [turn for turn in user.turns if turn.prompt_cue == request.cue][-SAME_PROMPTS:] if request.cue else []
        self._same_seconds = sorted([turn.seconds for turn in same])
        self._same_steps = sorted([turn.steps for turn in same])
        own = request.signature
        overlaps = [
            (shared.bit_count() / (own | other).bit_count(), place)
            for place, other in enumerate(user.signatures)
            if (shared := own & other)
        ]
        like = nlargest(LIKE_PROMPTS, overlaps)
        self._like_seconds = sorted([user.turns[place].seconds for _, place in like])
        self._likeness = sum([likeness for likeness, _ in like]) / LIKE_PROMPTS
        self._nearest = (like[0][0], user.turns[like[0][1]].seconds) if like else (0, nan)

    def features(self, elapsed: float, steps: int) -> PromptRecall:
        same, like = self._same_seconds, self._like_seconds
        return PromptRecall(
            same_prompt_left=beyond(same, elapsed),
            same_prompt_steps_left=beyond(self._same_steps, steps),
            same_prompt_turns=len(same),
            same_prompt_longer=len(same) - bisect_left(same, elapsed),
            like_prompt_left=beyond(like, elapsed),
            like_prompt_longer=len(like) - bisect_left(like, elapsed) if like else nan,
            like_prompt_likeness=self._likeness,
            nearest_prompt_ratio=self._nearest[1] / (elapsed + 1),
            nearest_prompt_likeness=self._nearest[0],
        )


def latest_cues(pending: ToolCall | None, pace: Pace) -> tuple[int, int]:
    """Of the call that runs or else the last one, and of the call before that."""
    return (call_cue(pending.started), pace.cue) if pending else (pace.cue, pace.earlier_cue)


def step_recall(step: Step | None, pending: ToolCall | None, pace: Pace, prompt_cue: int, memory: Memory) -> StepRecall:
    cue, earlier_cue = latest_cues(pending, pace)
    call, calls = memory.recall(cue), memory.recall(joined(earlier_cue, cue))
    stage = memory.recall(joined(prompt_cue, cue)) if prompt_cue else NOTHING
    saying = answer.text if (answer := reply_of(step)) else ""
    said = saying or (pace.replies[0] if pace.reply_chars else "")
    reply = memory.recall(reply_cue(said)) if said else NOTHING
    return StepRecall(
        same_call_left=expm1(call.before if pending else call.after),
        same_call_turns=call.turns,
        same_calls_left=expm1(calls.before if pending else calls.after),
        same_calls_turns=calls.turns,
        same_stage_left=expm1(stage.before if pending else stage.after),
        same_stage_turns=stage.turns,
        same_reply_left=expm1(reply.before if saying else reply.after),
        same_reply_turns=reply.turns,
    )
