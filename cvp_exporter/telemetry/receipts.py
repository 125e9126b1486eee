"""Read what an OTLP backend sends back for a request that it took."""

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from cvp_exporter.telemetry.answers import Answer, Verdict


def read_receipt(status: str, body: bytes, media_type: str) -> Answer:
    """Many services answer 200 to anything, so the body must be empty or OTLP's own.

    The responses for spans and for metrics are the same on the wire.
    """
    receipt = _from_json(body) if body.lstrip().startswith(b"{") and "json" in media_type else _parse(body, media_type)
    if receipt is None:
        return Answer(Verdict.MISCONFIGURED, f"{status}, but not from an OTLP receiver")
    return Answer(Verdict.ACCEPTED, status, max(receipt.partial_success.rejected_spans, 0))


def _parse(body: bytes, media_type: str) -> ExportTraceServiceResponse | None:
    try:
        receipt = ExportTraceServiceResponse.FromString(body)
    except DecodeError:
        return None
    receipt.DiscardUnknownFields()  # short texts often parse, as fields that OTLP does not have
    return receipt if "protobuf" in media_type or receipt.ByteSize() == len(body) else None


def _from_json(body: bytes) -> ExportTraceServiceResponse | None:
    """Some backends answer in JSON whatever they were sent."""
    from google.protobuf import json_format

    try:
        return json_format.Parse(body, ExportTraceServiceResponse())
    except (json_format.ParseError, UnicodeError):
        return None
