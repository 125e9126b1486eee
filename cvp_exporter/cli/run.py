import os
from typing import Any

import click

from cvp_exporter.cli import notify, options
from cvp_exporter.cli.options import option
from cvp_exporter.clock import wall_clock


@click.command("run")
@options.selection
@options.listen
@options.state_dir
@options.model
@options.prices
@options.locks
@options.rebuild
@option("--cool-down", type=click.FloatRange(0), default=3600, metavar="SECONDS", help="Least time between rebuilds.")
@option("--poll", is_flag=True, help="Only poll; do not ask for file events.")
@options.show_titles
@options.token_file
@options.allow_host
@option("--tls-cert", type=options.PATH, metavar="FILE", help="Serve HTTPS with this PEM certificate chain.")
@option("--tls-key", type=options.PATH, metavar="FILE", help="The certificate's key, if it is not in that file.")
@option("--llm-url", metavar="URL", help="Send each prompt's start to this OpenAI-compatible API for a size estimate.")
@option("--llm-model", metavar="NAME", help="The model to ask. Its key is read from CVP_LLM_API_KEY.")
@option("--llm-weight", type=click.FloatRange(0, 1), default=0, help="The estimate's share of the forecast.")
@notify.options
def command(**given: Any) -> None:
    """Watch agents' logs; serve gauges and the live page; send spans."""
    started_ms = wall_clock()
    if bool(given["llm_url"]) != bool(given["llm_model"]):
        raise click.UsageError("--llm-url and --llm-model go together.")
    from cvp_exporter.cli.service import run_service
    from cvp_exporter.notify.announcer import announcing
    from cvp_exporter.settings import EstimateSettings, Settings
    from cvp_exporter.telemetry.environment import captures_content
    from cvp_exporter.web.access import Access

    estimate = EstimateSettings(
        given["llm_url"], given["llm_model"], os.environ.get("CVP_LLM_API_KEY"), given["llm_weight"]
    )
    settings = Settings(
        given["selection"],
        given["state_dir"],
        given["model_dir"],
        locks=given["locks"],
        file_events=not given["poll"],
        rebuild=given["rebuild"],
        cool_down_s=given["cool_down"],
        show_titles=given["show_titles"],
        price_file=given["price_file"],
        capture=captures_content(),
        estimate=estimate if given["llm_url"] else None,
    )
    access = Access(given["listen"], given["token"], given["allow_host"], given["tls_cert"], given["tls_key"])
    run_service(settings, access, started_ms, lambda feed: announcing(feed, given["notify"]))
