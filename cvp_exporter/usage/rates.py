"""A model's rates, and how they vary with the day, the hour and the size of a call."""

from msgspec import Struct, structs

from cvp_exporter.events import Usage

DAY_MS = 86_400_000
_THURSDAY = 3  # 1970-01-01, with Monday as 0


class Rates(Struct, frozen=True, gc=False):
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    def times(self, factor: float) -> "Rates":
        return Rates(*(factor * rate for rate in structs.astuple(self)))

    def cost(self, usage: Usage) -> float:
        for_an_hour = min(usage.cache_write_1h, usage.cache_write)
        return (
            max(usage.input - usage.cache_read - usage.cache_write, 0) * self.input
            + usage.output * self.output
            + usage.cache_read * self.cache_read
            + (usage.cache_write - for_an_hour) * self.cache_write
            + for_an_hour * self.cache_write_1h
        ) / 1e6


class Tariff(Struct, frozen=True, gc=False, kw_only=True):
    """Rates, and the calls that they are for. Times are in UTC."""

    rates: Rates
    above_input: int = -1  # a larger call pays these rates on all its tokens
    since_ms: int | None = None
    until_ms: int | None = None
    hours_ms: tuple[int, int] | None = None  # since midnight, which they may span
    weekdays_only: bool = False

    def applies(self, input_tokens: int, time_ms: int) -> bool:
        if input_tokens <= self.above_input or (self.since_ms is not None and time_ms < self.since_ms):
            return False
        if self.until_ms is not None and time_ms >= self.until_ms:
            return False
        if self.weekdays_only and (time_ms // DAY_MS + _THURSDAY) % 7 >= 5:
            return False
        if self.hours_ms is None:
            return True
        start_ms, end_ms = self.hours_ms
        return (time_ms - start_ms) % DAY_MS < (end_ms - start_ms) % DAY_MS


def cost_under(tariffs: list[Tariff], usage: Usage, time_ms: int) -> float | None:
    """By the first that applies."""
    for tariff in tariffs:
        if tariff.applies(usage.input, time_ms):
            return tariff.rates.cost(usage)
    return None
