import csv
import json
import re
from collections import Counter

import numpy as np
import pytest

from cvp_exporter.events import Origin
from cvp_exporter.forecast.track import Tick
from cvp_exporter.offline import html_report, verdict
from cvp_exporter.offline.evaluation import Evaluation, ScoredTurn
from cvp_exporter.offline.figures import Sample, chances_of, progress_of
from tests.support.checks import call
from tests.support.logs import Log

RELEASED_KEYS = {
    "report": "model scored_turns fitted_turns unscored_turns overall by_turn_length by_elapsed by_origin "
    "by_confidence share_below rolling_coverage samples",
    "group": "turns share forecast survival_table step_counting",
    "figures": "mae_s median_error_s bias_s log_error within_30pct underestimation coverage overrun width_s "
    "width_factor",
}


def turn(covered, agent="dsh", fitted=False, session="s"):
    """One tick with 20 s left. The forecast says 25 s, and the baselines 100 s."""
    ticks = np.zeros((1, Tick.COLUMNS))
    ticks[0, Tick.ELAPSED] = 5
    for first in Tick.MODEL, Tick.CALIBRATED:
        ticks[0, first : first + 3] = np.log1p([10 if covered else 22, 25, 60])
    table = np.array([100.0 + covered])
    return ScoredTurn(
        session=session,
        number=1,
        agent=agent,
        origin=Origin.PERSON,
        seconds=25,
        fitted=fitted,
        ticks=ticks,
        survival_table=table,
        step_counting=table,
    )


def report_of(turns):
    return Evaluation("m", turns, Counter(), 0, Counter()).report()


def test_the_figures_are_those_of_the_replayed_rows(tmp_path):
    Log(home := tmp_path / "home").start().work(think=10).work(think=20).reply(30.5).end().start().work()
    assert "1 turn was left open" in call("replay", home, "--out", tmp_path / "rows.csv").stderr
    rows = [row for row in csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()) if row["turn"] == "1"]
    median, lower, upper, progress, soon = (
        np.array([float(row[name]) for row in rows])
        for name in ("remaining_s", "lower_s", "upper_s", "progress", "done_1m")
    )
    truth = 62.5 - 5 * np.arange(1, 13)
    result = call("evaluate", home, "--json")
    assert "1 turn was left open" in result.stderr
    group = (report := json.loads(result.stdout))["overall"]
    for name, found in {"report": report, "group": group, "figures": group["forecast"]}.items():
        assert set(RELEASED_KEYS[name].split()) <= set(found)

    low, high, actual = np.log1p([lower, upper, truth])
    expected = {
        "bias_s": median - truth,
        "log_error": abs(np.log1p(median) - actual),
        "coverage": (lower <= truth) & (truth <= upper),
        "interval_score": high - low + 10 * (low - actual).clip(0) + 10 * (actual - high).clip(0),
    }
    for name, values in expected.items():
        assert group["forecast"][name] == pytest.approx(values.mean(), abs=0.005), name
    assert report["done_1m"]["brier"]["value"] == pytest.approx(np.mean((soon - 1) ** 2), abs=0.001)
    assert report["progress"]["error"]["value"] == pytest.approx(abs(progress - (1 - truth / 62.5)).mean(), abs=0.001)
    counted = [80, 80, *[7 * 11] * 4, *[6 * 14] * 6]  # steps left of the first guess, times the moving average
    assert group["step_counting"]["bias_s"] == pytest.approx(sum(counted) / 12 - 30)


def test_the_verdict_comes_first_and_detail_on_request(tmp_path):
    Log(tmp_path).whole_turn().whole_turn()
    brief, detailed = (call("evaluate", tmp_path, *more).stdout for more in ([], ["--detail"]))
    starts = [line.split()[0] for line in brief.splitlines() if line[:1].strip()]
    assert starts[:5] == ["With", "Accuracy", "Interval", "Chances", "Progress"]
    assert ("By agent" in brief, "By agent" in detailed, "recent step length" in detailed) == (False, True, True)


def test_a_standard_error_goes_by_turns_and_not_by_ticks():
    values = np.random.default_rng(0).normal(size=50)
    for ticks in 1, 40:
        sample = Sample(np.ones(50 * ticks), np.arange(50).repeat(ticks))
        assert sample.mean(values.repeat(ticks)).standard_error == pytest.approx(values.std(ddof=1) / 50**0.5, abs=1e-4)
    assert Sample(np.ones(200), np.arange(2).repeat(100)).mean(np.arange(200)).margin is None


def test_chances_are_compared_bin_by_bin():
    chance, happened = np.repeat([0.25, 0.95], [8, 2]), np.array([1, 1, 1, 1, 0, 0, 0, 0, 1, 0], dtype=bool)
    found = chances_of(Sample(np.ones(10), np.arange(10)), chance, happened)
    assert [(each.chance, each.frequency.value) for each in found.bins] == [(0.25, 0.5), (0.95, 0.5)]
    assert found.gap == pytest.approx(0.8 * 0.25 + 0.2 * 0.45)


def test_a_new_turn_is_no_frozen_tick():
    progress = np.array([0.1, 0.1, 0.5, 0.1, 0.2, 0.3])
    assert progress_of(Sample(np.ones(6), np.repeat([0, 1], 3)), progress, progress).frozen.value == 0.25


@pytest.mark.parametrize(
    ("covered", "turns", "judged"),
    [(160, 200, "On target"), (120, 200, "Too narrow"), (190, 200, "Too wide"), (6, 10, "No clear miss")],
)
def test_the_interval_is_judged_only_beyond_chance(covered, turns, judged):
    assert verdict.verdict(report_of([turn(n < covered) for n in range(turns)]))["Interval"].startswith(judged)


def test_an_agent_that_is_off_is_named_although_the_whole_is_on_target():
    turns = [turn(n < 135) for n in range(150)] + [turn(n < 25, "codex") for n in range(50)]
    said = verdict.verdict(report_of(turns))
    assert re.fullmatch(r"On target.* furthest off for codex: 50 ± 14%\.", said["Interval"])
    assert said["Accuracy"].startswith("Better than")


def test_the_page_warns_first_titles_its_axes_and_keeps_log_text_inert():
    page = html_report.render(report_of([turn(True, "<script>a", True, '"><script>b')]))
    assert page.index("was fitted on 1 of") < page.index("Accuracy")
    assert page.count('class="axis-title"') == 2 * page.count("<svg") == 10
    assert ("<script" in page, "http" in page, "&lt;script&gt;b" in page) == (False, False, True)
