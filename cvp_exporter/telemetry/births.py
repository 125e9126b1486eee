"""When each counter's and histogram's series began.

`rate` and `increase` need two samples, so they miss whatever a series holds when it is first seen. A reader is therefore
also given the zero that a new series started from, stamped with the time at which that was true.
"""

import time
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct
from prometheus_client.core import Metric as Family
from prometheus_client.samples import Sample

from cvp_exporter.telemetry import definitions as d

Series = tuple[str, tuple[str, ...]]  # a family's name, and its labels' values

DEFINED = {metric.family: metric for metric in d.ALL}


class Birth(Struct, frozen=True, gc=False):
    series: Series
    time_ms: int


class Births:
    """Only ever appended to, so a reader on any thread need only remember how many it has had."""

    def __init__(self) -> None:
        self._all: list[Birth] = []

    def record(self, metric: d.Metric, labels: tuple[str, ...]) -> None:
        self._all.append(Birth((metric.family, tuple(map(str, labels))), time.time_ns() // 1_000_000))

    def after(self, count: int) -> list[Birth]:
        return self._all[count:]


def series_of(family: Family) -> Iterator[tuple[Series, list[Sample]]]:
    """A histogram's series has a sample for each bucket, then its count and its sum."""
    names = DEFINED[family.name].label_names
    for labels, samples in groupby(family.samples, lambda sample: tuple(sample.labels[name] for name in names)):
        yield (family.name, labels), list(samples)


def zeroed(samples: Iterable[Sample]) -> list[Sample]:
    return [Sample(sample.name, sample.labels, 0) for sample in samples]
