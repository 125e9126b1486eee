"""What is said about sessions, on the page, in the terminal and in notifications.

The phrases are in phrases/, one file for each language, and the page takes its own words from the same files.
Names from logs pass through unchanged, so whoever shows the result must escape it.
"""

import re
from pathlib import Path

from msgspec import Struct, json

from cvp_exporter.events import OTHER_ERROR, EndReason
from cvp_exporter.turns.state import UNKNOWN_TOOL, Phase, Wait
from cvp_exporter.views.nesting import short_ids
from cvp_exporter.views.sessions import SessionView, Status
from cvp_exporter.views.transitions import Kind, Transition

LANGUAGES = ("en", "zh")
PHRASES = Path(__file__).with_name("phrases")
LONG_CALL_S = 10  # a shorter call's length is only flicker
MIN_SCORED_TURNS = 10  # fewer say nothing about how well forecasts hold


class News(Struct, frozen=True):
    title: str
    body: str


def is_news(transition: Transition) -> bool:
    """Whether it tells a person something. A subagent's trouble does, but its start and end are its parent's work."""
    if transition.parent_id is not None and transition.kind in (Kind.STARTED, Kind.RESUMED, Kind.ENDED):
        return False
    return not transition.goes_on and transition.waiting_for != Wait.SUBAGENT  # which has said so itself


def inert(text: str, active: re.Pattern[str]) -> str:
    """For a reader that acts on these ASCII characters. Their full-width twins read the same, and do nothing."""
    twinned = active.sub(lambda found: chr(ord(found[0]) + 0xFEE0), text)
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in twinned)


