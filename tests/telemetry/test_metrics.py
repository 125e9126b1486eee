import pytest

from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.instruments import MAX_LABEL_SETS, Instruments
from cvp_exporter.telemetry.registry import RECENT_MS
from cvp_exporter.telemetry.scrapes import SCRAPER_HEADER, Scrapes
from tests.support.logs import Log

OPEN_METRICS = {"Accept": "application/openmetrics-text;version=1.0.0"}
PROMETHEUS = OPEN_METRICS | {SCRAPER_HEADER: "10"}
ERRORS = "gen_ai_invoke_agent_duration_seconds_count"


def points(scrapes, name, headers=PROMETHEUS, connection="a"):
    """Each with whether it has a time of its own."""
    lines = scrapes.answer(headers, connection)[0].decode().splitlines()
    cells = [line.split()[1:] for line in lines if line.startswith(name)]
    return [(float(value), bool(time)) for value, *time in cells]


def test_tokens_add_up_and_an_unknown_model_is_not_free(rig):
    rig.start()
    usage = {"inputTokens": 100, "cacheReadTokens": 900, "cacheWriteTokens": 50, "outputTokens": 10}
    log = Log(rig.home, now_ms=rig.now_ms).start().reply(usage=usage).next_step().reply(model="unheard-of").next_step()
    scrape = rig.at(log.now_ms).scrape()
    spender = {"agent": "dsh", "workspace": "shop", "model": "deepseek-v4-flash"}
    kinds = {sample.labels["type"]: sample.value for sample in scrape.all("cvp_tokens_total", **spender)}
    assert kinds == {"input": 100, "cache_read": 900, "cache_write": 50, "output": 10}
    assert scrape("cvp_tokens_total") == scrape("gen_ai_client_token_usage_sum") == 1170
    assert [sample.labels for sample in scrape.all("cvp_cost_usd_total")] == [spender]
    assert scrape("cvp_turn_cost_usd") == pytest.approx(scrape("cvp_cost_usd_total"), abs=1e-6)
    assert scrape("cvp_unpriced_tokens_total", model="unheard-of") == 110
    assert (scrape("cvp_turn_info", agent="dsh"), scrape("cvp_turn_overdue")) == (1, 0)
    scrape = rig.at(log.end("error").now_ms).scrape()
    assert scrape("cvp_agent_turns_total", agent="dsh", workspace="shop", reason="error") == 1
    assert not [sample for sample in scrape.samples if "session" in sample.labels]


def test_logs_cannot_add_series_without_end():
    instruments, limit = Instruments(), MAX_LABEL_SETS["counter"]
    for number in range(limit + 50):
        instruments.add(d.COST, "dsh", f"w{number}", "m")
    (family,) = (family for family in instruments.registry.collect() if family.name == d.COST.family)
    assert len(family.samples) == limit + 1
    assert (family.samples[-1].labels["workspace"], family.samples[-1].value) == ("other", 50)


def test_each_prometheus_gets_a_new_series_zero_once_and_others_get_only_the_total():
    instruments = Instruments()
    scrapes = Scrapes(instruments.registry)
    assert points(scrapes, ERRORS) == []
    instruments.observe(d.TURN_DURATION, ("dsh", "AUTH"), 3, {"trace_id": "1"})
    assert points(scrapes, ERRORS, OPEN_METRICS) == [(1, False)]
    for connection in "ab":
        assert points(scrapes, ERRORS, connection=connection) == [(0, True), (1, True)]
        assert points(scrapes, ERRORS, connection=connection) == [(1, False)]
    assert scrapes.answer({SCRAPER_HEADER: "10"}, "c")[0].decode().count(ERRORS) == 1


def test_a_prometheus_that_comes_late_is_not_told_that_old_totals_are_new(monkeypatch):
    instruments = Instruments()
    instruments.add(d.SPANS_DROPPED, amount=5)
    scrapes = Scrapes(instruments.registry)
    assert points(scrapes, "cvp_spans_dropped_total") == [(0, True), (5, True)]
    monkeypatch.setattr(
        "cvp_exporter.telemetry.registry.wall_clock", lambda: instruments.registry.started_ms + 2 * RECENT_MS
    )
    assert points(scrapes, "cvp_spans_dropped_total", connection="late") == [(5, False)]
