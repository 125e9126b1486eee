from pathlib import Path
from typing import Any

import click

from cvp_exporter.cli import options

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command("doctor")
@options.selection
@options.state_dir
@options.model
@options.locks
def command(homes: list[Path], state_dir: Path, model_dir: Path | None, locks: Any) -> None:
    """Check the set-up, and say how to fix what is wrong."""
    from cvp_exporter.cli.output import plain
    from cvp_exporter.offline.checkup import Level, check
    from cvp_exporter.settings import Settings

    failed = False
    for finding in check(Settings(homes, state_dir, model_dir, locks)):
        click.echo(
            f"{click.style(f'{finding.level:4}', _COLOURS[finding.level])}  {finding.topic:8}  {plain(finding.fact)}"
        )
        if finding.fix:
            click.echo(f"{'':16}Fix: {finding.fix}")
        failed |= finding.level is Level.FAIL
    if failed:
        raise SystemExit(1)
