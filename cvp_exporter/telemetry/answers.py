"""What a backend said to a request. A wrong token, an outage and a span that is refused each need their own remedy."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from cvp_exporter.errors import UserError
from cvp_exporter.telemetry.encoding import Span


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    UNAVAILABLE = "unavailable"  # an outage or throttling
    SLOW = "slow"  # no answer in time
    MISCONFIGURED = "misconfigured"  # a wrong token, path, service or certificate: no span is at fault
    INVALID = "invalid"  # something in the request can never be accepted
    FAILED = "failed"  # the backend broke, perhaps on something in the request


class Answer(Struct, frozen=True):
    verdict: Verdict
    detail: str = ""  # a status or a cause, never the backend's text
    rejected: int = 0  # what an accepting backend dropped; the specification forbids sending it again
    retry_after_s: float = 0

    @property
    def advice(self) -> str:
        """A status that blames the settings does not say which."""
        is_status = self.verdict is Verdict.MISCONFIGURED and self.detail.startswith(("HTTP", "gRPC"))
        return self.detail + ("; check the endpoint and its token" if is_status else "")


class Backend(Protocol):
    def send(self, spans: Sequence[Span]) -> Answer: ...


class Transport(Protocol):
    """Carries one signal's encoded requests. It never retries, and raises `UserError` for a setting that is wrong."""

    def export(self, request: bytes) -> Answer: ...
    def close(self) -> None: ...


def describe_failure(error: Exception) -> Answer:
    """Only our own errors are quoted, since another's text may hold a header."""
    if isinstance(error, UserError):
        return Answer(Verdict.MISCONFIGURED, str(error))
    return Answer(Verdict.UNAVAILABLE, f"{type(error).__name__} while sending")
