"""Ask an LLM how big a turn will be. This sends the prompt out, so it runs only when a user has set it up."""

import logging
import re
import threading
import time
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
import requests
from msgspec import Meta, Struct, json

from cvp_exporter.forecast.estimate import SizeEstimate
from cvp_exporter.forecast.track import Track
from cvp_exporter.settings import EstimateSettings
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics

TIMEOUT_S = 2.5
PROMPT_CHARS = 4000
MAX_IN_FLIGHT = 16
INSTRUCTION = (
    "The next message is a task that was given to a coding agent. Do not carry it out. Estimate how many steps "
    "(one model answer with its tool calls) and how many minutes the agent will need. "
    'Answer with JSON only: {"steps": number, "minutes": number}'
)
OUTCOMES = ("answered", "failed", "skipped")

log = logging.getLogger(__name__)


class _Size(Struct):
    steps: Annotated[float, Meta(gt=0, le=10_000)]
    minutes: Annotated[float, Meta(gt=0, le=1440)]


class _Message(Struct):
    content: str


class _Choice(Struct):
    message: _Message


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class Estimator:
    def __init__(self, settings: EstimateSettings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._url = settings.url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._slots = threading.Semaphore(MAX_IN_FLIGHT)
        self._warned = False
        metrics.start_at_zero(d.ESTIMATE_REQUESTS, OUTCOMES)
        metrics.start_at_zero(d.ESTIMATE_ERROR, ("llm", "model"))

    def ask(self, track: Track) -> None:
        """Returns at once. The answer, if one comes in time, appears as the track's estimate."""
        if track.turn.prompt is not None and self._slots.acquire(blocking=False):
            threading.Thread(target=self._ask, args=(track, track.turn.prompt.text), daemon=True).start()
        else:
            self._metrics.add(d.ESTIMATE_REQUESTS, "skipped")

    def _ask(self, track: Track, prompt: str) -> None:
        settings, deadline_s = self._settings, time.monotonic() + TIMEOUT_S
        messages = [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": prompt[:PROMPT_CHARS]}]
        try:
            response = requests.post(
                self._url,
                json={"model": settings.model, "messages": messages, "max_tokens": 200, **_without_thinking(settings)},
                headers={"Authorization": f"Bearer {settings.api_key}"} if settings.api_key else {},
                timeout=TIMEOUT_S,
                allow_redirects=False,
            )
            response.raise_for_status()
            if time.monotonic() > deadline_s:
                raise requests.Timeout
            answer = json.decode(response.content, type=_Completion).choices[0].message.content
            found = re.search(r"\{[^{}]*\}", answer)  # models like to wrap JSON in prose or a code fence
            size = json.decode(found[0] if found else "", type=_Size, strict=False)
            track.estimate = SizeEstimate(size.steps, size.minutes)
            self._metrics.add(d.ESTIMATE_REQUESTS, "answered")
        except (requests.RequestException, msgspec.DecodeError, UnicodeError) as error:
            self._metrics.add(d.ESTIMATE_REQUESTS, "failed")
            if not self._warned:
                self._warned = True
                log.warning(
                    "The LLM gave no size estimate (%s); further failures are only counted", type(error).__name__
                )
        finally:
            self._slots.release()


def _without_thinking(settings: EstimateSettings) -> dict[str, Any]:
    """DeepSeek's models think unless told not to, which outlasts the time-out. Others may refuse the field."""
    host = urlsplit(settings.url).hostname or ""
    is_deepseek = f".{host}".endswith(".deepseek.com") or settings.model.lower().startswith("deepseek")
    return {"thinking": {"type": "disabled"}} if is_deepseek else {}
