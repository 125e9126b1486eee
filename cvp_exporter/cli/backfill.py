from __future__ import annotations

import atexit
import gc
import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cvp_exporter.cli import options
from cvp_exporter.errors import UserError
from cvp_exporter.usage import period

if TYPE_CHECKING:
    from cvp_exporter.delivery.backfill import Backfill
    from cvp_exporter.delivery.outbox import Outbox
    from cvp_exporter.sources.endings import LockMode
    from cvp_exporter.sources.selection import Selection

RUN_AGAIN = "Run this again to send them: span ids are stable."


@click.command("backfill")
@options.selection
@options.option("--since", metavar="WHEN", help=f"Only turns that began then or later: {period.FORMS}.")
@options.state_dir
@options.prices
@options.locks
def command(selection: Selection, since: str | None, state_dir: Path, price_file: Path | None, locks: LockMode) -> None:
    """Send past turns as spans, then exit."""
    _spare_the_collector()
    from cvp_exporter.cli.output import say_left_open
    from cvp_exporter.cli.sending import ENDING, Stopped, counted, handling, stop
    from cvp_exporter.clock import wall_clock
    from cvp_exporter.delivery.backfill import Backfill
    from cvp_exporter.delivery.parcels import Options
    from cvp_exporter.sources.problems import ProblemKind, ProblemLog
    from cvp_exporter.store.witnessed import read_witnessed
    from cvp_exporter.telemetry import environment
    from cvp_exporter.usage.prices import Prices

    environment.require_span_endpoint()
    chosen = Options(
        locks=locks,
        captured=environment.captured(selection.agents_sharing_text),
        price=Prices(price_file),
        since_ms=None if since is None else period.since_ms(since, wall_clock()),
    )
    try:
        with handling(ENDING, stop):
            outbox = _send(backfill := Backfill(selection, chosen, read_witnessed(state_dir), report := ProblemLog()))
    except Stopped as stopped:
        click.echo(f"Stopped with spans unsent. {RUN_AGAIN}", err=True)
        os._exit(stopped.exit_status)  # the pool's thread may wait for ever for the rest of a killed worker's result
    click.echo(f"Sent {counted(outbox.accepted, 'span')} of {counted(backfill.tally.turns, 'turn')}.")
    say_left_open(backfill.tally.left_open)
    if report.seen:
        click.echo(f"{counted(len({path for path, _ in report.seen}), 'log')} had problems; see above.", err=True)
    if outbox.dropped:
        raise UserError(f"The backend refused {counted(outbox.dropped, 'span')} for good.")
    if any(kind is ProblemKind.INTERNAL for _, kind in report.seen):
        raise UserError("Some spans could not be made, through a fault of this program. Please report it.")


def _spare_the_collector() -> None:
    """It would take over a quarter of a small backfill's time, walking what the imports made, and again at the exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _send(backfill: Backfill) -> Outbox:
    with backfill.reading() as loads:
        # The workers read while this process imports.
        from cvp_exporter.cli.progress import progress_bar_if_watched
        from cvp_exporter.delivery.outbox import Outbox
        from cvp_exporter.telemetry.otlp import OtlpBackend

        with closing(OtlpBackend()) as backend, progress_bar_if_watched("Sending", backfill.size) as advance:
            complete = backfill.send(loads, outbox := Outbox(backend), advance)
    if not complete:
        taken = f"took {outbox.accepted} spans, but not the rest" if outbox.accepted else "takes no spans"
        raise UserError(f"The OTLP backend {taken} ({outbox.problem and outbox.problem.advice}). {RUN_AGAIN}")
    return outbox
