import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from cvp_exporter.cli import options
from cvp_exporter.errors import UserError

if TYPE_CHECKING:
    from cvp_exporter.live.board import Snapshot

REFRESH_S = 1.0


def _from_exporter(listen: str, token: str | None) -> "Snapshot | None":
    import http.client
    from contextlib import closing

    import msgspec

    from cvp_exporter.live.board import Snapshot
    from cvp_exporter.web.access import split_address

    try:
        with closing(http.client.HTTPConnection(*split_address(listen), timeout=2)) as connection:
            connection.request("GET", "/api/sessions", headers={"Authorization": f"Bearer {token}"} if token else {})
            return msgspec.json.decode(connection.getresponse().read(), type=Snapshot)
    except (OSError, http.client.HTTPException, msgspec.DecodeError):
        return None


def _from_logs(homes: list[Path], given: dict[str, Any]) -> Callable[[], "Snapshot"]:
    from cvp_exporter.live.service import Service
    from cvp_exporter.settings import Settings
    from cvp_exporter.store.state import copy_of_state
    from cvp_exporter.telemetry.resource import describe

    state_dir = given["state_dir"]
    settings = Settings(homes, state_dir, given["model_dir"], given["locks"], show_titles=given["show_titles"])
    state = copy_of_state(state_dir)
    click.get_current_context().call_on_close(state.db.close)
    return Service(settings, state, None, describe()).glance


@click.command("top")
@options.homes
@options.option("--once", is_flag=True, help="Print one table and exit.")
@options.option("--json", "as_json", is_flag=True, help="Print what /api/sessions gives, and exit.")
@options.listen
@options.token_file
@options.state_dir
@options.model
@options.locks
@options.show_titles
def command(homes: list[Path], once: bool, as_json: bool, **given: Any) -> None:
    """Show running turns in the terminal.

    Without a HOME it asks the exporter at --listen. With one, or if no exporter answers, it reads the logs itself.
    """
    named = click.get_current_context().get_parameter_source("homes") is ParameterSource.COMMANDLINE
    if named and (missing := [home for home in homes if not home.exists()]):
        raise UserError(f"{missing[0]} does not exist. Give a dsh home, its sessions folder or one log file.")
    own: list[Callable[[], Snapshot]] = []

    def look() -> tuple["Snapshot", str]:
        if not named and (snapshot := _from_exporter(given["listen"], given["token"])):
            return snapshot, f"exporter at {given['listen']}"
        if not own:
            own.append(_from_logs(homes, given))
        return own[0](), "reading the logs"

    if as_json:
        from msgspec import json

        return click.echo(json.encode(look()[0]))
    from rich.console import Console
    from rich.live import Live

    from cvp_exporter.cli.terminal import render

    console = Console(highlight=False)
    if once or not console.is_terminal:
        return console.print(render(*look()))
    try:
        with Live(render(*look(), console.height - 2), console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.refresh()
                time.sleep(REFRESH_S)
                live.update(render(*look(), console.height - 2))
    except KeyboardInterrupt:
        return None
