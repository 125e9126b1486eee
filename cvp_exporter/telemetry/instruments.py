"""The metric definitions as prometheus-client instruments, with a bound on what logs can add to them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import prometheus_client as prom
from prometheus_client.core import Metric as Family
from prometheus_client.samples import Sample

from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.encoding import utf8
from cvp_exporter.telemetry.registry import Registry
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.sessions import SessionView

MAX_LABEL_VALUES = 100  # distinct values of each label that comes from logs
MAX_LABEL_CHARS = 96
MAX_LABEL_SETS = {"histogram": 300, "counter": 4000}  # of each metric
OVERFLOW = "other"

_Cumulative = TypeVar("_Cumulative", prom.Counter, prom.Histogram)


class LabelCap:
    """Lets the first values through, and folds later ones into `other`."""

    def __init__(self, limit: int = MAX_LABEL_VALUES) -> None:
        self._limit = limit
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        value = utf8(value[:MAX_LABEL_CHARS])
        if value and value not in self._seen:
            if len(self._seen) >= self._limit:
                return OVERFLOW
            self._seen.add(value)
        return value


class Instruments:
    def __init__(self) -> None:
        prom.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = Registry()
        self._counters: dict[str, prom.Counter] = {}
        self._gauges: dict[str, prom.Gauge] = {}
        self._histograms: dict[str, prom.Histogram] = {}
        self._label_sets: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)
        for metric in d.ALL:
            described = metric.family, metric.help, metric.label_names
            if metric.kind == "counter":
                self._counters[metric.name] = prom.Counter(*described, registry=registry)
                if not metric.labels:
                    registry.record_birth(metric, ())
            elif metric.kind == "histogram":
                self._histograms[metric.name] = prom.Histogram(*described, registry=registry, buckets=metric.buckets)
            elif metric not in d.PER_TURN:
                self._gauges[metric.name] = prom.Gauge(*described, registry=registry)

    def add(self, metric: d.Metric, *labels: str, amount: float = 1) -> None:
        counter = self._counters[metric.name]
        (self._series(metric, counter, labels) if labels else counter).inc(amount)

    def start_at_zero(self, metric: d.Metric, values: Iterable[str]) -> None:
        for value in values:
            self.add(metric, value, amount=0)

    def set(self, metric: d.Metric, *labels: str, value: float) -> None:
        gauge = self._gauges[metric.name]
        (gauge.labels(*labels) if labels else gauge).set(value)

    def remove(self, metric: d.Metric, *labels: str) -> None:
        self._gauges[metric.name].remove(*labels)

    def observe(self, metric: d.Metric, labels: tuple[str, ...], value: float, exemplar: dict[str, str] | None) -> None:
        self._series(metric, self._histograms[metric.name], labels).observe(value, exemplar)

    def _series(self, metric: d.Metric, instrument: _Cumulative, labels: tuple[str, ...]) -> _Cumulative:
        known = self._label_sets[metric.name]
        if labels not in known and len(known) >= MAX_LABEL_SETS[metric.kind]:
            pairs = zip(metric.labels, labels, strict=True)
            labels = tuple(OVERFLOW if label and name in d.FROM_LOGS else label for name, label in pairs)
        series = instrument.labels(*labels)
        if labels not in known:
            known.add(labels)
            self.registry.record_birth(metric, labels)
        return series


class LiveTurns:
    """Collects the series of running turns, which vanish when the turns end."""

    def __init__(self, views: Callable[[], Iterable[SessionView]], models: LabelCap) -> None:
        self._views = views
        self._models = models

    def collect(self) -> Iterator[Family]:
        # Two sessions can share an id, and a scrape must not hold one series twice.
        views = {(utf8(view.id), utf8(view.workspace)): view for view in self._views() if view.phase is not Phase.LOST}
        turns = [(view, {"session": session, "workspace": workspace}) for (session, workspace), view in views.items()]
        known = [(view.forecast, labels) for view, labels in turns if view.forecast is not None]
        yield _family(d.REMAINING, [(forecast.remaining_s, labels) for forecast, labels in known])
        yield _family(d.LOWER, [(forecast.lower_s, labels) for forecast, labels in known])
        yield _family(d.UPPER, [(forecast.upper_s, labels) for forecast, labels in known])
        yield _family(d.PROGRESS, [(view.progress, labels) for view, labels in turns])
        yield _family(d.ELAPSED, [(view.elapsed_s, labels) for view, labels in turns])
        yield _family(d.SILENCE, [(view.silence_s, labels) for view, labels in turns])
        yield _family(d.STEPS, [(view.steps, labels) for view, labels in turns])
        yield _family(d.REPEATS, [(view.repeated_calls, labels) for view, labels in turns])
        yield _family(d.OVERDUE, [(int(view.overdue), labels) for view, labels in turns])
        yield _family(d.TURN_COST, [(view.cost_usd, labels) for view, labels in turns if view.cost_usd is not None])
        yield _family(d.INFO, [(1, labels | self._info(view)) for view, labels in turns])

    def _info(self, view: SessionView) -> dict[str, str]:
        return {
            "agent": view.agent,
            "phase": view.phase,
            "confidence": view.confidence or "",
            "model": self._models(view.model),
            "origin": view.origin,
        }


def _family(metric: d.Metric, values: Iterable[tuple[float, dict[str, str]]]) -> Family:
    family, name = Family(metric.family, metric.help, "gauge"), metric.family
    family.samples = [Sample(name, labels, value) for value, labels in values]
    return family
