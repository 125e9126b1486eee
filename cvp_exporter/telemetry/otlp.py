"""Send to an OTLP backend, as the OTEL_* variables say.

The SDK's exporters answer only yes or no, and retry on their own, so the requests are made here.
"""

from collections.abc import Sequence
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from cvp_exporter import __version__
from cvp_exporter.telemetry import attributes as a
from cvp_exporter.telemetry import environment
from cvp_exporter.telemetry.answers import Answer, Transport, describe_failure
from cvp_exporter.telemetry.encoding import Span, key_values
from cvp_exporter.telemetry.resource import Resource, describe

SCOPE: dict[str, Any] = {"scope": {"name": "cvp_exporter", "version": __version__}, "schema_url": a.SCHEMA_URL}


class Connection:
    """Raises `UserError` at once for a setting that makes no sense. Afterwards every failure is an answer."""

    def __init__(self, signal: environment.Signal, timeout_s: float | None = None) -> None:
        timeout_s = timeout_s or environment.timeout_s(signal)
        self._transport: Transport
        if environment.uses_grpc(signal):
            from cvp_exporter.telemetry.over_grpc import GrpcTransport

            self._transport = GrpcTransport(signal, timeout_s)
        else:
            from cvp_exporter.telemetry.over_http import HttpTransport

            self._transport = HttpTransport(signal, timeout_s)

    def export(self, request: bytes) -> Answer:
        try:
            return self._transport.export(request)
        except Exception as error:
            return describe_failure(error)

    def close(self) -> None:
        self._transport.close()


class OtlpBackend(Connection):
    def __init__(self, resource: Resource | None = None, timeout_s: float | None = None) -> None:
        super().__init__("TRACES", timeout_s)
        self._resource = key_values(describe() if resource is None else resource)

    def send(self, spans: Sequence[Span]) -> Answer:
        request = ExportTraceServiceRequest()
        if spans:
            scope = request.resource_spans.add(resource={"attributes": self._resource}).scope_spans.add(**SCOPE)
            add = scope.spans.add
            for span in spans:
                add().MergeFromString(span.encoded)
        return self.export(request.SerializeToString())
