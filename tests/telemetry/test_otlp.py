"""What real HTTP and gRPC servers say, and what the standard variables do."""

import shutil
import ssl
import subprocess
import time
from contextlib import closing
from email.utils import formatdate

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from cvp_exporter.errors import UserError
from cvp_exporter.telemetry.answers import Verdict
from cvp_exporter.telemetry.encoding import Span, attribute
from cvp_exporter.telemetry.otlp import OtlpBackend
from tests.support.programs import free_port
from tests.support.sink import GrpcSink, Sink, attributes

SPANS = [Span(1, number, attribute("number", number)) for number in range(3)]
PARTIAL = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()


@pytest.fixture
def send(monkeypatch):
    """One request to a sink, with these OTEL_EXPORTER_OTLP_* variables."""

    def send(sink, **variables):
        with monkeypatch.context() as patch:
            for name, value in (sink.env | {f"OTEL_EXPORTER_OTLP_{k}": v for k, v in variables.items()}).items():
                patch.setenv(name, str(value))
            with closing(OtlpBackend()) as backend:
                return backend.send(SPANS)

    return send


@pytest.fixture(params=[Sink, GrpcSink])
def either(request):
    with request.param() as sink:
        yield sink


def test_spans_arrive_under_the_resource_and_scope(sink, send, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a%2Cb, service.name=loses")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "agents")
    assert send(sink).verdict is Verdict.ACCEPTED
    (group,) = ExportTraceServiceRequest.FromString(sink.bodies[0]).resource_spans
    assert attributes(group.resource).items() >= {"team": "a,b", "service.name": "agents"}.items()
    assert [attributes(span)["number"] for span in sink.spans] == [0, 1, 2]
    assert group.scope_spans[0].scope.name == "cvp_exporter"


@pytest.mark.parametrize(
    ("verdict", "statuses"),
    [
        (Verdict.ACCEPTED, [200, 202, 204]),
        (Verdict.MISCONFIGURED, [301, 302, 307, 401, 403, 404, 405, 415, 501]),
        (Verdict.UNAVAILABLE, [429, 502, 503, 507]),
        (Verdict.SLOW, [408, 504]),
        (Verdict.INVALID, [400, 413, 422]),
        (Verdict.FAILED, [500]),
    ],
)
def test_http_statuses(sink, send, verdict, statuses):
    sink.headers = {"Location": "/login"}
    for status in statuses:
        sink.judge = lambda spans, status=status: status
        assert ((answer := send(sink)).verdict, answer.detail) == (verdict, f"HTTP {status}")
    assert len(sink.requests) == len(statuses)


@pytest.mark.parametrize(
    ("media_type", "body", "rejected"),
    [
        ("application/x-protobuf", PARTIAL, 2),
        ("application/octet-stream", PARTIAL, 2),
        ("application/json", b'{"partialSuccess": {"rejectedSpans": "2"}}', 2),
        ("application/json", b'{"partialSuccess": {}}', 0),
        ("application/json", b"{}", 0),
        ("application/json", b'{"error": "unknown route"}', None),
        ("application/json", b"[]", None),
        ("application/json", b'{"a": "\xff"}', None),
        ("text/plain", b"Healthy", None),
        ("text/plain", b"Hi", None),  # it parses as protobuf
        ("text/plain", b"\n", None),
        ("text/html", b"<p>Sign in</p>", None),
        ("application/x-protobuf", b"OK", None),
    ],
)
def test_a_200_counts_only_if_its_body_is_otlp(sink, send, media_type, body, rejected):
    sink.headers, sink.body = {"Content-Type": media_type}, body
    answer = send(sink)
    expected = (Verdict.MISCONFIGURED, 0) if rejected is None else (Verdict.ACCEPTED, rejected)
    assert (answer.verdict, answer.rejected) == expected


def test_retry_after_in_seconds_or_as_a_date(sink, send):
    sink.judge = lambda spans: 429
    for asked, seconds in ("7", 7), (formatdate(time.time() + 60, usegmt=True), 60), (formatdate(0), 0), ("soon", 0):
        sink.headers = {"Retry-After": asked}
        assert send(sink).retry_after_s == pytest.approx(seconds, abs=3)


def test_grpc_statuses_and_retry_advice(send):
    codes = {
        "UNAUTHENTICATED": Verdict.MISCONFIGURED,
        "UNIMPLEMENTED": Verdict.MISCONFIGURED,
        "UNAVAILABLE": Verdict.UNAVAILABLE,
        "INVALID_ARGUMENT": Verdict.INVALID,
        "INTERNAL": Verdict.FAILED,
        "RESOURCE_EXHAUSTED": Verdict.FAILED,
    }
    advice, status = RetryInfo(retry_delay={"seconds": 2, "nanos": 500_000_000}), Status(code=8)
    status.details.add().Pack(advice)
    with GrpcSink() as sink:
        for code, verdict in codes.items():
            sink.judge = lambda spans, code=code: code
            assert ((answer := send(sink)).verdict, answer.detail) == (verdict, f"gRPC {code}")
        for key, value in ("grpc-status-details-bin", status), ("google.rpc.retryinfo-bin", advice):
            sink.trailers = [(key, value.SerializeToString())]
            assert ((answer := send(sink)).verdict, answer.retry_after_s) == (Verdict.UNAVAILABLE, 2.5)


def test_a_time_out_is_not_an_outage(either, send):
    assert send(either, ENDPOINT=f"http://127.0.0.1:{free_port()}").verdict is Verdict.UNAVAILABLE
    accept = either.judge
    either.judge = lambda spans: time.sleep(0.5) or accept(spans)
    assert send(either, TIMEOUT=100, TRACES_TIMEOUT=0.1).verdict is Verdict.SLOW


@pytest.mark.parametrize("compression", ["gzip", "deflate", "none"])
def test_headers_and_compression(either, send, compression):
    answer = send(either, HEADERS="a=b", TRACES_HEADERS="Authorization=Bearer x%3D, team = a,", COMPRESSION=compression)
    assert (answer.verdict, len(either.spans)) == (Verdict.ACCEPTED, 3)
    headers = either.metadata if isinstance(either, GrpcSink) else either.requests[0][1]
    assert [headers.get(name) for name in ("authorization", "team", "a")] == ["Bearer x=", "a", None]
    assert isinstance(either, GrpcSink) or headers.get("Content-Encoding", "none") == compression


def test_a_signals_own_endpoint_is_used_as_it_is(sink, send):
    send(sink, ENDPOINT=f"{sink.url}/otel/")
    send(sink, TRACES_ENDPOINT=f"{sink.url}/custom")
    assert [path for path, _ in sink.requests] == ["/otel/v1/traces", "/custom"]


def test_http_to_a_grpc_port_is_no_outage(send):
    with GrpcSink() as sink:
        answer = send(sink, PROTOCOL="http/protobuf")
    assert (answer.verdict, "grpc" in answer.detail) == (Verdict.MISCONFIGURED, True)


def test_grpc_without_a_scheme_is_plain_only_if_asked(send):
    with GrpcSink() as sink:
        address = sink.env["OTEL_EXPORTER_OTLP_ENDPOINT"].removeprefix("http://")
        assert "TLS" in send(sink, ENDPOINT=address).detail
        assert send(sink, ENDPOINT=address, INSECURE="true").verdict is Verdict.ACCEPTED


@pytest.mark.parametrize("header", ["Authorization: Bearer s3cret", "a=s3cret%0Ab", "a=s3cret“", "s3cret x=1"])
def test_a_bad_header_is_named_but_not_quoted(either, send, header):
    answer = send(either, HEADERS=f"fine=1,{header}")
    assert (answer.verdict, either.spans) == (Verdict.MISCONFIGURED, [])
    assert "header 2 of OTEL_EXPORTER_OTLP_HEADERS" in answer.detail
    assert "s3cret" not in answer.detail


@pytest.mark.parametrize(("name", "value"), [("PROTOCOL", "http/json"), ("TIMEOUT", "soon"), ("COMPRESSION", "br")])
def test_a_setting_that_makes_no_sense_is_refused_at_once(sink, send, name, value):
    with pytest.raises(UserError, match=f"OTEL_EXPORTER_OTLP_{name} is '{value}'"):
        send(sink, **{name: value})


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("over_grpc", [False, True])
def test_tls_with_a_client_certificate(tmp_path, send, over_grpc):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=sink -addext"
    command = [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    pair = key.read_bytes(), certificate.read_bytes()
    client = {"CLIENT_KEY": key, "CLIENT_CERTIFICATE": certificate}
    with GrpcSink(grpc.ssl_server_credentials([pair], pair[1], True)) if over_grpc else Sink(context) as sink:
        missing, untrusted = send(sink, CERTIFICATE=tmp_path / "ca.pem", **client), send(sink, **client)
        assert (missing.verdict, untrusted.verdict) == (Verdict.MISCONFIGURED, Verdict.MISCONFIGURED)
        assert "ca.pem of OTEL_EXPORTER_OTLP_CERTIFICATE is missing" in missing.detail
        assert "TLS failed" in untrusted.detail
        (tmp_path / "ca.der").write_bytes(ssl.PEM_cert_to_DER_cert(certificate.read_text()))
        assert "is not in PEM format" in send(sink, CERTIFICATE=tmp_path / "ca.der", **client).detail
        assert send(sink, CERTIFICATE=certificate).verdict is not Verdict.ACCEPTED
        assert send(sink, CERTIFICATE=certificate, **client).verdict is Verdict.ACCEPTED
        assert len(sink.spans) == 3
