"""A registry that knows when each series of its counters and histograms began.

`rate` and `increase` need two samples, so they miss whatever a series holds when it is first seen. A reader is
therefore also given the zero that a new series started from, stamped with the time at which that was true.
"""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric as Family
from prometheus_client.samples import Sample

from cvp_exporter.clock import wall_clock
from cvp_exporter.telemetry import definitions as d

Series = tuple[str, tuple[str, ...]]  # a family's name, and its labels' values
Point = tuple[list[Sample], int]  # one series' samples, and their time in milliseconds

RECENT_MS = 10 * 60_000  # longer than any scrape interval, and well within what Prometheus takes of the past
DEFINED = {metric.family: metric for metric in d.ALL}


class Birth(Struct, frozen=True, gc=False):
    series: Series
    time_ms: int


class Reading(Struct, frozen=True):
    families: list[Family]
    time_ms: int
    new: dict[Series, int]  # when each series that is new to the reader was zero
    known: int  # for the reader's next reading

    def zero_of(self, series: Series, samples: list[Sample]) -> Point | None:
        """The point that a reader needs before these samples, if any."""
        if series not in self.new or not any(sample.value for sample in samples):
            return None
        return [Sample(sample.name, sample.labels, 0) for sample in samples], self.new[series]


class Registry(CollectorRegistry):
    def __init__(self) -> None:
        super().__init__()
        self.started_ms = wall_clock()
        self._births: list[Birth] = []  # only appended to, so any thread may read it

    def record_birth(self, metric: d.Metric, labels: tuple[str, ...]) -> None:
        self._births.append(Birth((metric.family, tuple(map(str, labels))), wall_clock()))

    def read(self, known: int) -> Reading:
        """For a reader that has been told of the first `known` series."""
        count = len(self._births)  # before the collection, which therefore holds all of these
        families = list(self.collect())
        now_ms = wall_clock()
        # A series that is born during the collection may be in it too, and is then named twice rather than never.
        recent = (birth for birth in self._births[known:] if 0 <= now_ms - birth.time_ms < RECENT_MS)
        return Reading(families, now_ms, {birth.series: min(birth.time_ms, now_ms - 1) for birth in recent}, count)


def series_of(family: Family) -> Iterator[tuple[Series, list[Sample]]]:
    """A histogram's series has a sample for each bucket, then its count and its sum."""
    names = DEFINED[family.name].label_names
    for labels, samples in groupby(family.samples, lambda sample: tuple(sample.labels[name] for name in names)):
        yield (family.name, labels), list(samples)
