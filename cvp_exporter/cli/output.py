"""Write results safely, to the terminal and to files."""

import os
import re
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import click

from cvp_exporter.errors import UserError

STDOUT, STDERR = 1, 2
LOG_SUFFIXES = (".jsonl", ".zstd", ".zst")

_JOINERS = "\u200c\u200d"  # Persian and emoji are spelled with them
_FORMULA = re.compile("(^|;)(?=\\s*[-=+@\uff0d\uff1d\uff0b\uff20])")


def plain(text: str) -> str:
    """Nothing from a log may act on the terminal."""
    return "".join(
        char if char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs" else "\ufffd"
        for char in text
    )


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, and in many countries a semicolon starts a cell."""
    return _FORMULA.sub(r"\1'", cell)


def say_left_open(turns: int) -> None:
    """Every command that reads the logs once ends with this."""
    if turns:
        subject, pronoun = ("1 turn was", "it") if turns == 1 else (f"{turns} turns were", "them")
        click.echo(f"{subject} left open: nothing has ended {pronoun} yet.", err=True)


def descriptor_of(path: Path) -> int | None:
    """The descriptor that we already hold for `-`, /dev/stdout, /dev/fd/3 or a file that our output goes to."""
    if str(path) == "-":
        return STDOUT
    for descriptor in *([int(path.name)] if path.name.isdecimal() else []), STDOUT, STDERR:
        with suppress(OSError, OverflowError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """A run that fails leaves the earlier file as it was. A stream is written to where it stands, never replaced."""
    try:
        with _destination(path) as file:
            yield file
    except OSError as error:
        if isinstance(error, BrokenPipeError):  # the reader has had enough, which click takes quietly
            raise
        raise UserError(f"{path} cannot be written: {error.strerror}.") from error


@contextmanager
def _destination(path: Path) -> Iterator[TextIO]:
    if (descriptor := descriptor_of(path)) is not None:
        with _opened(os.dup(descriptor)) as file:
            yield file
        return
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file for the result, or - for standard output.")
    if path.exists() and not path.is_file():  # a device, or a named pipe
        with _opened(path) as file:
            yield file
        return
    target = path.resolve()
    if target.suffix in LOG_SUFFIXES:
        raise UserError(f"{target} is named like an agent's log. Choose another name for the result.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with _opened(draft) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _opened(file: Path | int) -> TextIO:
    return open(file, "w", encoding="utf-8", errors="replace", newline="")
