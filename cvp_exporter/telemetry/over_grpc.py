"""OTLP over gRPC."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import cast
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from cvp_exporter import __version__
from cvp_exporter.errors import UserError
from cvp_exporter.telemetry import environment
from cvp_exporter.telemetry.answers import Answer, Verdict
from cvp_exporter.telemetry.receipts import read_receipt

DEFAULT_ENDPOINT = "http://localhost:4317"

_METHODS = {
    "TRACES": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "METRICS": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_OPTIONS = ("grpc.primary_user_agent", f"cvp-exporter/{__version__}"), ("grpc.use_local_subchannel_pool", 1)
_COMPRESSION = {None: None, "gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_VERDICTS = {
    **dict.fromkeys(("CANCELLED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"), Verdict.UNAVAILABLE),
    **dict.fromkeys(("INTERNAL", "UNKNOWN", "RESOURCE_EXHAUSTED"), Verdict.FAILED),
    "DEADLINE_EXCEEDED": Verdict.SLOW,
    "INVALID_ARGUMENT": Verdict.INVALID,
}
_KEY = re.compile(r"[0-9a-z_.-]+")
_TLS_TROUBLE = re.compile(r"\b(ssl|tls) handshake failed|CERTIFICATE_VERIFY_FAILED|peer name", re.IGNORECASE)


class GrpcTransport:
    def __init__(self, signal: environment.Signal, timeout_s: float) -> None:
        self._signal, self._timeout_s = signal, timeout_s
        self._compression = _COMPRESSION[environment.compression(signal)]
        self._channel: grpc.Channel | None = None

    def export(self, request: bytes) -> Answer:
        headers = environment.headers(self._signal)
        if not all(map(_KEY.fullmatch, headers)):
            variable = environment.setting(self._signal, "HEADERS").variable
            raise UserError(f"a header of {variable} has a name that gRPC does not allow")
        self._channel = self._channel or self._connect()
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_METHODS[self._signal], None, None)
        try:
            receipt = call(request, timeout=self._timeout_s, metadata=tuple(headers.items()))
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                self.close()  # or the channel's own back-off, of up to two minutes, would add to ours
            return _refusal(error)
        return read_receipt("gRPC OK", receipt, "protobuf")

    def close(self) -> None:
        if (channel := self._channel) is not None:
            self._channel = None
            channel.close()

    def _connect(self) -> grpc.Channel:
        endpoint = environment.setting(self._signal, "ENDPOINT").value or DEFAULT_ENDPOINT
        url, insecure = urlsplit(endpoint), environment.setting(self._signal, "INSECURE").value.lower()
        target = url.netloc or endpoint
        if url.scheme not in ("https", "grpcs", "tls") and (insecure == "true" if insecure else url.scheme == "http"):
            return grpc.insecure_channel(target, _OPTIONS, self._compression)
        paths = (environment.tls_file(self._signal, name) for name in environment.TLS_FILES)
        authority, certificate, key = (path.read_bytes() if path else None for path in paths)
        credentials = grpc.ssl_channel_credentials(authority, key, certificate)
        return grpc.secure_channel(target, credentials, _OPTIONS, self._compression)


def _refusal(error: grpc.RpcError) -> Answer:
    code = error.code().name
    if (delay_s := _retry_after_s(error)) is not None:
        return Answer(Verdict.UNAVAILABLE, f"gRPC {code}", retry_after_s=delay_s)
    if code == "UNAVAILABLE" and _TLS_TROUBLE.search(error.details() or ""):
        return Answer(Verdict.MISCONFIGURED, "TLS failed; check the endpoint and the certificate files")
    return Answer(_VERDICTS.get(code, Verdict.MISCONFIGURED), f"gRPC {code}")


def _retry_after_s(error: grpc.RpcError) -> float | None:
    """The advice is one of the status's details or, from some servers, a trailer of its own."""
    trailers = dict(cast("Iterable[tuple[str, bytes]]", error.trailing_metadata() or ()))
    advice = RetryInfo()
    with suppress(DecodeError):
        if (alone := trailers.get("google.rpc.retryinfo-bin")) is not None:
            return float(RetryInfo.FromString(alone).retry_delay.ToMilliseconds() / 1000)
        for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            if detail.Unpack(advice):
                return float(advice.retry_delay.ToMilliseconds() / 1000)
    return None
