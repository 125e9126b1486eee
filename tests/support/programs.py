"""Run the real command, and other servers, as a user would."""

import atexit
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

COMMAND = [sys.executable, "-m", "cvp_exporter"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_INHERITED = dict(os.environ)
_SCRATCH = tempfile.TemporaryDirectory(prefix="cvp-user-")
atexit.register(_SCRATCH.cleanup)


def environment(changes=None):
    """No program under test may reach the developer's own homes. A value of None removes a variable."""
    homes = {name: str(Path(_SCRATCH.name, name.lower())) for name in ("DSH_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME")}
    # A test may have pointed one at a temporary folder of its own.
    own = {
        name: os.environ[name] for name in homes if os.environ.get(name) != _INHERITED.get(name) and name in os.environ
    }
    merged = dict(os.environ) | {"HOME": _SCRATCH.name, "XDG_CONFIG_HOME": None} | homes | own | (changes or {})
    return {name: os.fspath(value) for name, value in merged.items() if value is not None}


def cvp(*arguments, env=None, check=True, **more):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], env=environment(env), capture_output=True, text=True, **more
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not (check and done.returncode), done.stderr
    return done


def until(probe, timeout=30, pause=0.05):
    """The first true value of `probe`. A server that is not up yet counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(OSError):
            if found := probe():
                return found
        assert time.monotonic() < deadline, f"still waiting after {timeout} s"
        time.sleep(pause)


def fetch(url, headers=None, method="GET", opener=_DIRECT):
    try:
        with opener.open(urllib.request.Request(url, headers=headers or {}, method=method), timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def all(self, name, /, **labels):
        return [sample for sample in self.samples if sample.name == name and labels.items() <= sample.labels.items()]

    def __call__(self, name, /, **labels):
        """The sum of the matching samples, or None if there are none."""
        return sum(sample.value for sample in found) if (found := self.all(name, **labels)) else None


class Program:
    def __init__(self, *command, env=None, **more):
        self._folder = tempfile.TemporaryDirectory()
        self._output = Path(self._folder.name, "output")
        with self._output.open("wb") as file:
            self.process = subprocess.Popen(
                list(map(str, command)), env=environment(env), stdout=file, stderr=file, **more
            )

    @property
    def output(self):
        return self._output.read_text()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(10)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
            print(self.output[-5000:])
        finally:
            self._folder.cleanup()


class Exporter(Program):
    """`cvp-exporter run` or `demo`, on a free loopback port."""

    def __init__(self, *arguments, env=None, command=COMMAND, wait=True, **more):
        super().__init__(*command, *arguments, env={"CVP_LISTEN": "127.0.0.1:0"} | (env or {}), **more)
        try:
            if wait:
                self.url = until(self._announced, pause=0.01)
                until(lambda: self.url.startswith("https") or self.get("/readyz")[0] == 200, pause=0.01)
        except BaseException:
            self.__exit__()
            raise

    def _announced(self):
        assert self.process.poll() is None, self.output
        return (found := re.search(r"Live page: (\S+)/", self.output)) and found[1]

    def get(self, path, **headers):
        return fetch(self.url + path, headers)

    def json(self, path):
        return json.loads(self.get(path)[1])

    def scrape(self):
        return Scrape(self.get("/metrics")[1])


def run(folder, *arguments, **more):
    return Exporter("run", folder / "dsh", "--state-dir", folder / "state", *arguments, **more)
