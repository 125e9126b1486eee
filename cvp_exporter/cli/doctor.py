import json
from collections.abc import Iterator
from typing import Any

import click
from click.core import ParameterSource

from cvp_exporter.cli import notify, options
from cvp_exporter.cli.options import option
from cvp_exporter.cli.output import plain
from cvp_exporter.sources.protocol import Finding, Level

_COLOURS = {Level.OK: "green", Level.WARN: "yellow", Level.FAIL: "red"}


@click.command("doctor")
@options.selection
@options.state_dir
@options.model
@options.locks
@options.prices
@options.listen
@options.token_file
@notify.targets
@option("--test-notify", is_flag=True, help="Also send a test to the targets of a variable or a file.")
@option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(as_json: bool, **given: Any) -> None:
    """Check the set-up, and say how to fix what is wrong.

    A target that is named by --notify or --notify-command gets a test. Exits 1 if a check fails.
    """
    findings = []
    for finding in _check(given):
        findings.append(finding)
        if not as_json:
            _show(finding)
    passed = all(finding.level is not Level.FAIL for finding in findings)
    if as_json:
        rows = [
            {"level": each.level.lower(), "topic": each.topic, "fact": plain(each.fact), "fix": each.fix or None}
            for each in findings
        ]
        click.echo(json.dumps({"ok": passed, "findings": rows}, indent=2))
    if not passed:
        raise SystemExit(1)


def _check(given: dict[str, Any]) -> Iterator[Finding]:
    from cvp_exporter.cli.exporter_checkup import check_exporter, check_notifications
    from cvp_exporter.offline.checkup import check

    source_of = click.get_current_context().get_parameter_source
    yield from check(
        given["selection"],
        locks=given["locks"],
        state_dir=given["state_dir"],
        model_dir=given["model_dir"],
        price_file=given["price_file"],
    )
    listen = None if source_of("listen") is ParameterSource.DEFAULT else given["listen"]
    yield from check_exporter(given["state_dir"], listen, given["token"])
    typed = ParameterSource.COMMANDLINE in (source_of("notify"), source_of("notify_command"))
    yield from check_notifications(given["notify"], send=typed or given["test_notify"])


def _show(finding: Finding) -> None:
    level = click.style(f"{finding.level:4}", _COLOURS[finding.level])
    click.echo(f"{level}  {finding.topic:8}  {plain(finding.fact)}")
    if finding.fix:
        click.echo(f"{'':16}Fix: {finding.fix}")
