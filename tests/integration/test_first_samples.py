"""Plain `increase`, under real Prometheus servers with default settings, sees what a series held from the start."""

import time
from contextlib import ExitStack

import pytest

from cvp_exporter.clock import wall_clock
from tests.support.dashboards import Prometheus
from tests.support.logs import Log
from tests.support.programs import run, until

pytestmark = [pytest.mark.integration, pytest.mark.timeout(120)]

FIRSTS = {
    'gen_ai_invoke_agent_duration_seconds_count{error_type="AUTH"}': 1,
    'gen_ai_execute_tool_duration_seconds_bucket{le="+Inf"}': 1,
    "gen_ai_client_token_usage_sum": 110,
    'cvp_tokens_total{type="output"}': 10,
    "cvp_cost_usd_total": 0.2,
    'cvp_agent_turns_total{reason="error"}': 1,
}


def test_a_first_error_call_token_and_cost_show_for_every_scraper(tmp_path):
    (tmp_path / "prices.toml").write_text("[deepseek-v4-flash]\ninput = 1000\noutput = 10000\n")
    with run(tmp_path, "--prices", tmp_path / "prices.toml") as exporter, ExitStack() as stack:

        def scraper(name):
            (tmp_path / name).mkdir()
            job = f"job_name: me, scrape_interval: 1s, static_configs: [{{targets: ['{exporter.url[7:]}']}}]"
            prometheus = stack.enter_context(Prometheus(tmp_path / name, f"scrape_configs: [{{{job}}}]"))
            until(lambda: prometheus.ask("cvp_build_info"))
            return prometheus

        early = scraper("early")
        log = Log(tmp_path / "dsh", now_ms=wall_clock()).start().reply(0.01).call().result(0.01)
        log.end("error", error={"code": "AUTH"})
        assert until(lambda: exporter.scrape()("cvp_turns_total", reason="error"))
        late = scraper("late")
        time.sleep(3)
        for prometheus in early, late:
            for selector, total in FIRSTS.items():
                (rise,) = prometheus.ask(f"sum(increase({selector}[5m]))")
                assert total * 0.999 <= float(rise["value"][1]) <= total * 1.5, selector  # it extrapolates
            assert prometheus.ask("resets(cvp_tokens_total[5m]) > 0 or min_over_time(up[5m]) == 0") == []
            assert "out-of-order" not in prometheus.output
