"""Decode rows whose parts were written by models, tools and plugins, and so can be anything."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct, json, structs

BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_ESCAPES = re.compile(rb"\\(?:(ud[89ab]..\\ud[c-f]..|\\)|ud[89a-f]..)", re.IGNORECASE)

T = TypeVar("T")


def mend_surrogates(line: bytes) -> bytes:
    """JavaScript writes half of a surrogate pair when it cuts a string, and strict parsers refuse that."""
    return _ESCAPES.sub(lambda escape: escape[0] if escape[1] else b"\\ufffd", line)


def lenient(kind: type[T], default: T) -> Callable[[msgspec.Raw | str], T]:
    decode = msgspec.json.Decoder(kind).decode

    def attempt(raw: msgspec.Raw | str) -> T:
        try:
            return decode(raw)
        except BAD_JSON:
            try:
                return decode(mend_surrogates(raw.encode() if isinstance(raw, str) else bytes(raw)))
            except BAD_JSON:
                return default

    return attempt


def salvage(raw: bytes | Raw, kind: Any, **stand_ins: object) -> Any:
    """Decode as `kind`, leaving out each optional field and each list item that does not fit. This is slow.

    Raises ValidationError if a required field does not fit, unless it is at the top and has a stand-in.
    """
    with suppress(msgspec.ValidationError, UnicodeDecodeError):
        return json.decode(raw, type=kind, strict=False)
    shape = bytes(raw).lstrip()[:1]
    for option in get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]:
        if shape == b"[" and (container := get_origin(option)) in (list, tuple):
            return container(_salvage_items(json.decode(raw, type=list[Raw]), get_args(option)[0]))
        if shape == b"{" and isinstance(option, type) and issubclass(option, Struct):
            return _salvage_struct(json.decode(raw, type=dict[str, Raw]), option, stand_ins)
    raise msgspec.ValidationError("a value is of the wrong kind")


def _salvage_items(given: list[Raw], kind: Any) -> Iterator[object]:
    for item in given:
        with suppress(msgspec.ValidationError):
            yield salvage(item, kind)


def _salvage_struct(given: dict[str, Raw], kind: type[Struct], values: dict[str, object]) -> Struct:
    for field in _fields(kind):
        if field.encode_name in given:
            with suppress(msgspec.ValidationError):
                values[field.name] = salvage(given[field.encode_name], field.type)
        if field.required and field.name not in values:
            raise msgspec.ValidationError(f"`{field.encode_name}` is missing or of the wrong kind")
    return kind(**values)


_fields = cache(structs.fields)
