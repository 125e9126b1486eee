"""The PromQL that panels share. It uses the exporter's own series, so the dashboards need no recording rules."""

HOST = 'job=~"$job", instance=~"$instance"'
WHOSE = 'agent=~"$agent", workspace=~"$workspace"'
TURN = "job, instance, workspace, session"


def series(name: str, *matchers: str) -> str:
    return f"{name}{{{', '.join([HOST, *matchers])}}}"


def fresh(query: str) -> str:
    """Pushed series linger after their exporter has gone, so they count only while its heartbeat is fresh."""
    return f"({query} and on (job, instance) (time() - cvp_heartbeat_timestamp_seconds < 90))"


def _current(selector: str) -> str:
    """Nor does a push say that a turn has ended. Its last sample is then older than the heartbeat's."""
    pushed = f"timestamp({selector}) >= on (job, instance) group_left timestamp(cvp_heartbeat_timestamp_seconds)"
    return f"{selector} and ({pushed})"


def live_turns(*matchers: str) -> str:
    return fresh(_current(series("cvp_turn_info", WHOSE, *matchers)))


def live(gauge: str, *matchers: str) -> str:
    """A gauge of the turns whose `cvp_turn_info` matches."""
    return f"({_current(series(gauge))} and on ({TURN}) {live_turns(*matchers)})"


def or_zero(query: str) -> str:
    """Zero only while an exporter reports. Otherwise nothing is known."""
    return f"{query} or 0 * count({fresh(series('cvp_build_info'))})"


def rate(selector: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({selector}[$__rate_interval]))"


def per_minute(selector: str, by: str = "") -> str:
    return f"60 * {rate(selector, by)}"


def total(selector: str, by: str = "") -> str:
    """Over the time range.

    `increase` extrapolates, which makes a new series or a short job up to half as much again. So it is used only across
    a restart. Otherwise the exact difference will do, since every series starts with a sample of zero.
    """
    window = f"{selector}[$__range]"
    exact = f"max_over_time({window}) - min_over_time({window}) and resets({window}) == 0"
    return f"sum by ({by}) (({exact}) or increase({window}))"
