"""The words for the start and the end of a period. Days are local, so some have 23 or 25 hours."""

import re
from datetime import date, datetime, time, timedelta

from cvp_exporter.errors import UserError

FORMS = "today, yesterday, a date such as 2027-01-31, a time such as 2027-01-31T14:00, or an age such as 12h, 7d or 2w"

_DAYS_AGO = {"today": 0, "yesterday": 1}
_AGE = re.compile(r"([0-9]{1,6}) ?([mhdw])")
_UNIT_MS = {"m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 7 * 86_400_000}


def since_ms(text: str, now_ms: int) -> int:
    return _instant_ms(text, now_ms, days_later=0)


def until_ms(text: str, now_ms: int) -> int:
    """A day that is named is included."""
    return _instant_ms(text, now_ms, days_later=1)


def _instant_ms(text: str, now_ms: int, days_later: int) -> int:
    word = text.strip().lower()
    if word == "now":
        return now_ms
    if age := _AGE.fullmatch(word):
        return now_ms - int(age[1]) * _UNIT_MS[age[2]]
    try:
        if word in _DAYS_AGO:
            day = date.fromtimestamp(now_ms / 1000) - timedelta(_DAYS_AGO[word])
        elif len(word) <= len("2027-01-31"):
            day = date.fromisoformat(word)
        else:
            return round(datetime.fromisoformat(word.upper()).timestamp() * 1000)
        return round(datetime.combine(day + timedelta(days_later), time()).timestamp() * 1000)
    except (ValueError, OverflowError, OSError):
        raise UserError(f"{text[:40]!r} is not a time that is understood. Give {FORMS}.") from None
