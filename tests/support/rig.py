"""The service in this process, on a clock that the test moves."""

from contextlib import ExitStack
from functools import cache
from random import Random

from prometheus_client import generate_latest

from cvp_exporter.factory import Machine, Parts
from cvp_exporter.forecast.model import Model
from cvp_exporter.settings import Settings
from cvp_exporter.sources.endings import look_at_machine
from cvp_exporter.sources.selection import Selection
from cvp_exporter.store.state import open_state
from tests.support.logs import T0
from tests.support.programs import Scrape
from tests.support.sink import FakeBackend, attributes

load_model = cache(Model.load)


class Backend(FakeBackend):
    @property
    def repeats(self):
        return len(self.spans) - len({span.span_id for span in self.spans})


class Rig:
    """It is also the service's clock: `now_ms` is the wall clock, and moving it lets time pass."""

    def __init__(self, folder):
        self.home, self.state_dir = folder / "dsh", folder / "state"
        self.backend, self.now_ms, self.look = Backend(), T0, look_at_machine
        self.service = None
        self._stepped_ms = 0
        self._stack = ExitStack()

    def wall_ms(self):
        return self.now_ms

    def steady_ms(self):
        return self.now_ms - self._stepped_ms

    def beat(self):
        pass

    def start(self, at=None, homes=None, sends=True, agents=(), **settings):
        self.now_ms, self._stepped_ms = at or self.now_ms, 0
        self.state = self._stack.enter_context(open_state(self.state_dir))
        selection = Selection([self.home] if homes is None else homes, agents)
        settings = Settings(selection, self.state_dir, **{"file_events": False, "rebuild": False} | settings)
        machine = Machine(self, self.look, spawn=lambda work: work(), random=Random(0), load_model=load_model)
        self.parts = Parts(settings, self.state, machine, self.now_ms)
        self.service = self.parts.service(self.backend if sends else None)
        self.board, self.learner, self.history = self.parts.board, self.parts.learner, self.parts.history
        return self.settle().at(self.now_ms)

    def settle(self):
        while self.service.step():
            pass
        return self

    def at(self, now_ms):
        """Let time pass up to an instant, and poll once."""
        if now_ms < self.now_ms:
            self.step_clock(now_ms - self.now_ms)
        self.now_ms, self.service.watch.poll_at_ms = now_ms, 0
        return self.settle()

    def wait(self, seconds):
        """Let time pass, one poll after another."""
        for _ in range(seconds):
            self.at(self.now_ms + 1000)
        return self

    def step_clock(self, by_ms):
        """Set the wall clock. A step forward is also what sleep looks like."""
        self.now_ms += by_ms
        self._stepped_ms += by_ms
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
        return Scrape(generate_latest(self.parts.metrics.registry).decode())

    def view(self, id="s1"):
        return next((view for view in self.board.sessions() if view.id == id), None)

    def transitions(self, session=None):
        return [each for _, each in self.board.feed.after(0) if session in (None, each.session)]

    def kinds(self, session=None):
        return [str(each.kind) for each in self.transitions(session)]

    def turns(self):
        """What the backend has, as (number, how it ended), in the order of arrival."""
        spans = map(attributes, self.backend.named("invoke_agent"))
        return [(span["cvp.turn.number"], span["cvp.turn.end_reason"]) for span in spans]

    def sent_tokens(self):
        return sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in self.backend.spans)

    def stored(self):
        """The history's turns, newest first."""
        return self.history.turns(limit=1000).turns
