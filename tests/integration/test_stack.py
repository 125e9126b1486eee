"""The demo without Docker: real Prometheus and Alertmanager on the files that compose mounts."""

import json
import re
import subprocess
import sys
import time
import urllib.parse
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.dashboards import EVERYTHING
from tests.support.programs import Exporter, Program, fetch, free_port, run, until

pytestmark = pytest.mark.integration
ROOT = Path(__file__).parents[2]
VARIABLES = EVERYTHING | {"__rate_interval": "30s"}


def compose(*overrides, **env):
    files = [f"--file={ROOT / name}" for name in ("docker-compose.yml", *overrides)]
    command = [
        "env",
        *(f"{name}={value}" for name, value in env.items()),
        "docker-compose",
        *files,
        "config",
        "--format=json",
    ]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["services"]


def mounts(service):
    return {volume["target"]: volume for volume in service.get("volumes", [])}


class Stack(ExitStack):
    """Only the services' addresses are changed, from compose's network to loopback."""

    def start(self, folder, *demo_arguments, env=None):
        services, ports = compose(), {name: free_port() for name in ("prometheus", "alertmanager", "webhook")}
        self.exporter = self.enter_context(Exporter(*services["exporter"]["command"], *demo_arguments, env=env))
        addresses = {"exporter:10464": self.exporter.url[7:], "alertmanager:9093": f"127.0.0.1:{ports['alertmanager']}"}
        addresses["webhook:9099"] = f"127.0.0.1:{ports['webhook']}"
        for name in ports:
            for target, volume in mounts(services[name]).items():
                text = re.sub(
                    "|".join(addresses), lambda found: addresses[found[0]], Path(volume["source"]).read_text()
                )
                (folder / Path(target).name).write_text(text)
        self.webhook = self.enter_context(Program(sys.executable, folder / "webhook.py", "127.0.0.1", ports["webhook"]))
        for name, program in ("alertmanager", "prometheus-alertmanager"), ("prometheus", "prometheus"):
            flags = [re.sub("=(/etc/[a-z]+)?/", f"={folder}/", flag) for flag in services[name]["command"]]
            self.enter_context(Program(program, *flags, f"--web.listen-address=127.0.0.1:{ports[name]}"))
        self.api = f"http://127.0.0.1:{ports['prometheus']}/api/v1"
        until(lambda: fetch(f"{self.api}/rules")[0] == 200)
        return self

    def ask(self, endpoint, query, **more):
        query = re.sub(r"\$(\w+)", lambda found: VARIABLES[found[1]], query)
        status, body = fetch(f"{self.api}/{endpoint}?{urllib.parse.urlencode({'query': query, **more})}")
        assert status == 200, (query, body)
        return json.loads(body)["data"]

    def alerts(self, status):
        return set(re.findall(rf"(?m)^{status} (\w+)", self.webhook.output))


@pytest.mark.timeout(720)
def test_the_demo_tells_the_whole_story(tmp_path, sink):
    with Stack() as stack, Stack() as control:
        (tmp_path / "control").mkdir()
        began = time.time()
        stack.start(tmp_path)
        control.start(tmp_path / "control", "--no-slowdown", env={"OTEL_TRACES_EXPORTER": "none"})

        def promoted():
            return stack.exporter.scrape()("cvp_model_rebuilds_total", outcome="promoted")

        until(lambda: "CvpModelCoverageDrifted" in stack.alerts("firing"), 240, 1)
        before, fired = promoted(), time.time()
        until(lambda: promoted() > before, 300, 1)  # a first challenger may lose, and the next waits a cool-down
        until(lambda: "CvpModelCoverageDrifted" in stack.alerts("resolved"), 60, 1)
        print(f"fired after {fired - began:.0f} s, resolved after {time.time() - began:.0f} s")
        assert "CvpModelDrift" in stack.alerts("firing")

        def recovered():
            scrape = stack.exporter.scrape()
            return (
                scrape("cvp_forecast_window_turns", stage="model") == 30
                and scrape("cvp_forecast_coverage_ratio", stage="model") > 0.7
            )

        until(recovered, 120, 1)
        print(f"recovered after {time.time() - began:.0f} s")
        assert control.alerts("firing") == set()
        assert control.exporter.scrape()("cvp_forecast_scored_turns_total", stage="model") > 200

        span = {"start": began, "end": time.time(), "step": 2}
        for path in (ROOT / "dashboards").glob("*.json"):
            board = json.loads(path.read_text())
            for target in [each for panel in board["panels"] for each in panel["targets"]] + board["annotations"].get(
                "list", []
            ):
                series = stack.ask("query_range", target["expr"], **span)["result"]
                assert any(value != "NaN" for each in series for _, value in each["values"]), target["expr"]
        exemplars = stack.ask("query_exemplars", "gen_ai_invoke_agent_duration_seconds_bucket", **span)
        assert exemplars[0]["exemplars"][0]["labels"]["trace_id"] in {each.trace_id.hex() for each in sink.spans}
        assert {
            rule["health"]
            for group in json.loads(fetch(f"{stack.api}/rules")[1])["data"]["groups"]
            for rule in group["rules"]
        } == {"ok"}
        lint = subprocess.run(
            ["promtool", "check", "metrics"], input=stack.exporter.get("/metrics")[1], text=True, capture_output=True
        )
        assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")


def test_the_rules_pass_their_cases():
    done = subprocess.run(
        ["promtool", "test", "rules", ROOT / "deploy/tests/rules.test.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alerts_runbook_opens_without_a_token(tmp_path):
    urls = re.findall(
        r'runbook_url: .*"http://127.0.0.1:10464(\S+)" }}(\S+)#(\w+)', (ROOT / "deploy/rules.yml").read_text()
    )
    assert len(urls) == (ROOT / "deploy/rules.yml").read_text().count("- alert:")
    with run(tmp_path, env={"CVP_TOKEN": "secret"}) as exporter:
        for base, page, anchor in urls:
            status, body = exporter.get(base + page)
            assert (status, f'<h3 id="{anchor}">' in body) == (200, True)
        assert exporter.get("/docs/../pyproject.toml")[0] != 200


def test_compose_files(tmp_path):
    for folder in "sessions", "projects", "thread-writer-locks":
        (tmp_path / folder).mkdir()
    overrides = [f"deploy/compose.{name}.yml" for name in ("real", "claude-code", "codex")]
    homes = ["DSH_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"]
    real = compose(*overrides, CVP_USER="1000:1000", **dict.fromkeys(homes, tmp_path))
    mounted_homes = {str(Path(target).parent) for target in mounts(real["exporter"])} - {"/"}
    assert mounted_homes == {real["exporter"]["environment"][name] for name in homes}
    for service in [*compose().values(), *real.values()]:
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+", service["image"])
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        bound = [volume for volume in mounts(service).values() if volume["type"] == "bind"]
        assert all(Path(volume["source"]).exists() and volume["read_only"] for volume in bound)
    assert (real["exporter"]["user"], real["exporter"]["command"]) == ("1000:1000", ["run"])
    assert mounts(real["prometheus"])["/etc/prometheus/rules.yml"]["source"] == str(ROOT / "deploy/rules.yml")
