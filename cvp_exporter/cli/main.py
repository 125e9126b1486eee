"""The `cvp-exporter` command."""

import io
import logging
import os
import sys
from functools import cache
from importlib import import_module
from typing import Any

import click

from cvp_exporter import __version__
from cvp_exporter.cli.config import config_option
from cvp_exporter.errors import UserError

# Each is the function `command` in the module of the same name, which `--help` need not import.
COMMANDS = {
    "run": "Watch agents' logs; serve gauges and the live page; send spans.",
    "demo": "Run the service on simulated agents.",
    "top": "Show running turns in the terminal.",
    "status": "Print one line about the running turns, for a prompt or tmux.",
    "wait": "Wait for a session's work, subagents included.",
    "report": "Sum up turns, tokens, cost and where the time went.",
    "exec": "Run a CI job's command, and send the turns that it logs.",
    "doctor": "Check the set-up, and say how to fix what is wrong.",
    "backfill": "Send past turns as spans, then exit.",
    "replay": "Run stored logs through the whole loop, into a CSV.",
    "evaluate": "Score the forecasts on stored logs.",
    "train": "Fit a model.",
    "model": "List, rebuild or roll back models.",
}


@cache
def _load(name: str) -> click.Command:
    command: click.Command = import_module(f"cvp_exporter.cli.{name}").command
    for each in command.commands.values() if isinstance(command, click.Group) else [command]:
        each.params.append(config_option())
    return command


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from error


@click.group(cls=Commands, params=[config_option()], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cvp-exporter")
def main() -> None:
    """Traces, cost and remaining-time forecasts for coding agents, from their session logs.

    HOME is an agent's home, a folder inside it or one log file. With none, every agent's default home is read.
    """
    # Nothing here multiplies large matrices, and OpenBLAS's thread pool costs start-up time and memory.
    if click.get_current_context().invoked_subcommand != "exec":  # its job would inherit this
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not be UTF-8, nor a terminal
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S")
    logging.getLogger("cvp_exporter").setLevel(logging.INFO)
