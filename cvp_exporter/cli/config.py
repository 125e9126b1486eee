"""Options from a TOML file, and a check of the CVP_* variables. Other commands are imported only to look a name up."""

import datetime
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from cvp_exporter.errors import UserError

PLAIN_VARIABLES = ("CVP_TOKEN", "CVP_LLM_API_KEY")  # secrets, which no option takes
FOREIGN_PREFIX = "CVP_EXPORTER_"  # Kubernetes sets these for a service that is named after us

log = logging.getLogger(__name__)


def config_option() -> click.Option:
    return click.Option(
        ["--config"],
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        envvar="CVP_CONFIG",
        show_envvar=True,
        is_eager=True,
        expose_value=False,
        callback=_use_file,
        help="A TOML file of options. The command line and variables override it.",
    )


def warn_of_unknown_variables(context: click.Context) -> None:
    given = {name for name in os.environ if name.startswith("CVP_") and not name.startswith(FOREIGN_PREFIX)}
    known = set(PLAIN_VARIABLES)
    commands = _commands(context.find_root(), first=context.command)
    while not given <= known and (command := next(commands, None)) is not None:
        known.update(each.envvar for each in command.params if isinstance(each.envvar, str))
    for name in sorted(given - known):
        log.warning("The variable %s is unknown, and is ignored.%s", name, _suggestion(name, known))


def _use_file(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if context.get_parameter_source("config") is not ParameterSource.COMMANDLINE:
        path = context.meta.get(__name__, path)  # it may have come before the command's name
    context.meta[__name__] = path
    if isinstance(context.command, click.Group) or context.resilient_parsing:
        if path is None:
            del context.meta[__name__]
        return
    warn_of_unknown_variables(context)
    if path is not None:
        context.default_map = _File(Path(os.path.expanduser(path)), context).defaults()


class _File:
    """Keys at the top hold for every command that has the option. A table holds for the command of its name."""

    def __init__(self, path: Path, context: click.Context) -> None:
        self._path, self._context, self._root = path, context, context.find_root()

    def defaults(self) -> dict[str, object]:
        import tomllib

        try:
            table = tomllib.loads(self._path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UserError(f"{self._path} is not TOML in UTF-8: {error}.") from error
        return self._read(table, self._root.command, "", applies=True)

    def _read(self, table: dict[str, Any], scope: click.Command, prefix: str, applies: bool) -> dict[str, object]:
        own = self._context.command
        values: dict[str, object] = {}
        for key, value in sorted(table.items(), key=lambda item: isinstance(item[1], dict)):
            if isinstance(value, dict):
                inner = scope.get_command(self._root, key) if isinstance(scope, click.Group) else None
                if inner is None:
                    raise UserError(f"{self._path}: [{prefix}{key}] is no command.")
                values |= self._read(value, inner, f"{prefix}{key}.", own in _commands(self._root, scope=inner))
                continue
            parameter, negated = self._parameter(key, scope, prefix, own if applies else None)
            checked = self._checked(f"{prefix}{key}", parameter, value)
            if applies and parameter.name and parameter in own.params:
                values[parameter.name] = not checked if negated else checked
        return values

    def _parameter(
        self, key: str, scope: click.Command, prefix: str, first: click.Command | None
    ) -> tuple[click.Parameter, bool]:
        known: dict[str, tuple[click.Parameter, bool]] = {}
        for command in _commands(self._root, scope, first):
            for each in command.params:
                if each.name == "homes":
                    known["homes"] = each, False
                for flag in (*each.opts, *each.secondary_opts) if each.expose_value else ():
                    if flag.startswith("--"):
                        known[flag[2:]] = each, flag in each.secondary_opts
            if found := known.get(key.replace("_", "-")):
                return found
        raise UserError(f"{self._path}: there is no option {prefix + key!r}.{_suggestion(key, known)}")

    def _checked(self, key: str, parameter: click.Parameter, value: object) -> object:
        if parameter.multiple or parameter.nargs == -1:
            return [self._one(key, parameter, each) for each in (value if isinstance(value, list) else [value])]
        return self._one(key, parameter, value)

    def _one(self, key: str, parameter: click.Parameter, value: object) -> object:
        kind = parameter.type
        if isinstance(value, datetime.date):
            value = value.isoformat()
        wanted, types = next((row[1:] for row in _KINDS if isinstance(kind, row[0])), ("a string", (str,)))
        if type(value) not in types:
            raise UserError(f"{self._path}: {key!r} must be {wanted}.")
        if isinstance(kind, click.Path | click.File) and isinstance(value, str):
            return value if value == "-" else os.fspath(self._path.parent / os.path.expanduser(value))
        try:
            kind.convert(value, parameter, self._context)
        except click.BadParameter as error:
            raise UserError(f"{self._path}: {key!r} is invalid: {error.message}") from error
        return value


_KINDS: list[tuple[type, str, tuple[type, ...]]] = [
    (type(click.BOOL), "true or false", (bool,)),
    (type(click.INT), "a whole number", (int,)),
    (type(click.FLOAT), "a number", (int, float)),
]


def _commands(
    root: click.Context, scope: click.Command | None = None, first: click.Command | None = None
) -> Iterator[click.Command]:
    """Those at and below `scope`, each imported only when it is reached."""
    if first is not None:
        yield first
    yield (scope := scope or root.command)
    if isinstance(scope, click.Group):
        for name in scope.list_commands(root):
            if (command := scope.get_command(root, name)) is not None:
                yield from _commands(root, command)


def _suggestion(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, 1, 0.75))
