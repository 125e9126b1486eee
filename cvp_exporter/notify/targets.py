"""Where notifications go. A URL or a command may hold a secret, so neither is ever shown."""

import logging
import os
import re
import signal
import subprocess
from contextlib import suppress
from typing import Protocol

from msgspec import json, to_builtins

from cvp_exporter.errors import UserError
from cvp_exporter.notify.settings import NotifySettings
from cvp_exporter.views.transitions import Kind, Transition
from cvp_exporter.views.wording import News, inert

COMMAND_S = 30.0

_STATUS = re.compile(r"\berror=(\d{3})\b")
# Even in plain text, chat services act on <!channel>, @everyone, <URL|name> and [name](URL), and Apprise helps them to.
_MARKUP = re.compile(r"<(?![$\d])|>|@|(?<=\])\(")


class Target(Protocol):
    @property
    def name(self) -> str:
        """Safe to log."""

    def send(self, news: News, transition: Transition | None) -> str | None:
        """The cause, if it failed. A test has no transition."""


class Service:
    """One of Apprise's."""

    def __init__(self, url: str, number: int) -> None:
        import apprise

        # Its warnings quote hosts, topics and paths, which for some services are the secret.
        logging.getLogger(apprise.LOGGER_NAME).propagate = False
        asset = apprise.AppriseAsset(app_id="cvp-exporter", app_desc="cvp-exporter", async_mode=False)
        self._apprise = apprise.Apprise(asset=asset)
        if not self._apprise.add(url) or not self._apprise:
            raise UserError(
                f"--notify URL number {number} cannot be used: Apprise knows no such service, a part of the URL is"
                " missing, or the service needs a package or program that is not installed."
            )
        self.name = f"--notify URL number {number} ({self._apprise[0].service_name})"

    def send(self, news: News, transition: Transition | None) -> str | None:
        title, body = inert(news.title, _MARKUP), inert(news.body, _MARKUP)
        result = self._apprise.notify(body, title, _severity(transition), body_format="text")
        if result:
            return None
        said = " ".join(entry.message for entry in result.logs())
        if status := _STATUS.search(said):
            return f"it answered with status {status[1]}"
        return "no answer came" if "connection error" in said.lower() else "it did not accept it"


class Command:
    """The shell gets only the user's own words. What comes from logs goes to its input, as one line of JSON."""

    name = "--notify-command"

    def __init__(self, command: str, limit_s: float = COMMAND_S) -> None:
        self._command, self._limit_s = command, limit_s

    def send(self, news: News, transition: Transition | None) -> str | None:
        line = json.encode((to_builtins(transition) or {"kind": "test"}) | {"news": news}) + b"\n"
        with subprocess.Popen(
            self._command,
            shell=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                process.communicate(line, self._limit_s)
            except subprocess.TimeoutExpired:
                _kill_with_children(process)
                return f"it was stopped after {self._limit_s:g} s"
        return f"it exited with status {process.returncode}" if process.returncode else None


def targets_of(settings: NotifySettings) -> list[Target]:
    services = [Service(url, number) for number, url in enumerate(settings.urls, 1)]
    return [*services, *([Command(settings.command)] if settings.command else [])]


def attempt(target: Target, news: News, transition: Transition | None) -> str | None:
    """The cause, if it failed. An exception's own words could quote the secret."""
    try:
        return target.send(news, transition)
    except Exception as error:
        return f"sending raised {type(error).__name__}"


def send_test(settings: NotifySettings) -> dict[str, str | None]:
    """For each target's name, the cause if it failed."""
    news = News("cvp-exporter: test", "Notifications will arrive here.")
    return {target.name: attempt(target, news, None) for target in targets_of(settings)}


def _severity(transition: Transition | None) -> str:
    if transition is None or transition.kind in (Kind.STARTED, Kind.RESUMED):
        return "info"
    if transition.kind is Kind.ENDED:
        return "success" if transition.outcome == "completed" else "failure"
    return "warning"


def _kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    with suppress(AttributeError, OSError):  # Windows has no process groups
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
