"""The one way from a turn's state to a model's input, for training and serving alike.

A group is a struct, and its fields are the features' names. A model picks its columns by those names, so a name keeps
its meaning for good. Every feature uses only what had been logged by then. Durations are working seconds, and NaN
means unknown.
"""

from math import nan
from typing import NamedTuple

from msgspec.structs import astuple

from cvp_exporter.events import EXCERPT_CHARS, ToolKind
from cvp_exporter.forecast.features.clock import Clock, Earlier, clock, earlier
from cvp_exporter.forecast.features.pace import Finished, Pace
from cvp_exporter.forecast.features.plan import Plan, PlanWatch
from cvp_exporter.forecast.features.recall import LikeTurns, PromptRecall, StepCues, StepRecall, sightings
from cvp_exporter.forecast.features.request import Prompt, Request, Session, questions, session_so_far
from cvp_exporter.forecast.features.speech import Listener, Said
from cvp_exporter.forecast.features.step import OpenStep, open_step
from cvp_exporter.forecast.history import Ending, SessionHistory, Summary, UserHistory
from cvp_exporter.forecast.memory import SIGNATURE_BITS, joined, recollections
from cvp_exporter.forecast.words import SLOTS, Phrase, Speech, WordScorer, digest
from cvp_exporter.turns.state import Turn

GROUPS = (Clock, Earlier, Plan, OpenStep, Said, PromptRecall, StepRecall, Prompt, Session, Finished)
FEATURES = tuple(name for group in GROUPS for name in group.__struct_fields__)
ELAPSED = FEATURES.index("elapsed")
CATEGORICAL = ("pending_kind", "last_kind", "second_last_kind")
WORD_FEATURES = {
    name: Speech(name.removeprefix("earlier_").removesuffix("_words")) for name in FEATURES if name.endswith("_words")
}

STATE_LAYOUT = 3  # raise it when the form or meaning of what a forecaster learns changes
FEATURE_SET = f"{digest(repr((STATE_LAYOUT, FEATURES))):08x}"


class Phrases(NamedTuple):
    """What the personal correction learns weights for."""

    prompt: Phrase
    whole_prompt: Phrase
    reply: Phrase
    command: Phrase
    label: Phrase
    call: Phrase


class TurnFeatures:
    """The work is split by how often it changes: once a turn, once a step, and on every call."""

    def __init__(self, turn: Turn, pace: Pace, session: SessionHistory, scorer: WordScorer) -> None:
        self._turn, self._pace, self._scorer = turn, pace, scorer
        self._session_seconds = sorted(session.seconds)
        self._session = astuple(session_so_far(turn, session, pace.per_ms))
        self._plan, self._listener = PlanWatch(), Listener(scorer)
        self._known_request: Request | None = None
        self._like: LikeTurns | None = None
        self._steps = -1
        self._finished: tuple[float, ...] = ()
        self._session_cue = digest(turn.session.key)

    def plan_changed(self) -> None:
        if (plan := self._turn.plan) is not None:
            self._plan.changed(plan, self._turn.work_event_ms * self._pace.per_ms)

    def at(self, now_ms: int, history: UserHistory) -> tuple[list[float], Phrases]:
        """The values of FEATURES at an instant, and the words in play."""
        turn, pace, request = self._turn, self._pace, self._request()
        user, step, steps = history.habits(turn.origin), turn.step, turn.steps
        if steps != self._steps:
            self._steps, self._finished = steps, astuple(pace.features(turn))
        if (like := self._like) is None or like.user is not user or like.request is not request:
            like = self._like = LikeTurns(request, user)
        now, cues = clock(turn, now_ms, pace.per_ms, user), StepCues(step, pace)
        said, latest = self._listener.features(step, pace)
        row = [
            *astuple(now),
            *astuple(earlier(now.elapsed, steps, request.features.prompt_chars, user, self._session_seconds)),
            *astuple(self._plan.features(now.elapsed)),
            *astuple(open_step(step, pace)),
            *astuple(said),
            *astuple(like.features(now.elapsed, steps)),
            *astuple(cues.features(history.memory, prompt_cue=request.cue, session_cue=self._session_cue)),
            *astuple(request.features),
            *self._session,
            *self._finished,
        ]
        call = Phrase([joined(cues.call, cues.running) % SLOTS])
        return row, Phrases(request.words, request.whole, latest.reply, latest.command, latest.label, call)

    def summary(self) -> Summary:
        """Of a turn that has completed."""
        turn, pace, request = self._turn, self._pace, self._request()
        seconds = turn.work_event_ms * pace.per_ms
        seen = sightings(pace, prompt_cue=request.cue, session_cue=self._session_cue)
        return Summary(
            origin=turn.origin,
            seconds=seconds,
            think_seconds=pace.think_seconds,
            steps=turn.steps,
            prompt_chars=request.features.prompt_chars if turn.prompt else 0.0,
            tool_mix={str(kind): count for kind, count in pace.mix.items()},
            model=turn.model,
            agent=turn.session.agent,
            output_tokens=pace.output_tokens,
            last_step_seconds=pace.recent[-1] if pace.recent else 0.0,
            prompt_cue=request.cue,
            prompt_signature=request.signature.to_bytes(SIGNATURE_BITS // 8),
            recollections=recollections(seen, seconds),
        )

    def ending(self) -> Ending:
        turn, pace = self._turn, self._pace
        return Ending(
            end_ms=turn.last_ms,
            answer_words=Phrase.of(Speech.ANSWER, turn.answer, self._scorer).score,
            answer_chars=pace.reply_chars,
            answer_questions=questions(turn.answer[:EXCERPT_CHARS]),
            plan_left=turn.plan.total - turn.plan.done if turn.plan else nan,
            edit_calls=pace.mix.get(ToolKind.EDIT, 0),
            commits=pace.commits,
        )

    def _request(self) -> Request:
        turn, request = self._turn, self._known_request
        if request is None or request.source != (turn.prompt, turn.instructions, turn.origin):
            request = self._known_request = Request(turn, self._scorer)
        return request
