from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cvp_exporter.cli import options
from cvp_exporter.cli.child import run_child
from cvp_exporter.cli.sending import ENDING, Stopped, counted, handling, stop
from cvp_exporter.telemetry import environment

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

    from cvp_exporter.delivery.job import Job
    from cvp_exporter.delivery.outbox import Outbox
    from cvp_exporter.sources.selection import Selection
    from cvp_exporter.telemetry.resource import Resource
    from cvp_exporter.turns.state import Finished

UNSENT = 75  # EX_TEMPFAIL
PUSH_TIMEOUT_S = 25


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--home",
    "homes",
    multiple=True,
    type=options.PATH,
    metavar="HOME",
    envvar="CVP_HOMES",
    show_envvar=True,
    help="Where the job's agent logs, in place of every agent's default home.",
)
@options.agents
@options.prices
@click.argument("program", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(homes: Sequence[Path], agents: Sequence[str], price_file: Path | None, program: Sequence[str]) -> None:
    """Run a command, and send the turns that begin meanwhile.

    They become children of TRACEPARENT. The exit status is the command's, or 75 if it succeeded and spans are unsent.
    """
    selection = options.selection_of(homes, agents)
    if environment.spans_are_switched_off():
        raise SystemExit(run_child(program, lambda: None))
    environment.require_span_endpoint()
    with _job(selection, price_file) as (job, outbox):
        status = run_child(program, job.follow)
        complete = False
        with suppress(Stopped), handling(ENDING, stop):
            complete = job.finish()
        _tell(job, outbox, complete)
    raise SystemExit(status or (0 if complete and not outbox.dropped else UNSENT))


@contextmanager
def _job(selection: Selection, price_file: Path | None) -> Iterator[tuple[Job, Outbox]]:
    from uuid import uuid4

    from cvp_exporter.delivery.job import Job
    from cvp_exporter.delivery.outbox import Outbox
    from cvp_exporter.sources.problems import ProblemLog
    from cvp_exporter.telemetry.otlp import OtlpBackend
    from cvp_exporter.telemetry.resource import describe
    from cvp_exporter.telemetry.spans import SpanBuilder
    from cvp_exporter.usage.prices import Prices

    resource = describe(uuid4().hex)  # jobs that run side by side must not write to the same series
    captured = environment.captured(selection.agents_sharing_text)
    builder, price = SpanBuilder(captured.__contains__, _trace_parent()), Prices(price_file)
    with closing(OtlpBackend(resource)) as backend, _pushing(resource, outbox := Outbox(backend)) as count:
        yield Job(selection, builder=builder, outbox=outbox, price=price, report=ProblemLog(), count=count), outbox


@contextmanager
def _pushing(resource: Resource, outbox: Outbox) -> Iterator[Callable[[Finished], None]]:
    """Gives what counts a record, if metrics are asked for."""
    if not environment.pushes_metrics():
        yield lambda record: None
        return
    from cvp_exporter.telemetry import definitions as d
    from cvp_exporter.telemetry.metrics import Metrics
    from cvp_exporter.telemetry.push import Pusher

    metrics = Metrics(live_turns=list)
    (pusher := Pusher(metrics.registry, resource)).start()
    try:
        yield metrics.finished
    finally:
        metrics.add(d.SPANS_SENT, amount=outbox.accepted)
        metrics.add(d.SPANS_DROPPED, amount=outbox.dropped)
        pusher.stop(PUSH_TIMEOUT_S)


def _trace_parent() -> SpanContext | None:
    from opentelemetry.trace import get_current_span
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    if not (given := os.environ.get("TRACEPARENT", "").strip()):
        return None
    parent = get_current_span(TraceContextTextMapPropagator().extract({"traceparent": given})).get_span_context()
    if not parent.is_valid:
        _say("TRACEPARENT is not of the form 00-TRACE-SPAN-01, so each turn gets a trace of its own.")
    return parent if parent.is_valid else None


def _tell(job: Job, outbox: Outbox, complete: bool) -> None:
    from cvp_exporter.cli.output import say_left_open

    if not complete:
        cause = f" ({outbox.problem.advice})" if outbox.problem else ""
        waiting = f" Waiting to be sent: {len(outbox)}." if len(outbox) else ""
        _say(f"Error: spans are unsent{cause}.{waiting} `cvp-exporter backfill` can send them.")
    elif outbox.dropped:
        _say(f"Error: the backend refused {counted(outbox.dropped, 'span')} for good.")
    elif outbox.accepted:
        _say(f"Sent {counted(outbox.accepted, 'span')} of {counted(job.turns, 'turn')}.")
    else:
        _say("No turn was logged. If the command ran an agent, name that agent's home with --home.")
    say_left_open(job.left_open)


def _say(text: str) -> None:
    """Standard output is the command's."""
    click.echo(f"cvp-exporter: {text}", err=True)
