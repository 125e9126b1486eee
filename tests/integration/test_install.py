import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import Exporter, until

ROOT = Path(__file__).parents[2]


@pytest.mark.integration
@pytest.mark.timeout(400)
def test_the_demo_runs_when_installed_from_a_wheel_and_from_git(tmp_path):
    def run(*command):
        subprocess.run(command, check=True, cwd=tmp_path)

    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
    run(sys.executable, "-m", "venv", "venv")
    for source in next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}":
        run("venv/bin/pip", "install", "--quiet", "--no-compile", source)
        with Exporter("demo", command=[tmp_path / "venv/bin/cvp-exporter"], cwd=tmp_path) as exporter:
            assert until(lambda: exporter.scrape()("cvp_turn_remaining_seconds")) > 0
            assert [exporter.get(path)[0] for path in ("/", "/docs/alerts.md")] == [200, 200]
            assert until(lambda: exporter.scrape()("cvp_cost_usd_total")) > 0
        run("venv/bin/pip", "uninstall", "--quiet", "--yes", "cvp-exporter")
