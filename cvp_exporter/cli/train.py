import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cvp_exporter.cli import options
from cvp_exporter.errors import UserError

if TYPE_CHECKING:
    from cvp_exporter.sources.selection import Selection


@click.command("train")
@options.selection
@options.option(
    "--user",
    "shared_homes",
    multiple=True,
    metavar=f"HOME{os.pathsep}HOME...",
    help="Several homes that belong to one user. Repeat it for each such user.",
)
@options.option("--out", type=options.PATH, required=True, metavar="DIR", help="Folder to write the model to.")
@options.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="The same seed and logs give the same model."
)
def command(selection: "Selection", shared_homes: tuple[str, ...], out: Path, seed: int) -> None:
    """Fit a model. Each HOME counts as one user; with none, all your agents' homes together do."""
    from cvp_exporter.cli.output import say_left_open
    from cvp_exporter.cli.progress import progress_bar
    from cvp_exporter.forecast.model import MANIFEST, Model
    from cvp_exporter.learning.training import train
    from cvp_exporter.offline.collect import Collector
    from cvp_exporter.sources.problems import ProblemLog
    from cvp_exporter.sources.selection import Selection

    if str(out) == "-":
        raise UserError("A model is a folder, so --out cannot be standard output.")
    if out.exists() and not (out.is_dir() and ((out / MANIFEST).exists() or not any(out.iterdir()))):
        raise UserError(f"{out} exists and is not a model's folder. Name a new or empty one.")
    users = [[home] for home in selection.homes]
    for homes in shared_homes:
        if not all(names := homes.split(os.pathsep)):
            raise UserError(f"--user {homes!r} has an empty name in it.")
        users.append([Path(os.path.expanduser(name)) for name in names])
    collector, report = Collector(), ProblemLog()
    with progress_bar() as bar:
        for user in bar.track(users or [[]], description="Reading homes"):
            collector.add_user(Selection(user, selection.agents), report)
        task = bar.add_task("Fitting", total=None)
        model = train(
            collector.users,
            collector.words,
            lambda: Model.load().lexicon,
            seed,
            lambda done, total: bar.update(task, completed=done, total=total),
        )
    model.save(out)
    click.echo(f"Fitted model {model.id} on {model.manifest.provenance.turns} turns. Use it with --model {out}")
    say_left_open(collector.open_turns)
