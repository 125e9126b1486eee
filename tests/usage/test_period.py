import time
from datetime import datetime

import pytest

from cvp_exporter.errors import UserError
from cvp_exporter.usage.period import since_ms, until_ms


def at(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


NOW = at("2026-03-30T00:30+02:00")  # the night after the clocks went forward


@pytest.fixture(autouse=True)
def _in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("today", "2026-03-30T00:00+02:00", "2026-03-31T00:00+02:00"),
        (" Yesterday", "2026-03-29T00:00+01:00", "2026-03-30T00:00+02:00"),
        ("2026-10-25", "2026-10-25T00:00+02:00", "2026-10-26T00:00+01:00"),
        ("20260101", "2026-01-01T00:00+01:00", "2026-01-02T00:00+01:00"),
        ("2026-01-01 14:00", "2026-01-01T14:00+01:00", "2026-01-01T14:00+01:00"),
        ("2026-01-01T14:00Z", "2026-01-01T14:00Z", "2026-01-01T14:00Z"),
        ("12h", "2026-03-29T12:30+02:00", "2026-03-29T12:30+02:00"),
    ],
)
def test_days_are_local_and_a_named_last_day_is_included(text, start, end):
    assert (since_ms(text, NOW), until_ms(text, NOW)) == (at(start), at(end))


@pytest.mark.parametrize("text", ["", "01/02/2026", "2026-02-30", "last week", "7", "-1d", "9999-12-31"])
def test_what_is_no_time_is_refused_with_the_forms(text):
    with pytest.raises(UserError, match="Give today, yesterday"):
        until_ms(text, NOW)
