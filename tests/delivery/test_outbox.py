from random import Random

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from cvp_exporter.delivery.outbox import MAX_BATCH_BYTES, Outbox
from cvp_exporter.telemetry.otlp import OtlpBackend
from tests.support.logs import Folded, Log, capture
from tests.support.sink import GrpcSink

SPANS = Folded(capture("todo")).spans()
POISON = SPANS[5].context.span_id.to_bytes(8)


@pytest.fixture(autouse=True)
def _no_inner_retries(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")


def filled(spans=SPANS, capture=False):
    (outbox := Outbox(OtlpBackend(), capture)).add(spans)
    return outbox


def poisoned(spans):
    return any(span.span_id == POISON for span in spans)


@pytest.mark.parametrize("status", [302, 400, 401, 403, 404, 415, 429, 500, 503])
def test_a_backend_that_refuses_everything_discards_nothing(sink, status):
    sink.judge, outbox = lambda spans: status, filled()
    assert not any(outbox.flush() for _ in range(12))
    sink.judge = lambda spans: 200
    assert outbox.flush()
    assert (len(sink.spans), outbox.dropped) == (len(SPANS), 0)


@pytest.mark.parametrize("status", [401, 500, 503])
def test_nor_does_one_that_takes_only_empty_requests(sink, status):
    sink.judge, outbox = lambda spans: status if spans else 200, filled(SPANS[:4])
    assert not any(outbox.flush() for _ in range(15))
    assert (len(outbox), outbox.dropped) == (4, 0)


def test_a_login_page_is_not_a_backend(sink):
    sink.headers, sink.body = {"Content-Type": "text/html"}, b"<p>Sign in</p>"
    assert not filled().flush()


def test_a_span_that_is_invalid_costs_only_itself(sink):
    sink.judge, outbox = lambda spans: 400 if poisoned(spans) else 200, filled()
    assert outbox.flush()
    assert (len(sink.spans), outbox.dropped) == (len(SPANS) - 1, 1)


def test_a_span_that_breaks_the_backend_lets_others_pass_and_is_dropped_in_the_end(sink):
    sink.judge, outbox = lambda spans: 500 if poisoned(spans) else 200, filled()
    for _ in range(rounds := 25):
        outbox.add(SPANS[:1])
        outbox.flush()
    assert (len(sink.spans), outbox.dropped) == (len(SPANS) - 1 + rounds, 1)


def test_random_errors_lose_nothing(sink):
    random = Random(1)
    sink.judge, outbox = lambda spans: random.choice([200, 200, 500]), filled([])
    for span in SPANS:
        outbox.add([span])
        outbox.flush()
    assert any(outbox.flush() for _ in range(20))
    assert len(sink.spans) == len(SPANS)


def test_a_request_that_is_too_large_is_split(sink):
    sink.judge = lambda spans: 413 if len(spans) > 4 else 200
    assert filled().flush()
    assert len(sink.spans) == len(SPANS)


def test_a_partial_success_is_counted_and_not_sent_again(sink):
    sink.body = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
    assert (outbox := filled()).flush()
    assert (outbox.accepted, outbox.dropped, len(sink.bodies)) == (len(SPANS) - 2, 2, 1)


def test_batches_are_capped_in_bytes(sink, tmp_path):
    log = Log(tmp_path).start()
    for _ in range(60):
        log.reply(text="😀" * 20_000).call().result(text="😀" * 20_000).next_step()
    assert filled(Folded(log.end().path, capture=True).spans(), capture=True).flush()
    assert max(map(len, sink.bodies)) <= MAX_BATCH_BYTES < sum(map(len, sink.bodies)) / 5


def test_grpc_tells_the_causes_apart(monkeypatch):
    with GrpcSink() as sink:
        for name, value in sink.env.items():
            monkeypatch.setenv(name, value)
        outbox = filled()
        for code in "UNAUTHENTICATED", "UNAVAILABLE":
            sink.judge = lambda spans, code=code: code
            assert not outbox.flush()
            assert outbox.problem.detail == f"gRPC {code}"
        sink.judge = lambda spans: "INVALID_ARGUMENT" if poisoned(spans) else "OK"
        assert outbox.flush()
        assert (len(sink.spans), outbox.dropped) == (len(SPANS) - 1, 1)
