"""Decode the parts of a row that were left raw. They hold what models and tools wrote, so they can be anything."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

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
