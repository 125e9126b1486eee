import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from cvp_exporter.forecast.model import Model
from tests.support.logs import FIXTURES
from tests.support.rig import Rig
from tests.support.sink import Sink

# A long search: FUZZ_EXAMPLES=20000 make test ARGS="-k fuzz --timeout=0"
examples = int(os.environ.get("FUZZ_EXAMPLES", 0))
settings.register_profile(
    "seeded",
    max_examples=examples or 100,
    derandomize=not examples,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the programs that we interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test may reach the developer's own logs, state or backend."""
    folder = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("OTEL_", "CVP_", "XDG_"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(folder))
        patch.setenv("DSH_HOME", str(folder / "dsh"))
        patch.setenv("CLAUDE_CONFIG_DIR", str(folder / "claude"))
        patch.setenv("CODEX_HOME", str(folder / "codex"))
        patch.setenv("CVP_STATE_DIR", str(folder / "state"))
        patch.setenv("CVP_LISTEN", "127.0.0.1:0")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def golden(request):
    def compare(name, text):
        if request.config.getoption("--update-golden"):
            (FIXTURES / name).write_text(text)
        assert text == (FIXTURES / name).read_text()

    return compare


@pytest.fixture(scope="session")
def model():
    return Model.load()


@pytest.fixture
def rig(tmp_path):
    yield (rig := Rig(tmp_path))
    rig.stop()


@pytest.fixture
def sink(monkeypatch):
    with Sink() as sink:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)
        yield sink
