from pathlib import Path

import click

from cvp_exporter.cli import options
from cvp_exporter.errors import UserError


@click.command("train")
@options.homes
@options.option("--out", type=options.PATH, required=True, metavar="DIR", help="Folder to write the model to.")
@options.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="The same seed and logs give the same model."
)
def command(homes: list[Path], out: Path, seed: int) -> None:
    """Fit a model. Each HOME counts as one user."""
    from cvp_exporter.cli.progress import progress_bar
    from cvp_exporter.forecast.model import MANIFEST, Model
    from cvp_exporter.learning.lexicon import WordCollector
    from cvp_exporter.learning.training import train
    from cvp_exporter.offline.collect import collect_examples
    from cvp_exporter.sources.problems import ProblemLog

    if out.exists() and not (out.is_dir() and ((out / MANIFEST).exists() or not any(out.iterdir()))):
        raise UserError(f"{out} exists and is not a model's folder. Name a new or empty one.")
    words, report = WordCollector(), ProblemLog()
    with progress_bar() as bar:
        users = [collect_examples(home, words, report) for home in bar.track(homes, description="Reading homes")]
        task = bar.add_task("Fitting", total=None)
        model = train(
            users,
            words,
            lambda: Model.load().lexicon,
            seed,
            lambda done, total: bar.update(task, completed=done, total=total),
        )
    model.save(out)
    click.echo(f"Fitted model {model.id} on {model.manifest.provenance.turns} turns. Use it with --model {out}")
