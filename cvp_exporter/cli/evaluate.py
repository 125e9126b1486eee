from pathlib import Path

import click

from cvp_exporter.cli import options


@click.command("evaluate")
@options.homes
@options.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@options.option("--html", type=options.PATH, metavar="FILE", help="Also write a page with plots.")
@options.model
@options.rebuild
def command(homes: list[Path], as_json: bool, html: Path | None, model_dir: Path | None, rebuild: bool) -> None:
    """Score the forecasts on stored logs, beside two baselines."""
    from msgspec import json
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from cvp_exporter.cli.output import replacing
    from cvp_exporter.cli.progress import progress_bar
    from cvp_exporter.forecast.model import Model
    from cvp_exporter.learning import html_report, tables
    from cvp_exporter.offline.evaluate import evaluate
    from cvp_exporter.sources.problems import ProblemLog

    model = Model.load(model_dir)
    with progress_bar() as bar:
        task = bar.add_task("Replaying", total=1)
        report = evaluate(homes, model, rebuild, ProblemLog(), lambda share: bar.update(task, completed=share))
    if html is not None:
        with replacing(html) as file:
            file.write(html_report.render(report))
    if as_json:
        click.echo(json.encode(report))
    else:
        console = Console(highlight=False, markup=False)
        console.print(tables.headline(report))
        for table in tables.tables(report):
            # Figures go down the page, so that a table fits 80 columns.
            heads, *lines = zip(table.headings, *table.rows, strict=True)
            shown = Table(heads[0], *(Column(head, justify="right") for head in heads[1:]), box=box.SIMPLE_HEAD)
            for line in lines:
                shown.add_row(*line)
            console.print(shown)
        console.print(tables.LEGEND)
    if warning := tables.caveat(report):
        click.secho(warning, fg="yellow", err=as_json)
