"""The one function from a turn's state to the model's input, for training and serving alike.

Every feature uses only what had been logged by then. Durations are working seconds, and NaN means unknown.
The work is split by how often it changes: once a turn, once a step, and on every call.
"""

import re
from bisect import bisect_left
from math import log1p, nan
from zlib import crc32

from cvp_exporter.events import PlanChanged, Prompted, ToolKind
from cvp_exporter.forecast.history import SessionHistory, Summary, UserHistory, beyond, middle
from cvp_exporter.forecast.words import SILENCE, SLOTS, Phrase, Speech, WordScorer, cjk_share
from cvp_exporter.turns.state import Step, Turn

CJK_CHAR_WEIGHT = 3  # a Chinese character says about as much as three English ones
PROMPT_CHARS = 4000

_KINDS = {kind: float(index) for index, kind in enumerate(ToolKind)}
_COUNTED = (ToolKind.SHELL, ToolKind.READ, ToolKind.EDIT, ToolKind.DELEGATE)
_SLASH_COMMAND = re.compile(r"\s*/[\w:-]+(\s|$)")

FEATURES = (
    # the clock
    *("elapsed", "step_elapsed", "since_event", "step_overdue", "pace", "pace_vs_user"),
    # earlier turns that ran at least this long, and how this one compares
    *("user_left", "user_left_low", "user_left_high", "user_share_longer", "recent_left", "session_left"),
    *("user_steps_left", "user_steps_left_seconds", "recent_vs_user", "prompt_vs_user"),
    # the plan
    *("plan_size", "plan_done", "plan_left", "plan_age", "plan_since_change", "plan_pace_left"),
    # the open step
    *("calls_pending", "pending_kind", "pending_argument_chars", "reply_tokens", "reply_chars", "reply_seconds"),
    *("context_tokens", "reply_words", "command_words"),
    # the prompt and the session
    *("prompt_chars", "prompt_lines", "prompt_is_command", "prompt_questions", "prompt_words"),
    *("session_seconds", "session_steps", "previous_seconds", "previous_steps", "second_last_seconds"),
    *("previous_completed", "idle_seconds"),
    # finished steps
    *("steps", "last_step_seconds", "recent_step_mean", "recent_step_max", "step_average", "think_average"),
    *("tool_share", "last_kind", "second_last_kind", "calls_per_step", "steps_since_edit", "steps_since_reply"),
    *("output_tokens", "context_growth", "explore_average", "edit_average", "shell_average"),
    *("earlier_reply_words", "earlier_command_words"),
    *(f"{kind}_calls" for kind in _COUNTED),
)
STATE_LAYOUT = 1  # raise it when a feature's meaning, or the form of what a forecaster learns, changes
FEATURE_SET = f"{crc32(repr((STATE_LAYOUT, FEATURES)).encode()):08x}"
CATEGORICAL = ("pending_kind", "last_kind", "second_last_kind")
WORD_FEATURES = {
    "prompt_words": Speech.PROMPT,
    "reply_words": Speech.REPLY,
    "earlier_reply_words": Speech.REPLY,
    "command_words": Speech.COMMAND,
    "earlier_command_words": Speech.COMMAND,
}

Phrases = tuple[Phrase, Phrase, Phrase, Phrase]  # the prompt's words, the prompt as a whole, the reply, the command


def _blend(average: float, value: float, weight: float = 0.3) -> float:
    return value if average != average else average + weight * (value - average)


