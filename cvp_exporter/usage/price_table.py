"""Read a model's list prices from genai-prices. Its own arithmetic is exact, but takes 70 µs a call."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal

from genai_prices import Usage, calc_price
from genai_prices.types import (
    ConditionalPrice,
    ModelInfo,
    ModelPrice,
    StartDateConstraint,
    TieredPrices,
    TimeOfDateConstraint,
)
from msgspec import structs

from cvp_exporter.usage.rates import Rates, Tariff

# The table cannot give a daily window a date or a weekday. Its comments on DeepSeek's models state both.
PEAK_HOURS_SINCE = date(2026, 8, 17)
NO_PEAK_AT_WEEKENDS_SINCE = date(2026, 8, 23)
_HAS_PEAK_HOURS = re.compile(r"deepseek-(v4|flash)")

# The table has dropped it. Its price was $30 and $150 a million tokens, against $5 and $25.
_WITHDRAWN_PREMIUMS = {("claude-opus-4-6", "fast"): 6}

_BEDROCK = re.compile(r"(\w+\.)?anthropic\.")


def tariffs_of(model: str, tier: str) -> list[Tariff]:
    """The first that applies to a call is its price. An unknown model has none, nor has an unknown tier."""
    if (info := _find(model)) is None or (factor := _premium(info, tier)) is None:
        return []
    prices = info.prices if isinstance(info.prices, list) else [ConditionalPrice(prices=info.prices)]
    tariffs = [tariff for price in reversed(prices) for tariff in _tariffs(price)]
    if _HAS_PEAK_HOURS.match(info.id):
        tariffs = list(_with_dated_peaks(tariffs))
    return [structs.replace(tariff, rates=tariff.rates.times(factor)) for tariff in tariffs]


def _premium(info: ModelInfo, tier: str) -> float | None:
    """A tier costs a multiple of the standard rates. The table dates it from when it was checked, not when it began."""
    if not tier:
        return 1
    latest = datetime.max.replace(tzinfo=UTC)
    for variant in info.price_variants or ():
        if tier in variant.when.values() and (standard := _rates(info.get_prices(latest), 0).input):
            return _rates(info.get_prices(latest, dict(variant.when)), 0).input / standard
    return _WITHDRAWN_PREMIUMS.get((info.id, tier))


def _find(model: str) -> ModelInfo | None:
    """The log's provider is a name of the user's choosing, so the model's own name has to tell."""
    bare = model.rpartition("/")[2]
    guesses = [(bare, "aws")] if _BEDROCK.match(bare) else []
    for name, provider in (*guesses, (model, None), (bare, None), (model, "openrouter")):
        with suppress(LookupError):
            return calc_price(Usage(input_tokens=0, output_tokens=0), name, provider_id=provider).model
    return None


def _tariffs(conditional: ConditionalPrice) -> Iterator[Tariff]:
    price, when = conditional.prices, conditional.constraint
    if price.input_mtok is None:  # billed by something other than tokens
        return
    kinds = price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok
    starts = {tier.start for kind in kinds if isinstance(kind, TieredPrices) for tier in kind.tiers}
    for above in (*sorted(starts, reverse=True), -1):
        yield Tariff(
            rates=_rates(price, above + 1),
            above_input=above,
            since_ms=_midnight_ms(when.start_date) if isinstance(when, StartDateConstraint) else None,
            hours_ms=(_ms(when.start_time), _ms(when.end_time)) if isinstance(when, TimeOfDateConstraint) else None,
        )


def _rates(price: ModelPrice, input_tokens: int) -> Rates:
    def rate(value: Decimal | TieredPrices | None, otherwise: float) -> float:
        if isinstance(value, TieredPrices):
            value = next((tier.price for tier in reversed(value.tiers) if input_tokens > tier.start), value.base)
        return otherwise if value is None else float(value)

    uncached = rate(price.input_mtok, 0)
    cache_write = rate(price.cache_write_mtok, uncached)
    return Rates(
        input=uncached,
        output=rate(price.output_mtok, 0),
        cache_read=rate(price.cache_read_mtok, uncached),
        cache_write=cache_write,
        cache_write_1h=rate(price.cache_write_1h_mtok, cache_write),
    )


def _with_dated_peaks(tariffs: list[Tariff]) -> Iterator[Tariff]:
    """The table's peak rates go with its latest base rates. Earlier peaks stood in the same ratio to theirs."""
    peaks = [tariff for tariff in tariffs if tariff.hours_ms is not None]
    bases = [tariff for tariff in tariffs if tariff.hours_ms is None]
    for base in bases:
        since_ms = max(base.since_ms or 0, _midnight_ms(PEAK_HOURS_SINCE))
        for peak in peaks:
            ratio = peak.rates.input / bases[0].rates.input
            rates = peak.rates if base is bases[0] else base.rates.times(ratio)
            dated = structs.replace(peak, rates=rates, since_ms=since_ms)
            yield structs.replace(dated, weekdays_only=True)
            yield structs.replace(dated, until_ms=_midnight_ms(NO_PEAK_AT_WEEKENDS_SINCE))
        yield base


def _midnight_ms(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp()) * 1000


def _ms(clock: time) -> int:
    return int(datetime.combine(date(1970, 1, 1), clock, clock.tzinfo or UTC).timestamp()) * 1000
