"""What a model call costs: by the user's price file, or else at the list price of its own time."""

import os
import re
import zlib
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from cvp_exporter import __version__
from cvp_exporter.events import Usage
from cvp_exporter.usage.rates import Rates, Tariff, cost_under

MAX_MODELS = 1024  # whose rates are kept at hand
MAX_NAME_CHARS = 200

_CONTEXT_SUFFIX = re.compile(r"\[\w*\]$")  # as in claude-opus-5[1m]


Tariffs = dict[tuple[str, str], list[Tariff]]  # by model and tier


class ListPrices:
    """The price table takes 0.2 s to load, so it is loaded only for a model that is not yet `known`."""

    def __init__(self, known: Tariffs | None = None) -> None:
        self.known = known or {}

    def __call__(self, model: str, usage: Usage, time_ms: int) -> float | None:
        if (tariffs := self.known.get((model, usage.tier))) is None:
            if not (0 < len(model) <= MAX_NAME_CHARS and model.isprintable()):
                return None
            from cvp_exporter.usage.price_table import tariffs_of

            if len(self.known) >= MAX_MODELS:
                self.known.clear()
            tariffs = self.known[model, usage.tier] = tariffs_of(_plain(model), usage.tier)
        return cost_under(tariffs, usage, time_ms)


class Prices:
    """A `turns.calls.Price`. None stands for an unknown price, and is never the same as free."""

    def __init__(self, price_file: Path | None = None) -> None:
        self.listed = ListPrices()
        self._own: dict[str, Rates] = {}
        if price_file is not None:
            from cvp_exporter.usage.price_file import read_price_file

            self._own = read_price_file(price_file)
        self._matched: dict[str, Rates | None] = {}

    def __call__(self, model: str, usage: Usage, time_ms: int) -> float | None:
        if self._own and (rates := self.own_rates(model)) is not None:
            return rates.cost(usage)
        return self.listed(model, usage, time_ms)

    def own_rates(self, model: str) -> Rates | None:
        """The file's entry of that name, or else its first pattern that matches."""
        matched = self._matched
        if model not in matched:
            if len(matched) >= MAX_MODELS:
                matched = self._matched = {}  # not cleared, since other threads read it
            full, plain = model.lower(), _plain(model)
            patterns = (rates for pattern, rates in self._own.items() if fnmatchcase(plain, pattern))
            matched[model] = self._own.get(full) or self._own.get(plain) or next(patterns, None)
        return matched[model]


@cache
def table_edition() -> int:
    """Changes when other list prices are installed. Asking the package for its version would take 0.1 s."""
    spec = find_spec("genai_prices")
    assert spec is not None
    assert spec.origin is not None
    return zlib.crc32(os.fsencode(f"{__version__} {spec.origin} {os.stat(spec.origin).st_mtime_ns}")) >> 9


def _plain(model: str) -> str:
    return _CONTEXT_SUFFIX.sub("", model.strip().lower())
