"""The options for notifications, which `run` and `doctor` share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from cvp_exporter.cli.options import option
from cvp_exporter.notify.settings import AFTER_S, DEFAULT_KINDS, NotifySettings
from cvp_exporter.views.transitions import Kind


def _kinds(_context: click.Context, _parameter: click.Parameter, given: Sequence[str]) -> list[Kind]:
    names = " ".join(given).replace(",", " ").split()
    if not names or not set(names) <= set(Kind):
        raise click.BadParameter(f"choose among {', '.join(Kind)}.")
    return [Kind(name) for name in names]


def targets(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `--notify` and `--notify-command`, and passes them to the command as `notify`."""

    @option("--notify", multiple=True, metavar="URL", help="Send notifications to this Apprise URL.")
    @option("--notify-command", metavar="CMD", help="Run this for each notification, with JSON on its input.")
    @functools.wraps(command)
    def with_targets(*arguments: Any, notify: Sequence[str], notify_command: str | None, **others: Any) -> Any:
        kinds, after_s = others.pop("notify_on", DEFAULT_KINDS), others.pop("notify_after", AFTER_S)
        return command(*arguments, notify=NotifySettings(notify, notify_command, kinds, after_s), **others)

    return with_targets


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    """As `targets`, with `--notify-on` and `--notify-after`."""
    kinds = option(
        "--notify-on",
        multiple=True,
        default=[",".join(DEFAULT_KINDS)],
        metavar="KIND,...",
        callback=_kinds,
        help="The kinds of transition to announce.",
    )
    after = option(
        "--notify-after",
        type=click.FloatRange(0),
        default=AFTER_S,
        metavar="SECONDS",
        help="Do not announce shorter turns that completed.",
    )
    return targets(kinds(after(command)))
