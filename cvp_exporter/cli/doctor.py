import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cvp_exporter.cli import options
from cvp_exporter.cli.options import option

if TYPE_CHECKING:
    from cvp_exporter.sources.endings import LockMode
    from cvp_exporter.sources.protocol import Finding
    from cvp_exporter.sources.selection import Selection

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command("doctor")
@options.selection
@options.state_dir
@options.model
@options.locks
@options.prices
@option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(
    selection: "Selection",
    state_dir: Path,
    model_dir: Path | None,
    locks: "LockMode",
    price_file: Path | None,
    as_json: bool,
) -> None:
    """Check the set-up, and say how to fix what is wrong."""
    from cvp_exporter.offline.checkup import check
    from cvp_exporter.sources.protocol import Level

    findings = []
    for finding in check(selection, locks=locks, state_dir=state_dir, model_dir=model_dir, price_file=price_file):
        findings.append(finding)
        if not as_json:
            _show(finding)
    passed = all(finding.level is not Level.FAIL for finding in findings)
    if as_json:
        rows = [
            {"level": each.level.lower(), "topic": each.topic, "fact": each.fact, "fix": each.fix or None}
            for each in findings
        ]
        click.echo(json.dumps({"ok": passed, "findings": rows}, indent=2))
    if not passed:
        raise SystemExit(1)


def _show(finding: "Finding") -> None:
    from cvp_exporter.cli.output import plain

    level = click.style(f"{finding.level:4}", _COLOURS[finding.level])
    click.echo(f"{level}  {finding.topic:8}  {plain(finding.fact)}")
    if finding.fix:
        click.echo(f"{'':16}Fix: {finding.fix}")
