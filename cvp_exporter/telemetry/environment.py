"""What the standard OTEL_* variables ask for."""

import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from cvp_exporter.errors import UserError

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
DEFAULT_TIMEOUT_S = 10
MAX_TIMEOUT_S = 3600
TLS_FILES = "CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

Signal = Literal["TRACES", "METRICS"]

log = logging.getLogger(__name__)


class Setting(NamedTuple):
    variable: str
    value: str


def setting(signal: Signal, name: str) -> Setting:
    """The signal's own variable, or else the general one."""
    variable = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
    if not os.environ.get(variable, "").strip():
        variable = f"OTEL_EXPORTER_OTLP_{name}"
    return Setting(variable, os.environ.get(variable, "").strip())


def _exporters(signal: Signal, default: str) -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    return [name.strip().lower() for name in (os.environ.get(f"OTEL_{signal}_EXPORTER") or default).split(",")]


def spans_are_switched_off() -> bool:
    return "otlp" not in _exporters("TRACES", "otlp")


def sends_spans() -> bool:
    return not spans_are_switched_off() and bool(setting("TRACES", "ENDPOINT").value)


def require_span_endpoint() -> None:
    if spans_are_switched_off():
        raise UserError("OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER has switched spans off.")
    if not sends_spans():
        raise UserError("There is nowhere to send spans. Set OTEL_EXPORTER_OTLP_ENDPOINT, as in http://localhost:4318.")


def pushes_metrics() -> bool:
    return "otlp" in _exporters("METRICS", "none")


def uses_grpc(signal: Signal) -> bool:
    protocol = setting(signal, "PROTOCOL")
    if protocol.value not in ("", "http/protobuf", "grpc"):
        raise UserError(f"{protocol.variable} is {protocol.value!r}. Use http/protobuf or grpc.")
    endpoint = setting(signal, "ENDPOINT").value
    if protocol.value != "grpc" and endpoint and not endpoint.lower().startswith(("http://", "https://")):
        raise UserError("The OTLP endpoint must start with http:// or https://, as in http://localhost:4318.")
    return protocol.value == "grpc"


def timeout_s(signal: Signal) -> float:
    """In seconds, as in OpenTelemetry's Python SDK; its specification has milliseconds."""
    timeout = setting(signal, "TIMEOUT")
    with suppress(ValueError):
        if (seconds := float(timeout.value or DEFAULT_TIMEOUT_S)) > 0:
            return min(seconds, MAX_TIMEOUT_S)
    raise UserError(f"{timeout.variable} is {timeout.value!r}. Give a number of seconds.")


def compression(signal: Signal) -> str | None:
    found = setting(signal, "COMPRESSION")
    if (name := found.value.lower()) not in ("", "none", "gzip", "deflate"):
        raise UserError(f"{found.variable} is {found.value!r}. Use gzip, deflate or none.")
    return None if name in ("", "none") else name


def pairs(text: str) -> list[tuple[str, str | None]]:
    """A list such as `a=1,b=two%20words`. An entry without `=` has no value."""
    entries = [entry.partition("=") for entry in text.split(",") if entry.strip()]
    return [(unquote(key).strip(), unquote(value).strip() if equals else None) for key, equals, value in entries]


def headers(signal: Signal) -> dict[str, str]:
    """The error names an entry by its place, since any part of it may be a secret."""
    found, valid = setting(signal, "HEADERS"), {}
    for place, (name, value) in enumerate(pairs(found.value), 1):
        if value is None or not _HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
            raise UserError(f"header {place} of {found.variable} is not name=value in printable ASCII")
        valid[name.lower()] = value
    return valid


def tls_file(signal: Signal, name: str) -> Path | None:
    if not (found := setting(signal, name)).value:
        return None
    if not os.access(found.value, os.R_OK):
        raise UserError(f"the certificate or key file {found.value} of {found.variable} is missing or unreadable")
    if (path := Path(found.value)).is_file() and b"-----BEGIN " not in path.read_bytes():
        raise UserError(f"the certificate or key file {found.value} of {found.variable} is not in PEM format")
    return path


def captured(agents: Iterable[str]) -> frozenset[str]:
    """Those agents, if content goes on spans at all."""
    return frozenset(agents if captures_content() else ())


def captures_content() -> bool:
    mode = os.environ.get(CAPTURE_VARIABLE, "").strip().upper()
    if mode not in ("", "NO_CONTENT", "SPAN_ONLY", "SPAN_AND_EVENT"):
        log.warning("%s=%r captures nothing; SPAN_ONLY puts content on spans", CAPTURE_VARIABLE, mode)
    return mode in ("SPAN_ONLY", "SPAN_AND_EVENT")
