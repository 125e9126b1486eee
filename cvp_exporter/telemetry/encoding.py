"""Spans as OTLP's protobuf bytes.

Two encoded messages, joined, are the message that merges both. So an attribute that recurs is encoded only once, which
makes a span several times cheaper than through the SDK.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import Struct
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2 as pb

MAX_NAME_CHARS = 256  # of any string but captured content
INT64_MAX = 2**63 - 1

Value = str | bool | int | float | tuple[str, ...]


class Span(Struct, frozen=True, gc=False):
    trace_id: int
    span_id: int
    encoded: bytes

    def decoded(self) -> pb.Span:
        return pb.Span.FromString(self.encoded)


def utf8(text: str) -> str:
    """Protobuf refuses the lone surrogates that stand for a file name's undecodable bytes."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def nanoseconds(time_ms: int) -> int:
    time_ns = time_ms * 1_000_000
    return time_ns if 0 <= time_ns <= INT64_MAX else min(max(time_ns, 0), INT64_MAX)


def _any_value(value: object) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=min(max(value, -INT64_MAX), INT64_MAX))
        case float():
            return AnyValue(double_value=value)
        case tuple():
            return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
    return AnyValue(string_value=utf8(str(value)))


def key_values(attributes: Mapping[str, object]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_any_value(value)) for key, value in attributes.items()]


def content(key: str, value: Value) -> bytes:
    """An attribute of any length, which is not kept."""
    return pb.Span(attributes=[KeyValue(key=key, value=_any_value(value))]).SerializeToString()


@lru_cache(maxsize=8192, typed=True)
def attribute(key: str, value: Value) -> bytes:
    return content(key, value[:MAX_NAME_CHARS] if isinstance(value, str) else value)


def attributes(values: Mapping[str, Value]) -> bytes:
    return b"".join([attribute(key, value) for key, value in values.items()])


def event(name: str, time_ms: int, details: Mapping[str, object]) -> bytes:
    happened = pb.Span.Event(name=name, time_unix_nano=nanoseconds(time_ms), attributes=key_values(details))
    return pb.Span(events=[happened]).SerializeToString()


def links(targets: Iterable[tuple[int, int]]) -> bytes:
    """Each target is a trace id and a span id."""
    found = [pb.Span.Link(trace_id=trace.to_bytes(16), span_id=span.to_bytes(8)) for trace, span in targets]
    return pb.Span(links=found).SerializeToString()


FAILED = pb.Span(status=pb.Status(code=pb.Status.STATUS_CODE_ERROR)).SerializeToString()
