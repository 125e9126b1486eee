"""JSON answers and refusals, and the query parameters that several endpoints share."""

from aiohttp import web
from msgspec import json

from cvp_exporter.views.wording import LANGUAGES, Wording

RETRY_SOON = {"Retry-After": "1"}
MAX_DIGITS = 18  # SQLite's integers hold these

_WORDINGS = {language: Wording(language) for language in LANGUAGES}


class RefusedError(Exception):
    """The request gets `{"error": message}` with this status."""

    def __init__(self, status: int, message: str, **more: object) -> None:
        self.status, self.content = status, {"error": message, **more}

    def response(self) -> web.Response:
        response = answer(self.content, self.status)
        if self.status == web.HTTPServiceUnavailable.status_code:
            response.headers.update(RETRY_SOON)
        return response


def answer(content: object, status: int = 200) -> web.Response:
    return web.Response(body=json.encode(content), status=status, content_type="application/json", charset="utf-8")


def whole_number(text: str | None, name: str) -> int | None:
    if not text:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) <= MAX_DIGITS):
        raise RefusedError(400, f"{name} must be a whole number")
    return int(text)


def wording_for(language: str) -> Wording:
    if language not in _WORDINGS:
        raise RefusedError(400, f"lang must be one of {', '.join(LANGUAGES)}")
    return _WORDINGS[language]
