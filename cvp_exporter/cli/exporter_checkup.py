"""What `doctor` finds out about the running exporter, and about notifications."""

from collections import defaultdict
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from cvp_exporter import __version__
from cvp_exporter.cli.client import AbsentError, Exporter, locate
from cvp_exporter.errors import UserError
from cvp_exporter.notify.settings import NotifySettings
from cvp_exporter.notify.targets import send_test, targets_of
from cvp_exporter.sources.protocol import Finding, Level
from cvp_exporter.telemetry import definitions

LAG_S = 60  # delivery that is further behind is not merely busy

_READ_ITS_LOG = "Its log names the cause."


def check_exporter(state_dir: Path, listen: str | None, token: str | None) -> list[Finding]:
    try:
        if (exporter := locate(state_dir, listen, token)) is not None:
            return list(_check_running(exporter))
    except AbsentError:
        if listen is not None and not listen.endswith(":0"):
            return [Finding(Level.WARN, "exporter", f"none is running at {listen}", "Start `cvp-exporter run`.")]
    except (UserError, OSError) as error:
        return [Finding(Level.FAIL, "exporter", str(error), "Correct that, or read the exporter's log.")]
    return [Finding(Level.OK, "exporter", "none is running with this state; `cvp-exporter run` starts one")]


def _check_running(exporter: Exporter) -> Iterator[Finding]:
    if exporter.fetch("/healthz")[0] == HTTPStatus.SERVICE_UNAVAILABLE:
        yield Finding(Level.FAIL, "exporter", f"the one at {exporter.url} is stuck", "Restart it, and report this.")
        return
    status = exporter.snapshot().status
    agents = ", ".join(status.agents) or "no agent yet"
    yield Finding(Level.OK, "exporter", f"{status.version} at {exporter.url}, reading {agents}")
    if status.version != __version__:
        yield Finding(Level.WARN, "exporter", f"it is not this release, {__version__}", "Restart it.")
    for home in status.missing_homes:
        yield Finding(
            Level.WARN, "exporter", f"its home {home!r} does not exist", "Correct the HOME that it was given."
        )
    sums = _sums(exporter.fetch("/metrics")[1])
    if (lag_s := sums[definitions.EXPORT_LAG.family]) >= LAG_S:
        yield Finding(Level.FAIL, "exporter", f"its spans are {lag_s:.0f} s behind", _READ_ITS_LOG)
    for metric, what in (definitions.SPANS_DROPPED, "spans refused"), (definitions.STATE_ERRORS, "failed state writes"):
        if count := sums[metric.family]:
            yield Finding(Level.WARN, "exporter", f"{what} since it started: {count:.0f}", _READ_ITS_LOG)


def _sums(scrape: str) -> dict[str, float]:
    families = text_string_to_metric_families(scrape)
    return defaultdict(float, {each.name: sum(sample.value for sample in each.samples) for each in families})


def check_notifications(settings: NotifySettings, send: bool) -> list[Finding]:
    try:
        if not send:
            names = [target.name for target in targets_of(settings)]
            return [Finding(Level.OK, "notify", f"{name} is set; --test-notify sends it a test") for name in names]
        causes = send_test(settings)
    except UserError as error:
        return [Finding(Level.FAIL, "notify", str(error), "Correct the URL.")]
    if not causes:
        return [Finding(Level.FAIL, "notify", "there is nowhere to send a test", "Give --notify or --notify-command.")]
    return [
        Finding(Level.OK, "notify", f"{name} took a test")
        if cause is None
        else Finding(Level.FAIL, "notify", f"{name} did not take a test: {cause}", "Check it, and the service.")
        for name, cause in causes.items()
    ]
