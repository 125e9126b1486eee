"""The cleaning of names that will leave the process."""

import re

from cvp_exporter.events import OTHER_ERROR

MAX_NAME_CHARS = 128

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:[/\\]")
_CODE = re.compile(r"[A-Za-z0-9_.-]{1,64}")


class Cleaned(dict[str, str]):
    """Names without control characters, of bounded length. Local model servers name a model by its full path."""

    def __missing__(self, name: str) -> str:
        cleaned = _CONTROL.sub("\ufffd", (folder_name(name) if _ABSOLUTE.match(name) else name)[:MAX_NAME_CHARS])
        if len(name) <= MAX_NAME_CHARS and len(self) < 2000:
            self[name] = cleaned
        return cleaned


clean = Cleaned().__getitem__


def folder_name(path: str) -> str:
    """The last part of a path from any operating system."""
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def error_code(code: object) -> str:
    """A plugin may put anything in an error's code. Only what looks like a code passes."""
    return str(code) if isinstance(code, str | int) and _CODE.fullmatch(str(code)) else OTHER_ERROR


def call_id(logged: str) -> str:
    """Some providers pack a long signature into the id. Its start and end together still tell calls apart."""
    return logged if len(logged) <= 256 else logged[:128] + logged[-128:]
