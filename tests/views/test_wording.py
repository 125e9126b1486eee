import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cvp_exporter
from cvp_exporter.events import EndReason
from cvp_exporter.turns.state import UNKNOWN_TOOL, Phase, Wait
from cvp_exporter.views.sessions import Status
from cvp_exporter.views.transitions import Kind, Transition
from cvp_exporter.views.wording import LANGUAGES, PHRASES, News, Wording, is_news
from tests.support.views import view

EN = Wording()
BOOKS = {language: json.loads((PHRASES / f"{language}.json").read_bytes()) for language in LANGUAGES}


def transition(kind, **more):
    return Transition(kind=Kind(kind), session="s1", agent="dsh", workspace="shop", turn=3, time_ms=0, **more)


def test_forecasts_are_rough_and_lengths_exact():
    assert [EN.duration(s) for s in (0, 59.4, 59.6, 89, 5399, 5400)] == ["1s", "59s", "1m", "1m", "90m", "1.5h"]
    assert [EN.length(s) for s in (0, 0.01, 0.42, 59.6, 61, 89, 3725)] == [
        "0s",
        "<0.1s",
        "0.4s",
        "1m 0s",
        "1m 1s",
        "1m 29s",
        "1h 2m 5s",
    ]


def test_what_is_unpriced_is_never_free():
    costs = (None, 0), (None, 9), (0.001, 0), (1234.5, 0), (0.4, 9), (0, 0)
    assert [EN.cost(*cost) for cost in costs] == ["", "unpriced", "<$0.01", "$1,234.50", "$0.40 + unpriced", "$0.00"]


@pytest.mark.parametrize(
    ("shown", "doing", "timing", "brief"),
    [
        (view(left=130), "thinking", "~2m left", "shop ~2m"),
        (view(phase="tool", tool="bash", tool_s=3, usual_tool_s=2), "calling bash", "8s so far", "shop running"),
        (view(phase="tool", tool=UNKNOWN_TOOL, tool_s=30, left=9), "calling a tool for 30s", "~9s left", "shop ~9s"),
        (
            view(phase="tool", tool="bash", tool_s=180, usual_tool_s=40, overdue=True, left=60),
            "calling bash for 3m, usually 40s",
            "~1m left",
            "shop overdue",
        ),
        (
            view(phase="waiting", waiting_for=Wait.APPROVAL, tool="bash", waiting_s=720),
            "needs your approval for bash",
            "waiting 12m",
            "shop needs you",
        ),
        (view(phase="delegating", subagents=1), "delegating to 1 subagent", "", "shop running"),
        (view(phase="lost", silence_s=7200, workspace=""), "no sign of life for 2.0h", "", "s1 lost"),
        (
            view(phase="done", outcome="error", error_type="_OTHER", elapsed_s=89),
            "failed",
            "took 1m 29s",
            "shop failed",
        ),
    ],
)
def test_a_session_in_words(shown, doing, timing, brief):
    assert (EN.doing(shown), EN.timing(shown), EN.brief(shown)) == (doing, timing, brief)


def test_a_subagent_that_outlasts_the_turn_gives_a_bound():
    shown = view(left=10)
    assert (EN.timing(shown, 120), EN.interval(shown, 120), EN.brief(shown, 120)) == ("~2m or more", "", "shop ~2m+")


def test_news_of_an_ending_has_its_outcome_length_and_cost():
    ended = transition("ended", outcome="error", error_type="RATE_LIMIT", elapsed_s=61, cost_usd=0.4, unpriced_tokens=1)
    assert EN.news(ended) == News("shop: failed (RATE_LIMIT)", "dsh · turn 3 · took 1m 1s · $0.40 + unpriced")


def test_a_family_tells_each_thing_once():
    assert is_news(transition("waiting", parent_id="p", waiting_for="approval"))
    assert is_news(transition("ended"))
    assert not is_news(transition("waiting", waiting_for="subagent"))
    assert not is_news(transition("ended", parent_id="p"))
    assert not is_news(transition("ended", goes_on=True))


def test_the_status_speaks_of_forecasts_only_once_there_is_something_to_say():
    new = Status(warming_up=False, coverage=1, scored_turns=1, model_id="abc")
    assert EN.status(new) == "Forecasts adapt to you as your turns finish"
    assert "held 78% of the time" in EN.status(Status(warming_up=False, coverage=0.78, scored_turns=30))
    assert (EN.warnings(new), EN.warnings(Status(simulated=True, time_scale=30))) == (
        [],
        ["Simulated agents at 30× speed"],
    )


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_state_has_words_of_its_own(language):
    wording = Wording(language)
    assert len({wording.outcome(reason) for reason in EndReason}) == len(EndReason)
    assert len({wording.doing(view(phase=phase)) for phase in Phase}) == len(Phase)
    assert len({wording.doing(view(phase="waiting", waiting_for=wait)) for wait in Wait}) == len(Wait)
    assert len({wording.news(transition(kind)).title for kind in Kind}) == len(Kind)


def test_the_languages_have_the_same_phrases_and_placeholders():
    def placeholders(book):
        return {key: set(re.findall(r"\{(\w+)\}", str(phrase))) for key, phrase in book.items()}

    assert placeholders(BOOKS["en"]) == placeholders(BOOKS["zh"])


def test_every_phrase_that_the_page_names_exists():
    page = "".join(file.read_text("utf-8") for file in Path(cvp_exporter.__file__).parent.glob("web/static/*"))
    named = set(re.findall(r'(?:\bsay\(|data-say=)"([\w.-]+)"', page))
    assert len(named) > 80
    assert named <= BOOKS["en"].keys()


def test_wording_loads_nothing_heavy():
    code = "import sys, cvp_exporter.views.wording; print(*{'numpy', 'aiohttp', 'sqlite3'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
