"""The service in this process, on a clock that the test moves."""

import time
from contextlib import ExitStack

from opentelemetry.sdk.resources import Resource
from prometheus_client import generate_latest

from cvp_exporter.live.service import Service
from cvp_exporter.settings import Settings
from cvp_exporter.store.state import open_state
from cvp_exporter.telemetry.otlp import Answer, Verdict
from tests.support.logs import T0
from tests.support.programs import Scrape, until


class Backend:
    def __init__(self):
        self.spans, self.requests = [], 0
        self.judge = lambda spans: Verdict.ACCEPTED

    def send(self, spans):
        self.requests += 1
        if (verdict := self.judge(spans)) is Verdict.ACCEPTED:
            self.spans += spans
        return Answer(verdict, str(verdict))

    def named(self, prefix):
        return [span for span in self.spans if span.name.startswith(prefix)]

    @property
    def repeats(self):
        return len(self.spans) - len({span.context.span_id for span in self.spans})


class Rig:
    def __init__(self, folder):
        self.home, self.state_dir = folder / "dsh", folder / "state"
        self.backend, self.now_ms = Backend(), T0
        self.service = None
        self._stack = ExitStack()

    def start(self, at=None, homes=None, sends=True, **settings):
        self.now_ms = at or self.now_ms
        self.state = self._stack.enter_context(open_state(self.state_dir))
        settings = Settings(homes or [self.home], self.state_dir, **{"file_events": False, "rebuild": False} | settings)
        backend = self.backend if sends else None
        self.service = Service(settings, self.state, backend, Resource({}), lambda: self.now_ms)
        until(lambda: not self.settle().service.board.status.warming_up, pause=0.01)
        return self

    def settle(self):
        sender, more = self.service.courier.sender, True
        while more:
            requests, more = self.backend.requests, self.service.step()
            while sender is not None and sender.busy:
                time.sleep(0.0005)
            more |= self.backend.requests > requests
        return self

    def at(self, now_ms):
        """Jump to an instant, as a machine that wakes would, and let every log be polled."""
        self.now_ms = now_ms
        self.service.poll_now()
        return self.settle()

    def wait(self, seconds):
        """Let time pass, one poll after another."""
        for _ in range(seconds):
            self.at(self.now_ms + 1000)
        return self

    def stop(self):
        if self.service is not None:
            self.service.close()
        return self.kill()

    def kill(self):
        self.service = None
        self._stack.close()
        return self

    def scrape(self):
        return Scrape(generate_latest(self.service.metrics.registry).decode())

    def view(self, id="s1"):
        return next((view for view in self.service.board.sessions() if view.id == id), None)
