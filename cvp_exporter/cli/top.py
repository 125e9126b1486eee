"""Running turns in the terminal."""

import signal
import sys
from contextlib import suppress

import click
from msgspec import json

from cvp_exporter.cli import options
from cvp_exporter.cli.client import UnavailableError
from cvp_exporter.cli.watching import Watch, watching

REFRESH_S = 1.0
UNBOUNDED = 1000  # columns, for a pipe or a file


@click.command("top")
@options.homes
@options.option("--once", is_flag=True, help="Print one table and exit.")
@options.option("--json", "as_json", is_flag=True, help="Print what /api/sessions gives, and exit.")
@watching
def command(watch: Watch, once: bool, as_json: bool) -> None:
    """Show running turns in the terminal; q quits.

    Without a HOME it asks your exporter, or the one at --listen. With one, or if none runs, it reads the logs itself.
    """
    snapshot = watch.snapshot()
    if as_json:
        return click.echo(json.encode(snapshot))
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from cvp_exporter.cli.keys import keyboard
    from cvp_exporter.cli.terminal import render

    console = Console(highlight=False, width=None if sys.stdout.isatty() else UNBOUNDED)
    if once or not console.is_terminal:
        return console.print(render(snapshot, watch.origin, console.width))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is restored
    with (
        suppress(KeyboardInterrupt),
        keyboard() as read,
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        live.update(render(snapshot, f"q quits · {watch.origin}", *console.size), refresh=True)
        while "q" not in read(REFRESH_S).lower():
            try:
                snapshot = watch.snapshot(patience_s=0)
                live.update(render(snapshot, f"q quits · {watch.origin}", *console.size), refresh=True)
            except UnavailableError as error:
                live.update(Text(f"{error} q quits."), refresh=True)
    return None
