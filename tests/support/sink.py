"""OTLP receivers on loopback, over HTTP and gRPC, that can be told to fail."""

import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)

from cvp_exporter.telemetry.answers import Answer, Verdict

GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def identities(spans):
    return {
        (s.trace_id, s.span_id, s.parent_span_id, s.name, s.start_time_unix_nano, s.end_time_unix_nano, s.status.code)
        for s in spans
    }


def spans_in(request):
    return [span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans]


class Local:
    """An HTTP server whose POSTs go to `answer(path, headers, body)`, which gives a status, headers and a body."""

    def __init__(self, answer, tls=None):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                size = int(self.headers["Content-Length"])
                with suppress(ConnectionError):
                    if len(body := self.rfile.read(size)) < size:
                        return
                    body = zlib.decompress(body, GZIP_OR_ZLIB) if self.headers["Content-Encoding"] else body
                    status, headers, body = answer(self.path, self.headers, body)
                    self.send_response(status)
                    for name, value in {"Content-Length": len(body), **headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls is not None:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Sink(Local):
    """`judge(spans)` gives the status to answer with; only on 200 are the spans kept."""

    def __init__(self, tls=None):
        self.spans, self.bodies, self.metrics, self.requests = [], [], [], []
        self.judge = lambda spans: 200
        self.headers, self.body = {}, b""
        super().__init__(self._answer, tls)
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url}

    def _answer(self, path, headers, body):
        self.bodies.append(body)
        self.requests.append((path, headers))
        if path == "/v1/metrics":
            self.metrics.append(ExportMetricsServiceRequest.FromString(body))
            return 200, {}, b""
        spans = spans_in(ExportTraceServiceRequest.FromString(body))
        if (status := self.judge(spans)) == 200:
            self.spans += spans
        return status, self.headers, self.body

    def named(self, prefix):
        return [span for span in self.spans if span.name.startswith(prefix)]


class GrpcSink:
    """`judge(spans)` gives the name of a status code. `trailers` go with a refusal."""

    def __init__(self, credentials=None):
        import grpc

        self.spans, self.metrics, self.metadata = [], [], {}
        self.judge, self.trailers = lambda spans: "OK", ()

        def export_spans(body, context):
            spans = spans_in(ExportTraceServiceRequest.FromString(body))
            self.metadata = dict(context.invocation_metadata())
            if (code := self.judge(spans)) != "OK":
                context.set_trailing_metadata(self.trailers)
                context.abort(grpc.StatusCode[code], "refused")
            self.spans += spans
            return b""

        def export_metrics(body, context):
            self.metrics.append(ExportMetricsServiceRequest.FromString(body))
            return b""

        exports = {"trace.v1.TraceService": export_spans, "metrics.v1.MetricsService": export_metrics}
        services = [
            grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{name}", {"Export": grpc.unary_unary_rpc_method_handler(export)}
            )
            for name, export in exports.items()
        ]
        self._server = grpc.server(ThreadPoolExecutor(2), services)
        if credentials is None:
            url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        else:
            url = f"https://127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
        self._server.start()
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()


class FakeBackend:
    """A backend without a socket. `judge(spans)` gives an `Answer` or a `Verdict`; accepted spans are kept, decoded."""

    def __init__(self, judge=lambda spans: Verdict.ACCEPTED):
        self.spans, self.requests, self.judge = [], 0, judge

    def send(self, spans):
        self.requests += 1
        answer = self.judge(decoded := [span.decoded() for span in spans])
        answer = answer if isinstance(answer, Answer) else Answer(answer, str(answer))
        if answer.verdict is Verdict.ACCEPTED:
            self.spans += decoded
        return answer

    named = Sink.named
