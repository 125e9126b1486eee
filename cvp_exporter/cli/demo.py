import logging
from pathlib import Path

import click

from cvp_exporter.cli import options
from cvp_exporter.cli.options import option

TIME_SCALE = 30
AGENTS = 16
HISTORY_S = 4000  # of real time, in which the agents finish about 350 turns
SLOWDOWN = 4

log = logging.getLogger(__name__)


@click.command("demo")
@options.listen
@option("--slowdown-after", type=click.FloatRange(0), default=60, metavar="SECONDS", help="When the agents slow down.")
@option("--slowdown/--no-slowdown", default=True, help="Without it, the demo is a control run.")
@option("--seed", type=int, default=0, help="Seed of the simulation.")
@options.allow_host
def command(listen: str, slowdown_after: float, slowdown: bool, seed: int, allow_host: tuple[str, ...]) -> None:
    """Run the service on simulated agents. It needs none installed."""
    import tempfile
    import threading

    from cvp_exporter.cli.service import run_service
    from cvp_exporter.clock import wall_clock
    from cvp_exporter.demo.crew import Crew
    from cvp_exporter.learning.policy import COOL_DOWN_S
    from cvp_exporter.settings import Settings
    from cvp_exporter.sources.selection import Selection
    from cvp_exporter.web.access import Access

    log.info("The data is simulated: %d made-up agents work at %d times real speed", AGENTS, TIME_SCALE)
    if slowdown:
        log.info("After %g s they become %d times slower, to show drift and a rebuild", slowdown_after, SLOWDOWN)
    now_ms = wall_clock()
    slow_from_ms = now_ms + 1000 * slowdown_after if slowdown else float("inf")
    with tempfile.TemporaryDirectory(prefix="cvp-demo-") as scratch:
        stop = threading.Event()
        crew = Crew(
            Path(scratch),
            AGENTS,
            now_ms - 1000 * HISTORY_S // TIME_SCALE,
            lambda at_ms: 1000 / TIME_SCALE * (SLOWDOWN if at_ms >= slow_from_ms else 1),
            seed,
        )
        crew.write_until(now_ms)
        (agents := threading.Thread(target=crew.work, args=(stop,), name="agents", daemon=True)).start()
        settings = Settings(
            selection=Selection(crew.homes),
            state_dir=Path(scratch, "state"),
            cool_down_s=COOL_DOWN_S / TIME_SCALE,
            show_titles=True,
            time_scale=TIME_SCALE,
            simulated=True,
        )
        try:
            run_service(settings, Access(listen, allowed_hosts=allow_host), now_ms)
        finally:
            stop.set()
            agents.join()
