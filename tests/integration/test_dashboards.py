import re
import subprocess
import time
from collections import defaultdict

import pytest

from cvp_exporter.telemetry import definitions
from tests.support.dashboards import Prometheus, as_text, boards, panel, view
from tests.support.logs import T0, Log
from tests.support.programs import run, until

pytestmark = [pytest.mark.integration, pytest.mark.timeout(300)]

NOW_S = T0 // 1000 + 600
LAPTOP_PX = 1000  # what Grafana's menu and margins leave of 1,366
CACHED = {"inputTokens": 20_000, "outputTokens": 5000, "cacheReadTokens": 180_000}


class Samples:
    """An exposition for promtool. Forecasts are made up here, so that a new model changes no golden file."""

    def __init__(self):
        self._lines = defaultdict(list)

    def add(self, name, labels, *values, ago_s=0, every_s=60):
        """The last value is `ago_s` old. Only what the exporter defines is taken."""
        metric = next(each for each in definitions.ALL if re.fullmatch(f"{each.family}(_total|_count)?", name))
        assert set(labels) - {"job", "instance"} == set(metric.label_names), name
        text = ",".join(f'{label}="{value}"' for label, value in labels.items() if value)
        for age, value in enumerate(reversed(values)):
            self._lines[NOW_S - ago_s - age * every_s].append(f"{name}{{{text}}} {value}")

    def exporter(self, host, ago_s=0):
        self.add("cvp_heartbeat_timestamp_seconds", host, NOW_S - ago_s, ago_s=ago_s)
        self.add("cvp_build_info", host | {"version": "1"}, 1, ago_s=ago_s)
        self.add("cvp_model_info", host | {"id": "123456789012", "source": "shipped"}, 1, ago_s=ago_s)

    def turn(self, host, workspace, session, agent, phase, ago_s=0, **gauges):
        turn = host | {"workspace": workspace, "session": session}
        confidence = "medium" if "remaining_seconds" in gauges else ""
        info = {"agent": agent, "phase": phase, "confidence": confidence, "model": "m", "origin": "person"}
        self.add("cvp_turn_info", turn | info, 1, ago_s=ago_s)
        for name, value in gauges.items():
            self.add(f"cvp_turn_{name}", turn, value, ago_s=ago_s)

    def work(self, host, agent, workspace, model, usd, shape, ago_s=0):
        """Counters follow `shape`, in turns of three model calls and two tool calls, one of which fails."""

        def add(name, labels, each):
            self.add(name, host | labels, *(each * turns for turns in shape), ago_s=ago_s)

        whose = {"agent": agent, "workspace": workspace}
        for kind, count in {"input": 1000, "cache_read": 8000, "cache_write": 1000, "output": 500}.items():
            add("cvp_tokens_total", whose | {"model": model, "type": kind}, count)
        add("cvp_cost_usd_total" if usd else "cvp_unpriced_tokens_total", whose | {"model": model}, usd or 10_500)
        add("cvp_agent_turns_total", whose | {"reason": "completed"}, 1)
        chat = {"gen_ai_operation_name": "chat", "gen_ai_provider_name": "p", "gen_ai_request_model": model}
        add("gen_ai_client_operation_duration_seconds_count", chat | {"error_type": ""}, 3)
        for error in "", "EXIT_CODE":
            tool = {"gen_ai_tool_name": "bash", "gen_ai_tool_type": "function", "gen_ai_agent_name": agent}
            add("gen_ai_execute_tool_duration_seconds_count", tool | {"error_type": error}, 1)

    def store(self, folder):
        lines = [f"{line} {time_s}\n" for time_s in sorted(self._lines) for line in self._lines[time_s]]
        (folder / "samples").write_text("".join(lines) + "# EOF\n")
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", folder / "samples", folder / "data"]
        subprocess.run(command, check=True, capture_output=True)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A laptop that is at work, and a CI job that pushed twice and is gone."""
    samples, laptop, job = Samples(), {"job": "laptops", "instance": "ada"}, {"job": "ci", "instance": "4711"}
    clocks = {"elapsed_seconds": 3725, "silence_seconds": 0, "steps": 1234, "progress_ratio": 0.426}
    samples.exporter(laptop)
    for workspace, agent, left_s, usd in ("2026", "dsh", 89, 0.0042), ("api", "codex", 7.4, 12.5):
        left = {"remaining_seconds": left_s, "remaining_lower_seconds": left_s / 4, "remaining_upper_seconds": 5000}
        samples.turn(
            laptop, workspace, f"{left_s:03.0f}", agent, "tool", **clocks, **left, cost_usd=usd, overdue=int(usd > 1)
        )
    samples.turn(laptop, "web", "c3", "claude-code", "waiting", **clocks | {"silence_seconds": 725}, repeated_calls=5)
    samples.turn(laptop, "ended", "d4", "dsh", "thinking", ago_s=60, **clocks)
    samples.work(laptop, "dsh", "2026", "deepseek-flash", 0.0042, shape=[0, 1])
    samples.work(laptop, "claude-code", "web", "own-model", None, shape=[7, 7, 8, 9])
    samples.work(laptop, "codex", "api", "gpt-5.6-sol", 25, shape=[0, 1, 2, 2, 0, 1, 1])  # restarted
    for name, value in ("covered_seconds", 81), ("scored_seconds", 100), ("scored_turns", 4):
        samples.add(f"cvp_forecast_{name}_total", laptop | {"stage": "calibrated"}, 0, value)
    samples.add("cvp_drift_detections_total", laptop, 0, 0)
    samples.exporter(job, ago_s=200)
    samples.turn(job, "api", "e5", "codex", "tool", ago_s=200, **clocks)
    samples.work(job, "codex", "api", "gpt-5.6-sol", 1.5, shape=[0, 1], ago_s=200)
    samples.store(folder := tmp_path_factory.mktemp("team"))
    with Prometheus(folder) as prometheus:
        yield prometheus


def test_what_a_viewer_reads(team, golden):
    choices = {
        "Everything": {},
        "One agent": {"agent": "claude-code"},
        "One job": {"job": "ci"},
        "No exporter": {"instance": "none"},
    }
    asked = [
        (f"## {choice}: {board['title']}\n", each["title"], team.answers(each, NOW_S, **chosen))
        for choice, chosen in choices.items()
        for board in boards().values()
        for each in board["panels"]
        if each["type"] != "timeseries"
    ]
    sections = defaultdict(str)
    for (section, title, _), shown in zip(asked, view([answers for *_, answers in asked]), strict=True):
        assert all(shown.get("text", [True])), f"{title} is blank"
        sections[section] += as_text(title, shown)
        if title == "Time left" and "columns" in shown:
            headings = [column["heading"] for column in shown["columns"]]
            assert sum(column["width"] for column in shown["columns"][: headings.index("At most") + 1]) < LAPTOP_PX
    golden("dashboards.txt", "\n".join(section + text for section, text in sections.items()))


def test_each_filter_offers_what_there_is(team):
    offered = {}
    for variable in boards()["cost"]["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offered[variable["name"]] = {each["metric"][label] for each in team.ask(selector, NOW_S, agent="dsh|codex")}
    assert offered == {
        "job": {"laptops", "ci"},
        "instance": {"ada", "4711"},
        "agent": {"dsh", "claude-code", "codex"},
        "workspace": {"2026", "api"},
    }


def test_one_persons_first_error_call_token_and_cost_show(tmp_path):
    (tmp_path / "dsh/sessions").mkdir(parents=True)
    (tmp_path / "prices.toml").write_text("[deepseek-v4-flash]\ninput = 10\noutput = 20\ncache_read = 1")
    with run(tmp_path, "--prices", tmp_path / "prices.toml", env={"OTEL_TRACES_EXPORTER": "none"}) as exporter:
        target = exporter.url.removeprefix("http://")
        config = f"scrape_configs: [{{job_name: me, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}]"
        with Prometheus(tmp_path, config) as prometheus:
            until(lambda: prometheus.ask("cvp_build_info"))
            log = Log(tmp_path / "dsh", now_ms=round(time.time() * 1000)).start()
            log.reply(0.01, usage=CACHED).call().result(0.01, failed=True).end()
            until(lambda: prometheus.ask("cvp_agent_turns_total > 0"))
            expected = {
                ("agent-activity", "Turns"): "1",
                ("agent-activity", "Model calls"): "1",
                ("agent-activity", "Failed tool calls"): "1",
                ("cost", "Cost"): "$0.480",
                ("cost", "Tokens"): "205 K",
                ("cost", "Read from cache"): "90%",
            }
            shown = view([prometheus.answers(panel(*place)) for place in expected])
            assert [each["text"] for each in shown] == [[text] for text in expected.values()]
            for place in (
                ("agent-activity", "Errors"),
                ("agent-activity", "Tokens"),
                ("cost", "Cost per hour, by agent"),
            ):
                answers = prometheus.answers(panel(*place))["answers"].values()
                assert any(float(series["value"][1]) > 0 for answer in answers for series in answer), place