class Pace:
    """Running totals over a turn's finished steps. `per_ms` is the forecast seconds in one millisecond of the log."""

    def __init__(self, per_ms: float) -> None:
        self.per_ms = per_ms
        self.recent: list[float] = []
        self.average = self.think_average = self.explore = self.edit = self.shell = nan
        self.think_seconds = self.tool_seconds = 0.0
        self.last_kind = self.second_last_kind = self.edit_step = self.reply_step = nan
        self.first_context = self.context = nan
        self.output_tokens = 0
        self.mix: dict[ToolKind, int] = {}
        self.replies = self.commands = ("", "")  # text: the last two, newest first

    def add(self, step: Step) -> None:
        seconds = (step.work_end_ms - step.work_start_ms) * self.per_ms
        think, steps = seconds, step.turn.steps
        if (reply := step.reply) is not None:
            think = (step.work_reply_ms - step.work_start_ms) * self.per_ms
            if reply.text:
                self.replies, self.reply_step = (reply.text, self.replies[0]), steps
            if reply.usage is not None:
                self.context = reply.usage.input
                self.output_tokens += reply.usage.output
                if self.first_context != self.first_context:
                    self.first_context = self.context
        self.recent = [*self.recent[-2:], seconds]
        self.average, self.think_average = _blend(self.average, seconds), _blend(self.think_average, think)
        self.think_seconds += think
        self.tool_seconds += seconds - think
        kind = None
        for call in step.calls.values():
            kind = call.started.kind
            self.mix[kind] = self.mix.get(kind, 0) + 1
            if kind is ToolKind.EDIT:
                self.edit_step = steps
            elif kind is ToolKind.SHELL:
                self.commands = (call.started.subject, self.commands[0])
        self.second_last_kind, self.last_kind = self.last_kind, nan if kind is None else _KINDS[kind]
        self.explore = _blend(self.explore, float(kind is ToolKind.READ or kind is ToolKind.SEARCH), 0.2)
        self.edit = _blend(self.edit, float(kind is ToolKind.EDIT), 0.2)
        self.shell = _blend(self.shell, float(kind is ToolKind.SHELL), 0.2)

    def summary(self, turn: Turn) -> Summary:
        chars = _prompt_chars(turn.prompt) if turn.prompt else 0.0
        mix = {str(kind): count for kind, count in self.mix.items()}
        seconds = turn.work_event_ms * self.per_ms
        return Summary(turn.origin, seconds, self.think_seconds, turn.steps, chars, mix, turn.model)


