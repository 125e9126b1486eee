"""What the parts of the translator share: the table from rows to methods, and how much text is kept."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import msgspec

from cvp_exporter import events as ev
from cvp_exporter.events import CAPTURE_CHARS, EXCERPT_CHARS, PROMPT_CHARS
from cvp_exporter.sources.dsh import rows, vocabulary
from cvp_exporter.sources.names import error_code


class Row(Protocol):
    seq: int
    time: int
    data: Any
    surface_op: object


Translate = Callable[[Any, Any], ev.Event | None]
TRANSLATIONS: dict[type, Translate] = {}
T = TypeVar("T", bound=Translate)


def reads(data: object, *types: str, packed: bool = False) -> Callable[[T], T]:
    """Declare which types of row a method translates, and the shape of their data."""
    fields: list[Any] = [("time", rows.TimeMs), ("data", data), ("seq", int, 0), ("surface_op", Any, None)]
    rename = {"surface_op": "surfaceOp"} | ({"time": "time0", "seq": "seq0"} if packed else {})

    def register(method: T) -> T:
        for tag in types:
            TRANSLATIONS[msgspec.defstruct("Row", fields, tag=tag, rename=rename, gc=False)] = method
        return method

    return register


class Translation:
    def __init__(self, detail: ev.Detail) -> None:
        self._prompt_chars = (0, PROMPT_CHARS, CAPTURE_CHARS)[detail]
        self._excerpt_chars = (0, EXCERPT_CHARS, EXCERPT_CHARS)[detail]
        self._text_chars = (0, EXCERPT_CHARS, CAPTURE_CHARS)[detail]
        self._argument_chars = (0, 0, CAPTURE_CHARS)[detail]


def error_type_of(failure: rows.Failure | str | None) -> str:
    if not isinstance(failure, rows.Failure):
        failure = rows.Failure(message=failure)
    if isinstance(failure.message, str) and vocabulary.ANCHOR_HARD_STOP in failure.message:
        return "COT_ANCHOR_HARD_STOP"
    return error_code(failure.code)
