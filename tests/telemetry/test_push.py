from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.instruments import Instruments
from cvp_exporter.telemetry.push import Pusher
from cvp_exporter.telemetry.resource import describe
from tests.support.logs import Log
from tests.support.sink import GrpcSink, attributes


def as_prometheus_stores_them(request):
    """The translation that Prometheus documents for its OTLP receiver, applied to what was on the wire."""
    for metric in request.resource_metrics[0].scope_metrics[0].metrics:
        kind = metric.WhichOneof("data")
        name = metric.name.replace(".", "_") + ("_seconds" if metric.unit == "s" else "")
        name += "_total" if kind == "sum" else "_ratio" if (kind, metric.unit) == ("gauge", "1") else ""
        for point in getattr(metric, kind).data_points:
            labels = {(key.replace(".", "_"), value) for key, value in attributes(point).items()}
            if kind != "histogram":
                yield name, frozenset(labels), getattr(point, point.WhichOneof("value"))
                continue
            yield from ((f"{name}_{part}", frozenset(labels), getattr(point, part)) for part in ("sum", "count"))
            for at, bound in enumerate([*point.explicit_bounds, float("inf")]):
                yield f"{name}_bucket", frozenset(labels | {("le", bound)}), sum(point.bucket_counts[: at + 1])


def test_pushed_metrics_become_the_scraped_ones(rig, sink):
    rig.start()
    scrape = rig.at(Log(rig.home).whole_turn().start().now_ms).scrape()
    (pusher := Pusher(rig.parts.metrics.registry, {})).start()
    pusher.stop(10)
    assert set(as_prometheus_stores_them(sink.metrics[-1])) == {
        (name, frozenset((key, float(text) if key == "le" else text) for key, text in labels.items() if text), value)
        for name, labels, value, *_ in scrape.samples
    }
    names = [metric.name for metric in sink.metrics[-1].resource_metrics[0].scope_metrics[0].metrics]
    assert len(set(names)) == len(names)
    assert min(scrape("cvp_heartbeat_timestamp_seconds"), scrape("cvp_turn_remaining_seconds")) > 0


def test_a_large_push_is_split_for_grpc(monkeypatch):
    instruments = Instruments()
    for metric in d.COST, d.UNPRICED_TOKENS, d.AGENT_TURNS:
        for number in range(1500):
            instruments.add(metric, "dsh", f"{number:0900}", "m")
    with GrpcSink() as sink:
        for name, value in sink.env.items():
            monkeypatch.setenv(name, value)
        (pusher := Pusher(instruments.registry, {})).start()
        pusher.stop(30)
    last = {(name, labels): value for push in sink.metrics for name, labels, value in as_prometheus_stores_them(push)}
    assert sum(last.values()) == 4500


def test_the_instance_id_is_stable_and_can_be_set(monkeypatch):
    first, again, other = (describe(folder)["service.instance.id"] for folder in ("/a", "/a", "/b"))
    assert first == again != other
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=desk")
    assert describe("/a")["service.instance.id"] == "desk"
