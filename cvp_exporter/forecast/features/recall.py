"""Features from the user's own memory: how long was left after like prompts, calls and replies."""

from bisect import bisect_left
from heapq import nlargest
from math import expm1, log1p, nan

from msgspec import Struct

from cvp_exporter.forecast.features.pace import Pace
from cvp_exporter.forecast.features.request import Request
from cvp_exporter.forecast.features.step import pending_call, reply_of
from cvp_exporter.forecast.history import Habits, beyond
from cvp_exporter.forecast.memory import ANY_CALL, NOTHING, Memory, Sighting, call_cue, joined, reply_cue
from cvp_exporter.turns.state import Step

SAME_PROMPTS = 15  # the latest
LIKE_PROMPTS = 10  # the most alike, which count equally
WEIGHED_PROMPTS = 30  # which count by how alike they are
POOL_TURNS = 4  # a narrower cue with this many turns is trusted halfway


class PromptRecall(Struct, frozen=True, gc=False, kw_only=True):
    same_prompt_left: float
    same_prompt_steps_left: float
    same_prompt_turns: float
    same_prompt_longer: float
    like_prompt_left: float
    like_prompt_longer: float
    like_prompt_likeness: float
    weighed_prompt_left: float
    weighed_prompt_weight: float
    weighed_prompt_seconds: float
    nearest_prompt_ratio: float  # of its length to the time so far
    nearest_prompt_likeness: float


class StepRecall(Struct, frozen=True, gc=False, kw_only=True):
    """These are about the call that runs, or else the last one."""

    any_call_left: float
    any_call_final: float
    same_call_left: float
    same_call_after: float
    same_call_elapsed: float
    same_call_final: float
    same_call_turns: float
    same_calls_left: float  # after the same two calls in a row
    same_calls_elapsed: float
    same_calls_final: float
    same_calls_turns: float
    same_stage_left: float  # after the same call under the same prompt
    same_stage_elapsed: float
    same_stage_turns: float
    pooled_call_left: float  # those four, each leaning on the wider one before it
    session_call_left: float  # after the same call in this session
    session_call_turns: float
    earlier_call_left: float
    same_reply_left: float
    same_reply_elapsed: float
    same_reply_final: float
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
        like = [(likeness, user.turns[place].seconds) for likeness, place in nlargest(WEIGHED_PROMPTS, overlaps)]
        self._like_seconds = sorted([seconds for _, seconds in like[:LIKE_PROMPTS]])
        self._likeness = sum([likeness for likeness, _ in like[:LIKE_PROMPTS]]) / LIKE_PROMPTS
        self._nearest = like[0] if like else (0, nan)
        self._weighed = [(likeness**2, seconds) for likeness, seconds in like]
        self._weighed_seconds = self._weighed_left(0)[0]

    def features(self, elapsed: float, steps: int) -> PromptRecall:
        same, like = self._same_seconds, self._like_seconds
        weighed_left, weight = self._weighed_left(elapsed)
        return PromptRecall(
            same_prompt_left=beyond(same, elapsed),
            same_prompt_steps_left=beyond(self._same_steps, steps),
            same_prompt_turns=len(same),
            same_prompt_longer=len(same) - bisect_left(same, elapsed),
            like_prompt_left=beyond(like, elapsed),
            like_prompt_longer=len(like) - bisect_left(like, elapsed) if like else nan,
            like_prompt_likeness=self._likeness,
            weighed_prompt_left=weighed_left,
            weighed_prompt_weight=weight * LIKE_PROMPTS,
            weighed_prompt_seconds=self._weighed_seconds,
            nearest_prompt_ratio=self._nearest[1] / (elapsed + 1),
            nearest_prompt_likeness=self._nearest[0],
        )

    def _weighed_left(self, elapsed: float) -> tuple[float, float]:
        """The geometric mean of the time left in those that ran this long, and their weight."""
        total = weights = 0.0
        for weight, seconds in self._weighed:
            if seconds > elapsed:
                total += weight * log1p(seconds - elapsed)
                weights += weight
        return expm1(total / weights) if weights else nan, weights


class StepCues:
    """What a turn's latest step calls to mind."""

    def __init__(self, step: Step | None, pace: Pace) -> None:
        pending, reply = pending_call(step), reply_of(step)
        self.running, self.saying = pending is not None, bool(reply and reply.text)
        self.call, self.earlier = (call_cue(pending.started), pace.cue) if pending else (pace.cue, pace.earlier_cue)
        said = reply.text if reply and reply.text else pace.replies[0] if pace.reply_chars else ""
        self.reply = reply_cue(said) if said else None

    def features(self, memory: Memory, *, prompt_cue: int, session_cue: int) -> StepRecall:
        running, recall = self.running, memory.recall
        anything, call, calls = recall(ANY_CALL), recall(self.call), recall(joined(self.earlier, self.call))
        stage, here = (
            recall(joined(prompt_cue, self.call)) if prompt_cue else NOTHING,
            recall(joined(session_cue, self.call)),
        )
        reply = NOTHING if self.reply is None else recall(self.reply)
        pooled = anything.left(running)
        for each in call, calls, stage:
            if each.turns:
                pooled += (each.left(running) - pooled) * each.turns / (each.turns + POOL_TURNS)
        return StepRecall(
            any_call_left=expm1(anything.after),
            any_call_final=anything.final,
            same_call_left=expm1(call.left(running)),
            same_call_after=expm1(call.after),
            same_call_elapsed=expm1(call.elapsed),
            same_call_final=call.final,
            same_call_turns=call.turns,
            same_calls_left=expm1(calls.left(running)),
            same_calls_elapsed=expm1(calls.elapsed),
            same_calls_final=calls.final,
            same_calls_turns=calls.turns,
            same_stage_left=expm1(stage.left(running)),
            same_stage_elapsed=expm1(stage.elapsed),
            same_stage_turns=stage.turns,
            pooled_call_left=expm1(pooled),
            session_call_left=expm1(here.left(running)),
            session_call_turns=here.turns,
            earlier_call_left=expm1(recall(self.earlier).after),
            same_reply_left=expm1(reply.left(self.saying)),
            same_reply_elapsed=expm1(reply.elapsed),
            same_reply_final=reply.final,
            same_reply_turns=reply.turns,
        )


def sightings(pace: Pace, *, prompt_cue: int, session_cue: int) -> list[Sighting]:
    """A turn's replies and calls, under every cue that `StepCues` looks them up by."""
    found = list(pace.replies_seen)
    for earlier_cue, (cue, start_s, end_s) in pace.calls_seen:
        contexts = (earlier_cue, session_cue, prompt_cue) if prompt_cue else (earlier_cue, session_cue)
        found += [(each, start_s, end_s) for each in (*[joined(context, cue) for context in contexts], cue, ANY_CALL)]
    return found
