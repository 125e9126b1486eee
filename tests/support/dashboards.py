"""Read the dashboards as a viewer would: real Prometheus answers, presented by Grafana's data library."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from tests.support.programs import Program, fetch, free_port, until

BOARDS = Path(__file__).parents[2] / "dashboards"
VIEWER = Path(__file__).with_name("grafana")
EVERYTHING = dict.fromkeys(["job", "instance", "agent", "workspace"], ".*") | {
    "__range": "15m",
    "__rate_interval": "1m",
}


def boards():
    return {path.stem: json.loads(path.read_text()) for path in sorted(BOARDS.glob("*.json"))}


def panel(board, title):
    return next(each for each in boards()[board]["panels"] if each["title"] == title)


class Prometheus(Program):
    """On the data in `folder`, if there is any."""

    def __init__(self, folder, config=""):
        (folder / "prometheus.yml").write_text(config)
        self.address = f"127.0.0.1:{free_port()}"
        super().__init__(
            "prometheus",
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            "--storage.tsdb.retention.time=100y",
            f"--web.listen-address={self.address}",
        )

    def __enter__(self):
        try:
            until(lambda: fetch(f"http://{self.address}/-/ready")[0] == 200)
        except BaseException:
            self.__exit__()
            raise
        return self

    def ask(self, expression, time=None, **chosen):
        """An instant query, with the dashboard's variables as chosen."""
        query = re.sub(r"\$(\w+)", lambda found: (EVERYTHING | chosen)[found[1]], expression)
        status, body = fetch(f"http://{self.address}/api/v1/query?{urlencode({'query': query, 'time': time or ''})}")
        assert status == 200, (query, body)
        return sorted(json.loads(body)["data"]["result"], key=lambda series: sorted(series["metric"].items()))

    def answers(self, panel, time=None, **chosen):
        return {"panel": panel, "answers": {t["refId"]: self.ask(t["expr"], time, **chosen) for t in panel["targets"]}}


@cache
def _install():
    lock, installed = VIEWER / "package-lock.json", VIEWER / "node_modules/.package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < lock.stat().st_mtime:
        subprocess.run(["npm", "ci", "--silent", "--no-audit", "--no-fund"], cwd=VIEWER, check=True)


def view(answered_panels):
    """For each, its `text`, or a table's `columns` with their `heading`, `width` and `cells`."""
    _install()
    command = ["node", VIEWER / "view.cjs"]
    done = subprocess.run(command, input=json.dumps(answered_panels), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def as_text(title, shown):
    if "text" in shown:
        return f"{title}: {' | '.join(shown['text'])}\n"
    columns = [[column["heading"], *column["cells"]] for column in shown["columns"]]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return f"{title}:\n" + "".join(f"    {'  '.join(row).rstrip()}\n" for row in zip(*padded, strict=True))
