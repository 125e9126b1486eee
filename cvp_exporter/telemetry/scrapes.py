"""Answer scrapes. Every answer holds the true totals."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy

from msgspec import Struct
from prometheus_client.core import Metric as Family
from prometheus_client.exposition import choose_encoder
from prometheus_client.samples import Sample, Timestamp

from cvp_exporter.telemetry.registry import Reading, Registry, series_of

SCRAPER_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"
MAX_SCRAPERS = 64


class _Collected(Struct, frozen=True):
    families: list[Family]

    def collect(self) -> Iterable[Family]:
        return self.families


class Scrapes:
    """OpenMetrics lets a series have several points. The first time that a Prometheus sees one, it gets two."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._known: dict[Hashable, int] = {}

    def answer(self, headers: Mapping[str, str], connection: Hashable) -> tuple[bytes, str]:
        """The body and its type. A scraper that comes on a new connection gets recent zeros again, and ignores them."""
        encode, content_type = choose_encoder(headers.get("Accept", ""))
        if SCRAPER_HEADER not in headers or "openmetrics" not in content_type:
            return encode(self._registry), content_type
        reading = self._registry.read(self._known.pop(connection, 0))
        self._known[connection] = reading.known
        if len(self._known) > MAX_SCRAPERS:
            del self._known[next(iter(self._known))]
        changed = {name for name, _ in reading.new}
        families = [_with_zeros(family, reading) if family.name in changed else family for family in reading.families]
        return encode(_Collected(families)), content_type


def _with_zeros(family: Family, reading: Reading) -> Family:
    extended = copy(family)
    extended.samples = []
    for series, samples in series_of(family):
        if (zero := reading.zero_of(series, samples)) is not None:
            samples = [*_at(*zero), *_at(samples, reading.time_ms)]
        extended.samples += samples
    return extended


def _at(samples: list[Sample], time_ms: int) -> list[Sample]:
    stamp = Timestamp(time_ms // 1000, time_ms % 1000 * 1_000_000)
    return [sample._replace(timestamp=stamp) for sample in samples]
