from pathlib import Path
from typing import TYPE_CHECKING

import click

from cvp_exporter.cli import options
from cvp_exporter.cli.output import as_text, descriptor_of, replacing, say_left_open
from cvp_exporter.errors import UserError

if TYPE_CHECKING:
    from cvp_exporter.offline.replay import Probe
    from cvp_exporter.sources.selection import Selection

WHERE = ("session", "turn", "time_ms")
FORECAST = ("remaining_s", "lower_s", "upper_s", "progress", "confidence", "done_1m", "done_5m")


def _row(probe: "Probe") -> tuple[object, ...]:
    track, time_ms, reading = probe
    where = as_text(track.turn.session.id), track.turn.number, time_ms
    if reading is None:
        return (*where, *[""] * len(FORECAST))
    forecast = reading.forecast
    seconds = f"{forecast.remaining_s:.3f}", f"{forecast.lower_s:.3f}", f"{forecast.upper_s:.3f}"
    chances = f"{forecast.done_1m:.4f}", f"{forecast.done_5m:.4f}"
    return (*where, *seconds, f"{reading.progress:.4f}", forecast.confidence, *chances)


@click.command("replay")
@options.selection
@options.option(
    "--out", type=options.PATH, required=True, metavar="F.csv", help="File for the forecasts; - is standard output."
)
@options.option("--every", type=click.FloatRange(0.1, 86400), default=5, metavar="SECONDS", help="Time between rows.")
@options.option("--events", type=options.PATH, metavar="F.csv", help="File for drift detections and rebuilds.")
@options.model
@options.rebuild
def command(
    selection: "Selection", out: Path, every: float, events: Path | None, model_dir: Path | None, rebuild: bool
) -> None:
    """Run stored logs through the whole loop, into a CSV."""
    import csv
    import math
    from contextlib import ExitStack

    from cvp_exporter.forecast.model import Model
    from cvp_exporter.offline.replay import Replay
    from cvp_exporter.sources.problems import ProblemLog

    if math.isnan(every):
        raise click.BadParameter("nan is not a number of seconds.", param_hint="--every")
    if events and descriptor_of(events) is None and events.resolve() == out.resolve():
        raise UserError(f"--out and --events both name {out}. Give each a file of its own.")
    model = Model.load(model_dir)
    with ExitStack() as files:
        happenings = events and csv.writer(files.enter_context(replacing(events)), lineterminator="\n")
        rows = csv.writer(rows_file := files.enter_context(replacing(out)), lineterminator="\n")
        replay = Replay(model, every, lambda probes: rows.writerows(map(_row, probes)), rebuild=rebuild)
        shares = replay.run(selection, ProblemLog())
        rows.writerow(WHERE + FORECAST)
        for _ in shares:
            pass
        rows_file.flush()  # both may go to one stream
        if happenings:
            happenings.writerows([("time_ms", "event"), *replay.happenings])
    say_left_open(replay.open_turns)
