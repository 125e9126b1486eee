"""Views of sessions, made by hand."""

from cvp_exporter.events import Origin
from cvp_exporter.forecast.forecast import Confidence, Forecast
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.sessions import SessionView, Tokens
from tests.support.logs import T0


def forecast(remaining_s, done_1m=0.2, done_5m=0.6):
    return Forecast(remaining_s, remaining_s / 4, remaining_s * 3, Confidence.LOW, done_1m, done_5m)


def view(id="s1", phase="thinking", left=None, **more):
    plain = {
        "agent": "dsh",
        "workspace": "shop",
        "parent_id": None,
        "origin": Origin.PERSON,
        "turn": 1,
        "steps": 2,
        "started_ms": T0,
        "updated_ms": T0,
        "elapsed_s": 8,
        "model": "deepseek-flash",
        "tokens": Tokens(100, 10),
        "soft_cuts": 0,
        "forecast": left and forecast(left),
    }
    return SessionView(id=id, phase=Phase(phase), **plain | more)
