import subprocess
import sys
from datetime import UTC, datetime
from random import Random

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st

from cvp_exporter.errors import UserError
from cvp_exporter.events import Usage
from cvp_exporter.usage.prices import Prices

SMALL = Usage(input=1000, output=100, cache_read=600, cache_write=300, cache_write_1h=100)


def at(text):
    return round(datetime.fromisoformat(text + "Z").timestamp() * 1000)


NOW = at("2027-01-04T12:00")


def own(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "prices.toml").write_bytes(text.encode(encoding))
    return Prices(path)


def test_list_prices_are_the_librarys_own_for_every_maker_of_agents_models():
    random, prices, compared = Random(1), Prices(), 0
    providers = [each for each in get_snapshot().providers if each.id in ("anthropic", "openai", "google", "deepseek")]
    for model in (model.id for provider in providers for model in provider.models):
        if model.startswith(("deepseek-v4", "deepseek-flash")):
            continue
        for size in 1000, 200_000, 200_001, 272_000, 272_001:
            usage = Usage(size, 321, cache_read=size // 2, cache_write=size // 4, cache_write_1h=size // 8)
            time_ms = NOW - random.randrange(700 * 86_400_000)
            if (cost := prices(model, usage, time_ms)) is None:
                continue
            theirs = genai_prices.Usage(
                input_tokens=size,
                output_tokens=321,
                cache_read_tokens=usage.cache_read,
                cache_write_tokens=usage.cache_write,
                cache_write_1h_tokens=usage.cache_write_1h,
            )
            when = datetime.fromtimestamp(time_ms / 1000, UTC)
            try:
                expected = genai_prices.calc_price(theirs, model, genai_request_timestamp=when).total_price
            except LookupError:
                continue
            assert cost == pytest.approx(float(expected)), (model, size, when)
            compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    ("time", "usd"),
    [
        ("2026-08-03T02:00", 0.14),  # before there were peak hours
        ("2026-08-18T12:00", 0.22),
        ("2026-08-18T02:00", 0.44),
        ("2026-08-22T02:00", 0.44),  # the last Saturday with peak hours
        ("2026-08-23T02:00", 0.22),
        ("2027-01-02T02:00", 0.15),  # a Saturday
        ("2027-01-04T00:59", 0.15),
        ("2027-01-04T01:00", 0.30),
        ("2027-01-04T04:00", 0.15),
        ("2027-01-08T09:59", 0.30),
    ],
)
def test_deepseeks_peak_hours_follow_the_date_and_the_weekday(time, usd):
    assert Prices()("deepseek-v4-flash", Usage(input=1_000_000), at(time)) == pytest.approx(usd)


@pytest.mark.parametrize(
    "name", ["claude-opus-5[1m]", "Claude-Opus-5", "anthropic/claude-opus-5", "my-proxy/claude-opus-5"]
)
def test_a_models_other_spellings_have_its_price(name):
    assert Prices()(name, SMALL, NOW) == pytest.approx(Prices()("claude-opus-5", SMALL, NOW))


@pytest.mark.parametrize(
    ("model", "context"),
    [
        ("claude-opus-5-6", {"speed": "fast"}),
        ("gpt-5.5", {"service_tier": "priority"}),
        ("gpt-5.6-sol", {"service_tier": "flex"}),
        ("gpt-6.3-astra", {"service_tier": "fast"}),
    ],
)
def test_a_tier_of_service_has_the_librarys_price(model, context):
    theirs = genai_prices.Usage(input_tokens=1000, output_tokens=100, cache_read_tokens=600)
    when = datetime.fromtimestamp(NOW / 1000, UTC)
    expected = genai_prices.calc_price(theirs, model, genai_request_timestamp=when, price_context=context).total_price
    usage = Usage(1000, 100, 600, tier=next(iter(context.values())))
    assert Prices()(model, usage, NOW) == pytest.approx(float(expected))
    assert Prices()(model, Usage(1000, 100, 600), NOW) != pytest.approx(float(expected))


def test_a_tier_that_the_table_lacks_is_not_sold_at_the_standard_price():
    assert Prices()("claude-opus-4-6", Usage(output=1_000_000, tier="fast"), NOW) == 150
    assert Prices()("claude-haiku-4-5", Usage(output=1_000_000, tier="fast"), NOW) is None


def test_bedrocks_names_have_a_price():
    assert Prices()("us.anthropic.claude-opus-4-6-v1", SMALL, NOW) > 0


@pytest.mark.parametrize("name", ["codex-auto-review", "", "<synthetic>", "my-model", "gpt-" + "9" * 5000])
def test_an_unknown_model_is_not_free(name):
    assert Prices()(name, SMALL, NOW) is None


@given(st.sampled_from(["", "claude-", "gpt-5.6-sol", "deepseek-flash", "\ud800"]), st.text(max_size=9), st.integers())
def test_no_name_or_time_raises(start, rest, time_ms):
    cost = Prices()(start + rest, SMALL, time_ms)
    assert cost is None or cost >= 0


def test_a_file_overrides_by_name_then_by_pattern_and_leaves_the_rest(tmp_path):
    prices = own(
        tmp_path,
        '\ufeff["claude-*"]\r\ninput = 1\r\noutput = 10\r\n'
        "[Claude-Opus-5]\r\ninput = 2\r\noutput = 20\r\ncache_read = 0.5\r\ncache_write = 3\r\ncache_write_1h = 4\r\n"
        "[local]\r\ninput = 0\r\noutput = 0",
    )
    assert prices("claude-opus-5[1m]", SMALL, NOW) == pytest.approx((200 + 2000 + 300 + 600 + 400) / 1e6)
    assert prices("claude-sonnet-5", SMALL, NOW) == pytest.approx((1000 + 1000) / 1e6)
    assert prices("local", SMALL, NOW) == 0
    assert prices("gpt-5.6-sol", SMALL, NOW) == Prices()("gpt-5.6-sol", SMALL, NOW) > 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[m]\ninput = 1", "'m'.*missing required field `output`"),
        ("[m]\ninput = 1\noutput = 2\ncache_reed = 1", "unknown field `cache_reed`"),
        ("[m]\ninput = -1\noutput = 2", ">= 0.*input"),
        ("[m]\ninput = nan\noutput = 2", "input"),
        ("[m]\ninput = '$1'\noutput = 2", "got `str`.*input"),
        ("[gpt-5.6]\ninput = 1\noutput = 2", "dot needs quotes"),
        ("[m]\ninput = 1,5", "not TOML.*line 2"),
        ('{"m": {"input": 1}}', "not TOML"),
        pytest.param("#" * (2 << 20), "limit of 1 MiB", id="huge"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        own(tmp_path, text)


def test_a_file_that_is_missing_or_in_another_encoding_is_refused(tmp_path):
    with pytest.raises(UserError, match="cannot be read: No such file"):
        Prices(tmp_path / "none.toml")
    with pytest.raises(UserError, match="UTF-8"):
        own(tmp_path, "[m]\ninput = 1\noutput = 2", "utf-16")


def test_the_price_table_is_loaded_only_when_a_call_needs_it():
    script = "import sys, cvp_exporter.usage.prices as p; p.Prices(); p.table_edition(); print(*sys.modules)"
    assert "genai_prices" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
