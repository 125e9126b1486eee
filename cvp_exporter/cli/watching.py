"""Where `top`, `status` and `wait` learn what runs: from an exporter or, with none, from the logs."""

import atexit
import functools
import gc
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource
from msgspec import structs

from cvp_exporter.cli import options
from cvp_exporter.cli.client import STARTING_S, AbsentError, Exporter, locate
from cvp_exporter.errors import UserError
from cvp_exporter.views.sessions import Snapshot
from cvp_exporter.views.transitions import Feed

if TYPE_CHECKING:
    from cvp_exporter.live.glance import Glance


class Watch:
    def __init__(self, given: dict[str, Any]) -> None:
        self.exporter: Exporter | None = None  # the one that gave the last snapshot
        self._given = given
        self._agents = options.listed(given["agents"])
        if self._agents:
            options.selection_of((), self._agents)  # which refuses a name that is no agent's
        self._context = context = click.get_current_context()
        named = context.get_parameter_source("listen") is not ParameterSource.DEFAULT
        self._listen: str | None = given["listen"] if named else None
        # Homes from a variable or a file are those of the exporter too.
        self._only_logs = context.get_parameter_source("homes") is ParameterSource.COMMANDLINE
        if self._only_logs and (
            missing := [home for home in given["homes"] if not os.path.exists(os.path.expanduser(home))]
        ):
            raise UserError(f"{missing[0]} does not exist. Give an agent's home, a folder inside it or one log.")

    @property
    def origin(self) -> str:
        return f"exporter at {self.exporter.url}" if self.exporter else "reading the logs"

    @property
    def own_feed(self) -> Feed:
        return self._logs.board.feed

    def snapshot(self, patience_s: float = STARTING_S) -> Snapshot:
        return self.from_exporter(patience_s) or self.from_logs()

    def from_exporter(self, patience_s: float = 0) -> Snapshot | None:
        self.exporter = None
        if self._only_logs or not (exporter := locate(self._given["state_dir"], self._listen, self._given["token"])):
            return None
        with suppress(AbsentError):
            snapshot, self.exporter = exporter.snapshot(patience_s), exporter
            return structs.replace(snapshot, sessions=[each for each in snapshot.sessions if self.shows(each.agent)])
        return None

    def from_logs(self) -> Snapshot:
        return self._logs.step()

    def shows(self, agent: str) -> bool:
        return not self._agents or agent in self._agents

    @functools.cached_property
    def _logs(self) -> "Glance":
        from cvp_exporter.factory import look_at_logs
        from cvp_exporter.settings import Settings

        logging.getLogger("cvp_exporter").setLevel(logging.WARNING)  # what a service says as it starts is noise here
        given = self._given
        settings = Settings(
            selection=options.selection_of(given["homes"], self._agents),
            state_dir=given["state_dir"],
            model_dir=given["model_dir"],
            price_file=given["price_file"],
            locks=given["locks"],
            show_titles=given["show_titles"],
        )
        return self._context.with_resource(look_at_logs(settings))


_OPTIONS = {
    "show_titles": options.show_titles,
    "price_file": options.prices,
    "locks": options.locks,
    "model_dir": options.model,
    "state_dir": options.state_dir,
    "token": options.token_file,
    "listen": options.listen,
    "agents": options.agents,
}


def watching(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that say where to look, and passes them with `homes` to the command as `watch`."""

    @functools.wraps(command)
    def with_watch(*arguments: Any, **others: Any) -> Any:
        atexit.register(gc.freeze)  # a last collection would take a sixth of the time of `status`
        given = {name: others.pop(name) for name in ("homes", *_OPTIONS)}
        return command(*arguments, watch=Watch(given), **others)

    return functools.reduce(lambda decorated, option: option(decorated), _OPTIONS.values(), with_watch)
