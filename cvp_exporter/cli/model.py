import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cvp_exporter.cli import options
from cvp_exporter.clock import wall_clock
from cvp_exporter.learning.policy import Cause

if TYPE_CHECKING:
    from cvp_exporter.learning.trial import Trial
    from cvp_exporter.store.registry import Registry

_OCCASIONS = {Cause.DRIFT: "After drift", Cause.ROUTINE: "Routine", Cause.MANUAL: "On request"}


@click.group("model")
def command() -> None:
    """List, rebuild or roll back models. This works beside a running exporter."""


@contextmanager
def _changing(state_dir: Path, model_dir: Path | None) -> Iterator["Registry"]:
    from cvp_exporter.forecast.model import Model
    from cvp_exporter.store import database
    from cvp_exporter.store.registry import Registry

    refusal = "A rebuild is under way. Try again in a minute."
    with database.opened(state_dir) as db, database.exclusive(state_dir / "rebuild.lock", refusal):
        yield Registry(db, state_dir, Model.load(model_dir))


def _when(time_ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(time_ms / 1000))


@command.command("list")
@options.state_dir
@options.model
def list_models(state_dir: Path, model_dir: Path | None) -> None:
    """Show the models and the trials, newest first. A star marks the model in use."""
    from cvp_exporter.forecast.model import Model
    from cvp_exporter.store import database
    from cvp_exporter.store.registry import Registry

    base = Model.load(model_dir)
    current, entries, trials = base.id, [], []
    if (state_dir / database.FILE_NAME).exists():
        with database.opened(state_dir, read_only=True) as db:
            registry = Registry(db, state_dir, base)
            current, entries, trials = registry.current_id(), registry.entries(), registry.trials()
    models = {
        entry.id: f"rebuilt {_when(entry.promoted_ms)} from {entry.turns} turns, loss {-entry.gain:+.1%}"
        + ("" if entry.base == base.id else f", built on {entry.base}")
        for entry in entries
    }
    models[base.id] = f"{'given' if model_dir else 'shipped'}, fitted on {base.manifest.provenance.turns} turns"
    for model_id, about in models.items():
        click.echo(f"{'*' if model_id == current else ' '} {model_id}  {about}")
    if trials:
        click.echo("\nTrials")
    for record in trials:
        click.echo(f"  {_when(record.time_ms)}  {_OCCASIONS[record.cause]}. {_told(record.trial, record.model)}")


def _told(trial: "Trial", promoted: str | None) -> str:
    return f"{trial.result.capitalize()}{f' {promoted}' if promoted else ''}: {trial.reason}."


@command.command("rebuild")
@options.state_dir
@options.model
@options.option("--turns", type=click.IntRange(1), default=500, help="How many of the latest turns to use.")
@click.option("--cause", type=click.Choice([*map(str, Cause)]), default=Cause.MANUAL.value, hidden=True)
def rebuild(state_dir: Path, model_dir: Path | None, turns: int, cause: str) -> None:
    """Fit a challenger to your turns, and promote it if it wins on turns that it has not seen."""
    from cvp_exporter.errors import TooFewTurnsError
    from cvp_exporter.learning.rebuild import challenge
    from cvp_exporter.learning.trial import Finding

    with _changing(state_dir, model_dir) as registry:
        trial, winner = challenge(registry.base, registry.load(registry.current_id()), registry.examples()[-turns:])
        if winner is None:
            registry.record(trial, Cause(cause), wall_clock())
        else:
            registry.promote(winner, trial, Cause(cause), wall_clock())
    if trial.finding is Finding.TOO_FEW:
        raise TooFewTurnsError(_told(trial, None))
    click.echo(_told(trial, winner.id if winner else None))


@command.command("rollback")
@click.argument("model_id", metavar="[ID]", required=False)
@options.state_dir
@options.model
def rollback(model_id: str | None, state_dir: Path, model_dir: Path | None) -> None:
    """Return to the model before the current one, or to ID."""
    with _changing(state_dir, model_dir) as registry:
        click.echo(f"Now using {registry.roll_back(model_id)}. A running exporter follows within a second or two.")
