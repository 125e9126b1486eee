"""Arguments and options that several commands share. Every option can also be set as a CVP_* variable."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from cvp_exporter.sources.selection import Selection

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_LISTEN = "127.0.0.1:10464"
PATH = click.Path(path_type=Path, readable=False)


def option(flag: str, *names: str, **settings: Any) -> Callable[[F], F]:
    variable = "CVP_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, show_default=True, **settings)


homes = click.argument("homes", metavar="[HOME]...", nargs=-1, type=PATH, envvar="CVP_HOMES")
agents = option("--agents", multiple=True, metavar="NAME,...", help="Read only these agents' logs.")


def listed(given: Sequence[str]) -> list[str]:
    """The names in a repeatable option, each of whose values may hold several."""
    return list(dict.fromkeys(" ".join(given).replace(",", " ").split()))


def selection_of(homes: Sequence[Path], agents: Sequence[str]) -> "Selection":
    """This imports every agent's reader."""
    from cvp_exporter.sources.selection import Selection

    return Selection([Path(os.path.expanduser(home)) for home in homes], listed(agents))


def selection(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `[HOME]...` and `--agents`, and passes both to the command as `selection`."""

    @homes
    @agents
    @functools.wraps(command)
    def with_selection(*arguments: Any, homes: Sequence[Path], agents: Sequence[str], **others: Any) -> Any:
        return command(*arguments, selection=selection_of(homes, agents), **others)

    return with_selection


def _or_default_state(_context: click.Context, _parameter: click.Parameter, given: Path | None) -> Path:
    import platformdirs

    return Path(os.path.expanduser(given)) if given else platformdirs.user_state_path("cvp-exporter", appauthor=False)


listen = option("--listen", default=DEFAULT_LISTEN, metavar="HOST:PORT", help="Address of the HTTP server.")
model = option("--model", "model_dir", type=PATH, metavar="DIR", help="A model's folder, in place of the shipped one.")
state_dir = option(
    "--state-dir",
    type=PATH,
    metavar="DIR",
    callback=_or_default_state,
    help="Where state is kept, in place of the platform's state folder.",
)
locks = option(
    "--locks",
    type=click.Choice(["auto", "trust", "ignore"]),
    default="auto",
    help="Whether a session whose lock or process cannot be seen is dead.",
)
prices = option("--prices", "price_file", type=PATH, metavar="FILE", help="Prices that override the list prices.")
rebuild = option("--rebuild/--no-rebuild", default=True, help="Rebuild the model when it drifts.")
allow_host = option(
    "--allow-host", multiple=True, metavar="NAME", help="Accept this Host header, beside loopback names."
)
show_titles = option("--show-titles", is_flag=True, help="Show the start of each prompt. It is never stored.")


def _read_token(context: click.Context, _parameter: click.Parameter, path: Path | None) -> str | None:
    variable = os.environ.get("CVP_TOKEN") or None
    if path is None or (variable and context.get_parameter_source("token") is ParameterSource.DEFAULT_MAP):
        return variable
    if not (token := path.read_text(encoding="utf-8-sig", errors="replace").strip()):
        raise click.BadParameter(f"{path} is empty.")
    return token


token_file = option(
    "--token-file",
    "token",
    type=PATH,
    metavar="FILE",
    callback=_read_token,
    help="File with the server's bearer token. CVP_TOKEN can hold the token itself.",
)
