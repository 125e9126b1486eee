"""How far along a turn is, and the damping that keeps its forecast steady."""

from math import exp

from cvp_exporter.events import PlanChanged
from cvp_exporter.forecast.forecast import Triple

MIN_PROGRESS, MAX_PROGRESS = 0.01, 0.97
PLAN_SHARE = 0.15  # small, because the forecast already knows the plan
CATCH_UP = 0.5  # of the way, each time, for a bar that is behind the forecast's share
PACE = 0.5  # of that which would just finish on time: a bar cannot go back, so at the full pace it runs ahead
BRAKE = 6.0  # a bar that is ahead by a tenth moves at about half its pace
LEAST_PACE = 0.1

KEEP = 0.7  # of the last tick's forecast, when only the clock has moved since


def progress(last: float, passed_s: float, elapsed_s: float, remaining_s: float, plan: PlanChanged | None) -> float:
    """Move on toward finishing on time, with a pull toward the share of the time that is gone."""
    share = elapsed_s / (elapsed_s + remaining_s)
    if plan is not None and plan.done < plan.total:
        share += PLAN_SHARE * (plan.done / plan.total - share)
    pace = max(PACE * exp(-BRAKE * max(last - share, 0)), LEAST_PACE)
    moved = last + pace * (MAX_PROGRESS - last) * passed_s / (passed_s + remaining_s)
    return moved + CATCH_UP * max(min(share, MAX_PROGRESS) - moved, 0)


def damp(previous: Triple, new: Triple) -> Triple:
    """Trees answer in steps, so their output flickers as the clock crosses their splits."""
    return (
        new[0] + KEEP * (previous[0] - new[0]),
        new[1] + KEEP * (previous[1] - new[1]),
        new[2] + KEEP * (previous[2] - new[2]),
    )
