"""An evaluation in a few sentences, for the terminal and the page alike."""

from cvp_exporter.offline.evaluation import Report
from cvp_exporter.offline.figures import Estimate

AIM = 0.8  # the share of the time that the interval should hold
CLOSE_ENOUGH = 0.03
MANY_TURNS = 100
MIN_GROUP_TURNS = 30

_UNSCORED = {
    "incomplete": "did not complete",
    "too_long": "ran over two hours",
    "long_silence": "fell silent for long",
    "irregular": "had a broken log or clock",
    "too_short": "ended within 5 s",
}


def turns(count: int) -> str:
    return f"{count:,} turn{'s' * (count != 1)}"


def percent(estimate: Estimate, digits: int = 0) -> str:
    margin = "" if estimate.margin is None else f" ± {100 * estimate.margin:.{digits}f}"
    return f"{100 * estimate.value:.{digits}f}{margin}%"


def warnings(report: Report) -> list[str]:
    found = []
    if report.fitted_turns:
        found.append(
            f"The model was fitted on {report.fitted_turns:,} of the {turns(report.scored_turns)}, "
            "so these figures are better than it will do on new ones."
        )
    if report.scored_turns < MANY_TURNS:
        found.append(f"With under {MANY_TURNS} turns, these figures are mostly chance.")
    return found


def verdict(report: Report) -> dict[str, str]:
    """A sentence under each heading."""
    return {
        "Accuracy": _accuracy(report),
        "Interval": _interval(report),
        "Chances": _chances(report),
        "Progress": _progress(report),
    }


def scope(report: Report) -> str:
    left_out = [f"{count:,} {_UNSCORED.get(why, why)}" for why, count in sorted(report.unscored_turns.items())]
    return (
        f"Model {report.model} on {turns(report.scored_turns)}."
        + (f" Not scored: {', '.join(left_out)}." if left_out else "")
        + " ± is the 95% margin of error."
    )


def _is_clear(difference: float, estimate: Estimate) -> bool:
    return estimate.margin is not None and abs(difference) > estimate.margin


def _accuracy(report: Report) -> str:
    skill = report.skill["survival_table"]
    judged = (
        ("Better than" if skill.value > 0 else "Worse than") if _is_clear(skill.value, skill) else "No clear lead on"
    )
    size = percent(Estimate(abs(skill.value), skill.standard_error))
    return (
        f"{judged} a table of typical turns, with {size} {'less' if skill.value >= 0 else 'more'} log error. "
        f"The forecast is typically off by a factor of {report.overall.forecast.error_factor:.1f}."
    )


def _gap(coverage: Estimate) -> float:
    return abs(coverage.value - AIM)


def _is_off(coverage: Estimate) -> bool:
    return _gap(coverage) > CLOSE_ENOUGH and _is_clear(_gap(coverage), coverage)


def _interval(report: Report) -> str:
    figures = report.overall.forecast
    coverage = figures.estimate("coverage")
    judged = "No clear miss"
    if _is_off(coverage):
        judged = "Too narrow" if coverage.value < AIM else "Too wide"
    elif _gap(coverage) <= CLOSE_ENOUGH and report.scored_turns >= MANY_TURNS:
        judged = "On target"
    text = (
        f"{judged}: it held {percent(coverage)} of the time, and aims at {AIM:.0%}. "
        f"Its upper bound is typically {figures.width_factor:.0f} times its lower."
    )
    splits = {
        "at {} elapsed": report.by_elapsed,
        "for {} turns": report.by_origin,
        "for {}": report.by_agent,
        "at {} confidence": report.by_confidence,
    }
    parts = {
        where.format(name): group.forecast.estimate("coverage")
        for where, groups in splits.items()
        for name, group in groups.items()
        if len(groups) > 1 and group.turns >= MIN_GROUP_TURNS
    }
    if off := [where for where, part in parts.items() if _is_off(part) and _gap(part) > _gap(coverage)]:
        worst = max(off, key=lambda where: _gap(parts[where]))
        text += f" It is furthest off {worst}: {percent(parts[worst])}."
    return text


def _chances(report: Report) -> str:
    return (
        f"The chances of ending within 1 and 5 minutes were {100 * report.done_1m.gap:.1f} and "
        f"{100 * report.done_5m.gap:.1f} percentage points from how often that happened."
    )


def _progress(report: Report) -> str:
    error, frozen = report.progress.error, report.progress.frozen
    still = f", and stood still on {percent(frozen)} of ticks" if frozen else ""
    return f"The bar was typically off by {percent(error)} of its length{still}."
