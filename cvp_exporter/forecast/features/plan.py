"""Features of the agent's own to-do list."""

from math import nan

from msgspec import Struct

from cvp_exporter.events import PlanChanged


class Plan(Struct, frozen=True, gc=False, kw_only=True):
    plan_size: float = nan
    plan_done: float = nan
    plan_left: float = nan
    plan_age: float = nan
    plan_since_change: float = nan
    plan_pace_left: float = nan


_NO_PLAN = Plan()


class PlanWatch:
    def __init__(self) -> None:
        self._plan: PlanChanged | None = None
        self._start = self._change = 0.0
        self._done_at_start = 0

    def changed(self, plan: PlanChanged, elapsed: float) -> None:
        earlier, self._plan = self._plan, plan
        if earlier is None or plan.done < earlier.done:
            self._start, self._done_at_start = elapsed, plan.done
        if earlier is None or plan.done != earlier.done:
            self._change = elapsed

    def features(self, elapsed: float) -> Plan:
        if (plan := self._plan) is None or not plan.total:
            return _NO_PLAN
        left, age = plan.total - plan.done, elapsed - self._start
        return Plan(
            plan_size=plan.total,
            plan_done=plan.done,
            plan_left=left,
            plan_age=age,
            plan_since_change=elapsed - self._change,
            plan_pace_left=left * (age + 20) / (plan.done - self._done_at_start + 0.5),
        )
