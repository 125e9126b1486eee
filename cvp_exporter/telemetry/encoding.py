"""Spans as OTLP's protobuf bytes.

Two encoded messages, joined, are the message that merges both. So an attribute that recurs is encoded only once, which
makes a span several times cheaper than through the SDK.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import Struct
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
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


def _fill(target: AnyValue, value: object) -> None:
    """Assigning to a message is twice as fast as building one from others."""
    if isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        target.int_value = value if abs(value) <= INT64_MAX else min(max(value, -INT64_MAX), INT64_MAX)
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, tuple):
        for each in value:
            _fill(target.array_value.values.add(), each)
    else:
        target.string_value = utf8(str(value))


def key_values(attributes: Mapping[str, object]) -> list[KeyValue]:
    pairs = [KeyValue(key=utf8(key)) for key in attributes]
    for pair, value in zip(pairs, attributes.values(), strict=True):
        _fill(pair.value, value)
    return pairs


def content(key: str, value: Value) -> bytes:
    """An attribute of any length, which is not kept."""
    span = pb.Span()
    pair = span.attributes.add()
    pair.key = key
    _fill(pair.value, value)
    return span.SerializeToString()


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
