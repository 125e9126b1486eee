from pathlib import Path

import click

from cvp_exporter.cli import options

COLUMNS = ("session", "turn", "time_ms", "remaining_s", "lower_s", "upper_s", "progress", "confidence")


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@click.command("replay")
@options.homes
@options.option("--out", type=options.PATH, required=True, metavar="F.csv", help="File for the forecasts.")
@options.option("--every", type=click.FloatRange(0.1, 86400), default=5, metavar="SECONDS", help="Time between rows.")
@options.option("--events", type=options.PATH, metavar="F.csv", help="File for drift detections and rebuilds.")
@options.model
@options.rebuild
def command(
    homes: list[Path], out: Path, every: float, events: Path | None, model_dir: Path | None, rebuild: bool
) -> None:
    """Run stored logs through the whole loop, into a CSV."""
    import csv
    from contextlib import ExitStack

    from cvp_exporter.cli.output import replacing
    from cvp_exporter.forecast.model import Model
    from cvp_exporter.offline.replay import Probe, Replay
    from cvp_exporter.sources.problems import ProblemLog

    def row(probe: Probe) -> tuple[object, ...]:
        track, time_ms, reading = probe
        where = as_text(track.turn.session.id), track.turn.number, time_ms
        if reading is None:
            return (*where, "", "", "", "", "")
        forecast = reading.forecast
        seconds = f"{forecast.remaining_s:.3f}", f"{forecast.lower_s:.3f}", f"{forecast.upper_s:.3f}"
        return (*where, *seconds, f"{reading.progress:.4f}", forecast.confidence)

    model = Model.load(model_dir)
    with ExitStack() as files:
        rows = csv.writer(files.enter_context(replacing(out)), lineterminator="\n")
        happenings = events and csv.writer(files.enter_context(replacing(events)), lineterminator="\n")
        rows.writerow(COLUMNS)
        rehearsal = Replay(model, every, lambda probes: rows.writerows(map(row, probes)), rebuild=rebuild)
        for _ in rehearsal.run(homes, ProblemLog()):
            pass
        if happenings:
            happenings.writerows([("time_ms", "event"), *rehearsal.happenings])