class Wording:
    def __init__(self, language: str = "en") -> None:
        self._phrases = json.decode((PHRASES / f"{language}.json").read_bytes(), type=dict[str, str | list[str]])

    def say(self, key: str, /, **values: object) -> str:
        """A phrase with two forms has the first for `n` of one."""
        phrase = self._phrases[key]
        return (phrase if isinstance(phrase, str) else phrase[values["n"] != 1]).format_map(values)

    def duration(self, seconds: float) -> str:
        """As rough as a forecast is."""
        if seconds < 59.5:
            return self.say("unit.s", s=round(max(seconds, 1)))
        if seconds < 90 * 60:
            return self.say("unit.m", m=round(seconds / 60))
        return self.say("unit.h", h=f"{seconds / 3600:.1f}")

    def length(self, seconds: float) -> str:
        """Of something that was measured."""
        minutes, s = divmod(round(seconds), 60)
        h, m = divmod(minutes, 60)
        if 0 < seconds < 0.95:
            return self.say("unit.s", s="<0.1" if seconds < 0.05 else f"{seconds:.1f}")
        if h:
            return self.say("unit.hms", h=h, m=m, s=s)
        return self.say("unit.ms", m=m, s=s) if m else self.say("unit.s", s=s)

    def cost(self, cost_usd: float | None, unpriced_tokens: int = 0) -> str:
        """Empty where nothing has been used."""
        if cost_usd is None:
            return self.say("cost.unpriced") if unpriced_tokens else ""
        dollars = "<$0.01" if 0 < cost_usd < 0.005 else f"${cost_usd:,.2f}"
        return self.say("cost.partly", cost=dollars) if unpriced_tokens else dollars

    def outcome(self, outcome: str | None, error_type: str | None = None) -> str:
        if outcome == EndReason.ERROR and error_type not in (None, OTHER_ERROR):
            return self.say("outcome.errorOf", type=error_type)
        return self.say(key if (key := f"outcome.{outcome}") in self._phrases else "outcome.other")

    def doing(self, view: SessionView) -> str:
        match view.phase:
            case Phase.WAITING:
                return self._need(view.waiting_for, view.tool)
            case Phase.TOOL:
                return self._call(view)
            case Phase.DONE:
                return self.outcome(view.outcome, view.error_type)
            case Phase.DELEGATING if view.subagents:
                return self.say("phase.delegatingTo", n=view.subagents)
            case _:
                return self.say(f"phase.{view.phase}", time=self.duration(view.silence_s))

    def marks(self, view: SessionView) -> list[str]:
        """What may be going wrong."""
        marks = {
            "mark.overdue": view.overdue,
            "mark.loop": view.looping and view.repeated_calls,
            "mark.cuts": view.soft_cuts,
        }
        return [self.say(key, n=count) for key, count in marks.items() if count]

    def timing(self, view: SessionView, at_least_s: float | None = None) -> str:
        if at_least_s is not None:
            return self.say("time.atLeast", time=self.duration(at_least_s))
        if view.forecast is not None:
            return self.say("time.left", time=self.duration(view.forecast.remaining_s))
        if view.phase is Phase.WAITING:
            return "" if view.waiting_s is None else self.say("time.waiting", time=self.duration(view.waiting_s))
        if view.phase is Phase.DONE:
            return self.say("time.took", time=self.length(view.elapsed_s))
        if view.phase in (Phase.DELEGATING, Phase.LOST):
            return ""
        return self.say("time.soFar", time=self.duration(view.elapsed_s))

    def interval(self, view: SessionView, at_least_s: float | None = None) -> str:
        """A bound from a subagent has none."""
        forecast = view.forecast if at_least_s is None else None
        return f"{self.duration(forecast.lower_s)}–{self.duration(forecast.upper_s)}" if forecast else ""

    def name(self, workspace: str, session_id: str) -> str:
        return workspace or short_ids([session_id])[session_id]

    def brief(self, view: SessionView, at_least_s: float | None = None) -> str:
        """For a shell's prompt."""
        if view.phase in (Phase.WAITING, Phase.STALLED, Phase.LOST):
            state = self.say(f"brief.{view.phase}")
        elif view.overdue:
            state = self.say("mark.overdue")
        elif at_least_s is not None:
            state = f"~{self.duration(at_least_s)}+"
        elif view.forecast is not None:
            state = f"~{self.duration(view.forecast.remaining_s)}"
        else:
            state = self.doing(view) if view.phase is Phase.DONE else self.say("brief.running")
        return f"{self.name(view.workspace, view.id)} {state}"

    def news(self, transition: Transition) -> News:
        facts = [transition.title, transition.agent, self.say("turn", n=transition.turn)]
        if transition.kind is Kind.ENDED:
            what = self.outcome(transition.outcome, transition.error_type)
            facts.append(self.say("time.took", time=self.length(transition.elapsed_s)))
            facts.append(self.cost(transition.cost_usd, transition.unpriced_tokens))
        elif transition.kind is Kind.WAITING:
            what = self._need(transition.waiting_for, transition.tool)
        else:
            what = self.say(f"news.{transition.kind}", tool=self._tool(transition.tool))
        title = self.say("news.title", name=self.name(transition.workspace, transition.session), what=what)
        return News(title, " · ".join(filter(None, facts)))

    def status(self, status: Status) -> str:
        """How far to trust what is shown."""
        if status.warming_up:
            return self.say("status.warmingUp")
        if status.coverage is None or status.scored_turns < MIN_SCORED_TURNS:
            return self.say("status.new")
        return self.say("status.coverage", share=f"{status.coverage:.0%}", n=status.scored_turns)

    def warnings(self, status: Status) -> list[str]:
        """What must be known before anything else is read."""
        simulated = [self.say("status.simulated", scale=f"{status.time_scale:g}")] if status.simulated else []
        return [*simulated, *(self.say("status.missing", name=name) for name in status.missing_homes)]

    def _tool(self, name: str | None) -> str:
        return name if name and name != UNKNOWN_TOOL else self.say("aTool")

    def _need(self, wait: str | None, tool: str | None) -> str:
        if wait == Wait.APPROVAL and tool and tool != UNKNOWN_TOOL:
            return self.say("need.approvalOf", tool=tool)
        return self.say(key if (key := f"need.{wait}") in self._phrases else "brief.waiting")

    def _call(self, view: SessionView) -> str:
        tool = self._tool(view.tool)
        if view.tool_s is None or (view.tool_s < LONG_CALL_S and not view.overdue):
            return self.say("phase.tool", tool=tool)
        if view.usual_tool_s is None:
            return self.say("phase.longTool", tool=tool, time=self.duration(view.tool_s))
        return self.say(
            "phase.knownTool", tool=tool, time=self.duration(view.tool_s), usual=self.duration(view.usual_tool_s)
        )
