"""Push the registry's metrics over OTLP, for hosts that Prometheus cannot reach."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator
from itertools import pairwise

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2 as pb

from cvp_exporter.errors import UserError
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.answers import Answer, Verdict
from cvp_exporter.telemetry.encoding import key_values, nanoseconds
from cvp_exporter.telemetry.otlp import SCOPE, Connection
from cvp_exporter.telemetry.registry import DEFINED, Point, Reading, Registry, series_of
from cvp_exporter.telemetry.resource import Resource

DEFAULT_INTERVAL_MS = 15_000  # the standard minute is longer than most turns
REQUEST_BYTES = 1 << 20  # a request ends with the metric that passes this; gRPC's limit is 4 MiB

_CUMULATIVE = pb.AGGREGATION_TEMPORALITY_CUMULATIVE

log = logging.getLogger(__name__)


class Pusher:
    """Each push carries the whole state, so one that fails needs no retry."""

    def __init__(self, registry: Registry, resource: Resource) -> None:
        interval = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL") or str(DEFAULT_INTERVAL_MS)
        if not interval.isdecimal() or not int(interval):
            raise UserError(f"OTEL_METRIC_EXPORT_INTERVAL is {interval!r}. Give a number of milliseconds.")
        self._interval_s = min(int(interval) / 1000, threading.TIMEOUT_MAX)
        self._registry, self._resource = registry, key_values(resource)
        self._connection = Connection("METRICS")
        self._known = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="push", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout_s: float) -> None:
        """Push once more, if that is quick."""
        self._stop.set()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        worked = True
        while True:
            last = self._stop.is_set()
            failure = self._push()
            if worked and failure is not None:
                log.warning("The OTLP backend does not take metrics (%s)", failure.advice)
            worked = failure is None
            if last:
                return self._connection.close()
            self._stop.wait(self._interval_s)

    def _push(self) -> Answer | None:
        """The zeros of new series go in a request of their own, since a backend may refuse them as too old."""
        reading = self._registry.read(self._known)
        failure = self._export(self._metrics(reading, zeros=True))
        if failure is not None and failure.verdict not in (Verdict.INVALID, Verdict.FAILED):
            return failure
        self._known = reading.known
        return self._export(self._metrics(reading, zeros=False))

    def _metrics(self, reading: Reading, zeros: bool) -> Iterator[pb.Metric]:
        for family in reading.families:
            if zeros:
                zeros_of = (reading.zero_of(series, samples) for series, samples in series_of(family))
                points = [zero for zero in zeros_of if zero is not None]
            else:
                points = [(samples, reading.time_ms) for _, samples in series_of(family)]
            if points:
                yield _metric(DEFINED[family.name], points, self._registry.started_ms)

    def _export(self, metrics: Iterable[pb.Metric]) -> Answer | None:
        """The first failure."""
        for group in _groups(metrics):
            request = ExportMetricsServiceRequest()
            request.resource_metrics.add(resource={"attributes": self._resource}).scope_metrics.add(
                **SCOPE, metrics=group
            )
            if (answer := self._connection.export(request.SerializeToString())).verdict is not Verdict.ACCEPTED:
                return answer
        return None


def _groups(metrics: Iterable[pb.Metric]) -> Iterator[list[pb.Metric]]:
    group, size = [], 0
    for metric in metrics:
        group.append(metric)
        if (size := size + metric.ByteSize()) > REQUEST_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _metric(metric: d.Metric, points: list[Point], start_ms: int) -> pb.Metric:
    encoded = pb.Metric(name=metric.name, description=metric.help, unit=metric.unit)
    point: pb.HistogramDataPoint | pb.NumberDataPoint
    for samples, time_ms in points:
        if metric.kind == "histogram":
            *buckets, count, total = samples
            counts = [int(upto - below) for below, upto in pairwise([0, *(bucket.value for bucket in buckets)])]
            encoded.histogram.aggregation_temporality = _CUMULATIVE
            point = encoded.histogram.data_points.add(
                count=int(count.value), sum=total.value, bucket_counts=counts, explicit_bounds=metric.buckets
            )
        elif metric.kind == "counter":
            encoded.sum.aggregation_temporality, encoded.sum.is_monotonic = _CUMULATIVE, True
            point = encoded.sum.data_points.add(as_double=samples[0].value)
        else:
            point = encoded.gauge.data_points.add(as_double=samples[0].value)
        point.start_time_unix_nano, point.time_unix_nano = nanoseconds(min(start_ms, time_ms)), nanoseconds(time_ms)
        labels = zip(metric.labels, (samples[0].labels[name] for name in metric.label_names), strict=True)
        point.attributes.extend(key_values({name: value for name, value in labels if value}))
    return encoded
