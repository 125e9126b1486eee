from pathlib import Path
from typing import Any

import click

from cvp_exporter.cli import options
from cvp_exporter.errors import UserError


@click.command("backfill")
@options.homes
@options.locks
def command(homes: list[Path], locks: Any) -> None:
    """Send past turns as spans, then exit."""
    from cvp_exporter.telemetry import environment

    if not environment.sends_spans():
        raise UserError("There is nowhere to send spans. Set OTEL_EXPORTER_OTLP_ENDPOINT, as in http://localhost:4318.")
    environment.uses_grpc("TRACES")
    from cvp_exporter.cli.progress import progress_bar
    from cvp_exporter.delivery.backfill import Backfill
    from cvp_exporter.sources.problems import ProblemLog

    backfill = Backfill(homes, locks, environment.captures_content(), report := ProblemLog())
    steps = backfill.run()
    next(steps)  # forking comes before the bar starts its thread
    with progress_bar() as bar:
        task = bar.add_task("Sending", total=backfill.size)
        for size in steps:
            bar.advance(task, size)
    tally = backfill.tally
    if tally.gave_up:
        raise UserError(
            f"The OTLP backend stopped taking spans ({tally.gave_up}) after {tally.accepted}. Check the endpoint and "
            "its token, then run this again: span ids are stable."
        )
    click.echo(f"Sent {tally.accepted} spans of {tally.turns} turns.")
    if tally.running:
        click.echo(f"{tally.running} turns may still be running, so only their finished steps were sent.")
    if report.seen:
        click.echo(f"{len({path for path, _ in report.seen})} logs had problems; see above.", err=True)
    if tally.dropped:
        raise UserError(f"The backend refused {tally.dropped} spans for good.")
