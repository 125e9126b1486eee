"""Wire the parts together."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random

from msgspec import DecodeError, Struct

from cvp_exporter import __version__
from cvp_exporter.clock import Clock, SystemClock
from cvp_exporter.delivery.dispatch import Dispatch
from cvp_exporter.delivery.outbox import Outbox
from cvp_exporter.delivery.route import Route
from cvp_exporter.delivery.sender import Sender, on_thread
from cvp_exporter.errors import UserError
from cvp_exporter.forecast.call_lengths import CallLengths
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Forecaster, Track
from cvp_exporter.learning.learner import CACHE_KEY, Learner, model_id_of
from cvp_exporter.learning.timeline import Observer, Timeline
from cvp_exporter.live.board import MAX_DONE, Board
from cvp_exporter.live.catch_up import CatchUp
from cvp_exporter.live.glance import Glance
from cvp_exporter.live.health import Health
from cvp_exporter.live.intake import Intake
from cvp_exporter.live.lessons import Lessons
from cvp_exporter.live.newness import Newness
from cvp_exporter.live.presenter import Presenter
from cvp_exporter.live.rebuilds import Rebuilds
from cvp_exporter.live.recorder import Recorder
from cvp_exporter.live.service import Service
from cvp_exporter.live.tracker import Tracker
from cvp_exporter.live.watch import Watch
from cvp_exporter.offline.archive import Archive
from cvp_exporter.settings import Settings
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.endings import Endings, Look, look_at_machine
from cvp_exporter.sources.problems import ProblemKind, ProblemLog
from cvp_exporter.store.history import History
from cvp_exporter.store.learned import Learned
from cvp_exporter.store.marks import Bookmarks, Sleeps, TurnMarks
from cvp_exporter.store.registry import Registry
from cvp_exporter.store.state import State, copy_of_learned
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.answers import Backend
from cvp_exporter.telemetry.metrics import Metrics
from cvp_exporter.turns.fold import Context
from cvp_exporter.usage.prices import Prices
from cvp_exporter.views.sessions import Status
from cvp_exporter.views.transitions import Feed


class Machine(Struct, frozen=True):
    """What the parts get from the outside world, besides files and the backend."""

    clock: Clock
    look: Look = look_at_machine
    spawn: Callable[[Callable[[], None]], None] = on_thread
    random: Random | None = None
    load_model: Callable[[Path | None], Model] = Model.load


class Parts:
    """All that it takes to serve running turns. `service` adds what only the exporter does."""

    def __init__(self, settings: Settings, state: State, machine: Machine, started_ms: int) -> None:
        self._settings, self._state, self._machine, self._started_ms = settings, state, machine, started_ms
        clock, writes = machine.clock, state.writes
        self.board = board = Board(clock.wall_ms, Feed(started_ms), clock.steady_ms)
        board.status = Status(version=__version__, simulated=settings.simulated, time_scale=settings.time_scale)
        self.metrics = metrics = Metrics(board.live_turns)
        metrics.start_at_zero(d.LOG_ERRORS, ProblemKind)
        writes.on_error = lambda: metrics.add(d.STATE_ERRORS)
        self._report = ProblemLog(lambda kind: metrics.add(d.LOG_ERRORS, kind))

        prices, sleeps, self._marks = Prices(settings.price_file), Sleeps(writes), TurnMarks(writes)
        self.context = Context(prices, sleeps, self._marks.is_first)
        self.history = History(writes, prices)
        for record in self.history.recent(10 * MAX_DONE):
            board.finish(record.view())

        self._registry = Registry(writes.db, settings.state_dir or Path(), machine.load_model(settings.model_dir))
        self._learned = Learned(writes, CACHE_KEY, self._registry.base.id)
        self.learner, self._lengths = self._recall()
        self._lessons = Lessons(self.learner, self._lengths, self._learned, metrics)

        self._catalog = catalog = Catalog(settings.selection, self._report)
        catalog.poll()
        board.logs, board.find_log = catalog.logs, catalog.find
        self._endings = Endings(settings.locks, self._marks, machine.look)
        self._newness = newness = Newness(clock, self._marks, sleeps, started_ms)
        timeline = Timeline(self.learner.forecaster, Observer(), context=self.context, lengths=self._lengths)
        self._presenter = Presenter(board, timeline, self.learner.forecaster, self._marks, clock, settings.show_titles)
        self._recorder = Recorder(metrics, newness, self.history, self._lessons)
        intake = Intake(
            catalog=catalog,
            endings=self._endings,
            newness=newness,
            bookmarks=Bookmarks(writes, "live"),
            clock=clock,
            report=self._report,
        )
        self._tracker = Tracker(
            intake=intake,
            endings=self._endings,
            newness=newness,
            marks=self._marks,
            timeline=timeline,
            presenter=self._presenter,
            recorder=self._recorder,
            clock=clock,
            report=self._report,
        )
        self._watch = Watch(
            catalog=catalog,
            endings=self._endings,
            newness=newness,
            intake=intake,
            tracker=self._tracker,
            recorder=self._recorder,
            presenter=self._presenter,
            board=board,
            clock=clock,
        )
        self._rebuilds = Rebuilds(settings, self._registry, self.learner, metrics, self._steady_s)
        self._health = Health(
            board=board,
            metrics=metrics,
            catalog=catalog,
            lessons=self._lessons,
            model_source=lambda: self._rebuilds.source,
            clock=clock,
        )

    def glance(self) -> Glance:
        self._lessons.caught_up()
        return Glance(self._watch, self._health)

    def service(self, backend: Backend | None) -> Service:
        settings, writes, clock, wake = self._settings, self._state.writes, self._machine.clock, threading.Event()
        if settings.estimate is not None:
            self._tracker.on_prompt = self._estimator()
        dispatch = Dispatch(
            catalog=self._catalog,
            endings=self._endings,
            context=self.context,
            writes=writes,
            marks=self._marks,
            route=None if backend is None else self._route(backend, wake),
            served=self._presenter.served,
            clock=clock,
            report=self._report,
        )
        dispatch.start(settings.selection.agent_names, self._started_ms)
        catch_up = CatchUp(
            catalog=self._catalog,
            context=self.context,
            lessons=self._lessons,
            lengths=self._lengths,
            learned=self._learned,
            newness=self._newness,
            history=self.history,
            archive=Archive(self.history, Context(sleeps=self.context.sleeps), self._report, now_ms=clock.wall_ms),
            board=self.board,
            clock=clock,
            report=self._report,
        )
        service = Service(
            watch=self._watch,
            recorder=self._recorder,
            dispatch=dispatch,
            catch_up=catch_up,
            lessons=self._lessons,
            rebuilds=self._rebuilds,
            health=self._health,
            state=self._state,
            clock=clock,
            wake=wake,
            file_events=settings.file_events,
        )
        service.on_state_restored.append(lambda: self._registry.reopen(writes.db, self.learner.model))
        return service

    def _recall(self) -> tuple[Learner, CallLengths]:
        """What was learned or, if that is of no use any more, a learner that will read the logs again."""
        if (found := self._learned.load()) is not None:
            saved, examples = found
            with suppress(DecodeError):
                model = self._registry.base
                with suppress(UserError):  # the model that the calibration belongs to; rebuilds go on from there
                    model = self._registry.load(model_id_of(saved.learner))
                (learner := self._learner(model)).restore(saved.learner, examples)
                return learner, CallLengths(saved.call_lengths)
        self._learned.clear()
        return self._learner(self._registry.base), CallLengths()

    def _learner(self, model: Model) -> Learner:
        settings = self._settings
        return Learner(
            model, Forecaster(model, settings.time_scale, settings.estimate.weight if settings.estimate else 0)
        )

    def _route(self, backend: Backend, wake: threading.Event) -> Route:
        settings, outbox = self._settings, Outbox(backend, clock=self._steady_s, random=self._machine.random)
        sender, shares_text = (
            Sender(outbox, self.metrics, wake.set, spawn=self._machine.spawn),
            settings.selection.shares_text,
        )
        return Route(outbox, sender, self._state.writes, lambda agent: settings.capture and shares_text(agent))

    def _estimator(self) -> Callable[[Track], None]:
        from cvp_exporter.live.estimator import Estimator

        assert self._settings.estimate is not None
        estimator, shares_text = Estimator(self._settings.estimate, self.metrics), self._settings.selection.shares_text
        return lambda track: estimator.ask(track) if shares_text(track.turn.session.agent) else None

    def _steady_s(self) -> float:
        return self._machine.clock.steady_ms() / 1000


@contextmanager
def look_at_logs(settings: Settings) -> Iterator[Glance]:
    """For a command that finds no exporter. It uses a copy of what one has learned, and stores nothing."""
    with closing(copy_of_learned(settings.state_dir)) as state:
        clock = SystemClock()
        yield Parts(settings, state, Machine(clock), clock.wall_ms()).glance()
