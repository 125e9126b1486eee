"""A user's own prices, in TOML: one table for each model's name or pattern."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from cvp_exporter.errors import UserError
from cvp_exporter.usage.rates import Rates

MAX_BYTES = 1 << 20
EXAMPLE = 'A price file has a table for each model, such as ["my-model"], with input and output in USD a million tokens'

Rate = Annotated[float, Meta(ge=0, le=1e6)]


class _Entry(Struct, forbid_unknown_fields=True):
    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None

    def rates(self) -> Rates:
        cache_write = self.input if self.cache_write is None else self.cache_write
        return Rates(
            input=self.input,
            output=self.output,
            cache_read=self.input if self.cache_read is None else self.cache_read,
            cache_write=cache_write,
            cache_write_1h=cache_write if self.cache_write_1h is None else self.cache_write_1h,
        )


def read_price_file(path: Path) -> dict[str, Rates]:
    """By names in lower case, in the file's order."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"The price file {path} is over the limit of {MAX_BYTES >> 20} MiB.")
        tables = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UserError(f"The price file {path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"The price file {path} is not TOML in UTF-8: {error}. {EXAMPLE}.") from error
    return {name.lower(): _rates(path, name, table) for name, table in tables.items()}


def _rates(path: Path, name: str, table: object) -> Rates:
    try:
        return msgspec.convert(table, _Entry).rates()
    except msgspec.ValidationError as error:
        dotted = isinstance(table, dict) and any(isinstance(value, dict) for value in table.values())
        hint = 'A name with a dot needs quotes, as in ["gpt-5.6"]' if dotted else EXAMPLE
        raise UserError(f"The price file {path} is wrong at {name!r}: {error}. {hint}.") from error
