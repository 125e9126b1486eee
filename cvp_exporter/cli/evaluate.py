from pathlib import Path
from typing import TYPE_CHECKING

import click

from cvp_exporter.cli import options
from cvp_exporter.cli.output import STDOUT, descriptor_of, replacing, say_left_open
from cvp_exporter.errors import UserError

if TYPE_CHECKING:
    from cvp_exporter.offline.evaluation import Report
    from cvp_exporter.sources.selection import Selection


@click.command("evaluate")
@options.selection
@options.option("--detail", is_flag=True, help="Also print every figure, by elapsed time, origin, agent and more.")
@options.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@options.option("--html", type=options.PATH, metavar="FILE", help="Also write a page with plots.")
@options.model
@options.rebuild
def command(
    selection: "Selection", detail: bool, as_json: bool, html: Path | None, model_dir: Path | None, rebuild: bool
) -> None:
    """Score the forecasts on stored logs, beside two baselines."""
    from contextlib import nullcontext

    from msgspec import json

    from cvp_exporter.cli.progress import progress_bar
    from cvp_exporter.forecast.model import Model
    from cvp_exporter.offline import html_report, verdict
    from cvp_exporter.offline.evaluate import evaluate
    from cvp_exporter.sources.problems import ProblemLog

    page_takes_stdout = html is not None and descriptor_of(html) == STDOUT
    if page_takes_stdout and as_json:
        raise UserError("--json and --html cannot both go to standard output. Give --html a file.")
    model = Model.load(model_dir)
    with replacing(html) if html else nullcontext() as page:  # first, so that a bad name costs no wait
        with progress_bar() as bar:
            task = bar.add_task("Replaying", total=1)
            report = evaluate(selection, model, rebuild, ProblemLog(), lambda share: bar.update(task, completed=share))
        if page is not None:
            page.write(html_report.render(report))
    for warning in verdict.warnings(report):
        click.secho(warning, fg="yellow", err=as_json or page_takes_stdout)
    if as_json:
        click.echo(json.encode(report))
    else:
        _show(report, detail, stderr=page_takes_stdout)
    say_left_open(report.open_turns)


def _show(report: "Report", detail: bool, stderr: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from cvp_exporter.offline import tables, verdict

    console = Console(highlight=False, markup=False, stderr=stderr)

    def definitions(terms: dict[str, str]) -> None:
        grid = Table.grid(Column(style="bold"), Column(), padding=(0, 2))
        for term, text in terms.items():
            grid.add_row(term, text)
        console.print(grid, "")

    definitions(verdict.verdict(report))
    if not detail:
        console.print(verdict.scope(report), "--detail gives every figure, and explains the baselines.")
        return
    console.print(verdict.scope(report), "The baselines are:", end="\n\n")
    definitions(tables.BASELINES)
    for table in tables.tables(report):
        first, *others = table.headings
        columns = Column(first), *(Column(heading, justify="right") for heading in others)
        shown = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
        for row in table.rows:
            shown.add_row(*row)
        console.print(table.title, style="bold")
        console.print(shown)
        console.print(table.note and f"{table.note}\n")
