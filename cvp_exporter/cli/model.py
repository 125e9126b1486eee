import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cvp_exporter.cli import options
from cvp_exporter.clock import wall_clock

if TYPE_CHECKING:
    from cvp_exporter.store.registry import Registry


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


@command.command("list")
@options.state_dir
@options.model
def list_models(state_dir: Path, model_dir: Path | None) -> None:
    """Show the models, newest first. A star marks the one in use."""
    from cvp_exporter.forecast.model import Model
    from cvp_exporter.store import database
    from cvp_exporter.store.registry import Registry

    base = Model.load(model_dir)
    current, lines = base.id, []
    if (state_dir / database.FILE_NAME).exists():
        with database.opened(state_dir, read_only=True) as db:
            registry = Registry(db, state_dir, base)
            current = registry.current_id()
            for entry in registry.entries():
                when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.promoted_ms / 1000))
                stale = "" if entry.base == base.id else f", built on {entry.base}"
                lines.append((entry.id, f"rebuilt {when} from {entry.turns} turns, loss {-entry.gain:+.1%}{stale}"))
    lines.append((base.id, f"{'given' if model_dir else 'shipped'}, fitted on {base.manifest.provenance.turns} turns"))
    for model_id, about in lines:
        click.echo(f"{'*' if model_id == current else ' '} {model_id}  {about}")


@command.command("rebuild")
@options.state_dir
@options.model
@options.option("--turns", type=click.IntRange(1), default=500, help="How many of the latest turns to use.")
def rebuild(state_dir: Path, model_dir: Path | None, turns: int) -> None:
    """Fit a challenger to your turns, and promote it if it wins on the latest third."""
    from cvp_exporter.errors import TooFewTurnsError
    from cvp_exporter.learning.rebuild import MIN_TURNS, challenge

    with _changing(state_dir, model_dir) as registry:
        examples = registry.examples()[-turns:]
        trial = challenge(registry.base, registry.load(registry.current_id()), examples)
        if trial is None:
            raise TooFewTurnsError(
                f"A rebuild needs {MIN_TURNS} scored turns, of which the last third are new to the current model. "
                f"There are {len(examples)}."
            )
        result = f"its loss on unseen turns was {-trial.gain:+.1%} against the current model's"
        if trial.won:
            registry.promote(trial.challenger, trial.turns, trial.gain, wall_clock())
            click.echo(f"Promoted {trial.challenger.id}: {result}.")
        else:
            click.echo(f"Rejected the challenger: {result}, which is no clear win.")


@command.command("rollback")
@click.argument("model_id", metavar="[ID]", required=False)
@options.state_dir
@options.model
def rollback(model_id: str | None, state_dir: Path, model_dir: Path | None) -> None:
    """Return to the model before the current one, or to ID."""
    with _changing(state_dir, model_dir) as registry:
        click.echo(f"Now using {registry.roll_back(model_id)}. A running exporter follows within a second or two.")