class TurnFeatures:
    def __init__(self, turn: Turn, pace: Pace, session: SessionHistory, scorer: WordScorer) -> None:
        self._turn, self._pace, self._session, self._scorer = turn, pace, session, scorer
        self._session_seconds = sorted(session.seconds)
        self._once: list[float] = []
        self._prompt: Prompted | None = None
        self._prompt_phrases = SILENCE, SILENCE
        self._finished: list[float] = []
        self._steps = -1
        self._phrases: dict[tuple[Speech, str], Phrase] = {}
        self._plan: PlanChanged | None = None
        self._plan_start = self._plan_change = 0.0
        self._plan_done_at_start = 0

    def plan_changed(self) -> None:
        plan, earlier, now = self._turn.plan, self._plan, self._turn.work_event_ms * self._pace.per_ms
        if plan is None:
            return
        if earlier is None or plan.done < earlier.done:
            self._plan_start, self._plan_done_at_start = now, plan.done
        if earlier is None or plan.done != earlier.done:
            self._plan_change = now
        self._plan = plan

    def at(self, now_ms: int, history: UserHistory) -> tuple[list[float], Phrases]:
        """The values of FEATURES at an instant, and the words in play."""
        turn, pace, per_ms = self._turn, self._pace, self._pace.per_ms
        if not self._once or turn.prompt is not self._prompt:
            self._prompt = turn.prompt
            self._once = self._prompt_features() + self._session_features()
        if (steps := turn.steps) != self._steps:
            self._steps, self._finished = steps, self._finished_step_features()

        elapsed = turn.work_ms(now_ms) * per_ms
        since_event = elapsed - turn.work_event_ms * per_ms
        step = turn.step
        step_elapsed = since_event if step is None else elapsed - step.work_start_ms * per_ms
        user = history.habits(turn.origin)
        lengths, step_seconds = user.seconds, user.step_seconds
        first, count = bisect_left(lengths, elapsed), len(lengths)
        low = high = nan
        if first < count:
            low, high = lengths[first + (count - first) // 5] - elapsed, lengths[-1 - (count - first) // 5] - elapsed
        steps_left = beyond(user.steps, steps + 1) + 1
        pace_now = elapsed / (steps + 1)

        said, ran = pace.replies[0], pace.commands[0]
        open_step: tuple[float, ...] = (0.0, nan, nan, nan, nan, nan, pace.context)
        if step is not None and (reply := step.reply) is not None:
            said, kind, argument_chars = reply.text or said, nan, nan
            if step.running:
                call = next(reversed(step.running.values())).started
                kind, argument_chars = _KINDS[call.kind], call.argument_chars
                ran = call.subject if call.kind is ToolKind.SHELL else ran
            pending = len(step.running) + max(reply.requested_calls - len(step.calls), 0)
            tokens, context = (reply.usage.output, reply.usage.input) if reply.usage else (nan, pace.context)
            reply_seconds = (step.work_reply_ms - step.work_start_ms) * per_ms
            open_step = pending, kind, argument_chars, tokens, reply.text_chars, reply_seconds, context
        reply_phrase, command_phrase = self._phrase(Speech.REPLY, said), self._phrase(Speech.COMMAND, ran)

        row = [
            *(elapsed, step_elapsed, since_event, step_elapsed / step_seconds, pace_now, pace_now / step_seconds),
            *(beyond(lengths, elapsed), low, high, (count - first + 1) / (count + 2) if count else nan),
            *(beyond(user.recent_seconds, elapsed), beyond(self._session_seconds, elapsed)),
            *(steps_left, steps_left * (elapsed + 2 * step_seconds) / (steps + 3)),
            *(user.recent_ratio, self._once[0] / user.prompt_chars),
            *self._plan_features(elapsed),
            *open_step,
            *(reply_phrase.score, command_phrase.score),
            *self._once,
            *self._finished,
        ]
        return row, (*self._prompt_phrases, reply_phrase, command_phrase)

    def _phrase(self, speech: Speech, text: str) -> Phrase:
        if not text:
            return SILENCE
        if (phrase := self._phrases.get((speech, text))) is None:
            if len(self._phrases) > 8:
                del self._phrases[next(iter(self._phrases))]
            phrase = self._phrases[speech, text] = Phrase(speech, text, self._scorer)
        return phrase

    def _plan_features(self, elapsed: float) -> tuple[float, ...]:
        if (plan := self._plan) is None or not plan.total:
            return (nan,) * 6
        left, age, finished = plan.total - plan.done, elapsed - self._plan_start, plan.done - self._plan_done_at_start
        return plan.total, plan.done, left, age, elapsed - self._plan_change, left * (age + 20) / (finished + 0.5)

    def _prompt_features(self) -> list[float]:
        if (prompt := self._prompt) is None:
            return [nan] * 5
        text = prompt.text[:PROMPT_CHARS]
        words, whole = Phrase(Speech.PROMPT, text, self._scorer), Phrase(Speech.PROMPT, "", None)
        # People repeat some prompts word for word, and those turns resemble each other.
        whole.slots = [crc32(repr((words.slots, int(2 * log1p(prompt.chars)))).encode()) % SLOTS]
        self._prompt_phrases = words, whole
        is_command = float(_SLASH_COMMAND.match(text) is not None)
        return [
            _prompt_chars(prompt),
            text.count("\n") + 1,
            is_command,
            text.count("?") + text.count("？"),
            words.score,
        ]

    def _session_features(self) -> list[float]:
        session = self._session
        second_last, last = [nan, nan, *session.seconds][-2:]
        idle = nan if session.last_end_ms is None else (self._turn.start_ms - session.last_end_ms) * self._pace.per_ms
        return [
            *(middle(self._session_seconds), middle(sorted(session.steps)), last, [nan, *session.steps][-1]),
            *(second_last, session.last_completed, idle),
        ]

    def _finished_step_features(self) -> list[float]:
        pace, steps = self._pace, self._turn.steps
        recent = pace.recent or [nan]
        return [
            *(steps, recent[-1], sum(recent) / len(recent), max(recent), pace.average, pace.think_average),
            pace.tool_seconds / (pace.tool_seconds + pace.think_seconds + 0.001) if steps else nan,
            *(pace.last_kind, pace.second_last_kind, sum(pace.mix.values()) / steps if steps else nan),
            *(steps - pace.edit_step, steps - pace.reply_step, pace.output_tokens, pace.context - pace.first_context),
            *(pace.explore, pace.edit, pace.shell),
            *(self._phrase(Speech.REPLY, pace.replies[1]).score, self._phrase(Speech.COMMAND, pace.commands[1]).score),
            *[pace.mix.get(kind, 0) for kind in _COUNTED],
        ]


def _prompt_chars(prompt: Prompted) -> float:
    return prompt.chars * (1 + (CJK_CHAR_WEIGHT - 1) * cjk_share(prompt.text[:PROMPT_CHARS]))
