"""Run rebuilds in a process of their own, and switch to whichever model the registry names."""

import logging
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from cvp_exporter.errors import TooFewTurnsError, UserError
from cvp_exporter.learning.learner import Learner
from cvp_exporter.learning.policy import Order
from cvp_exporter.learning.trial import Finding, Result, Trial
from cvp_exporter.settings import Settings
from cvp_exporter.store.registry import Registry
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics

NICENESS = 10  # a tenth of a busy core; at 19, a machine full of agents would never finish a rebuild
TIME_LIMIT_S = 30 * 60

log = logging.getLogger(__name__)


class _Child(Struct, frozen=True):
    order: Order
    process: "subprocess.Popen[str]"
    started_s: float


class Rebuilds:
    """The cool-down and the time limit go by `monotonic`, so a jump of the wall clock moves neither."""

    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        learner: Learner,
        metrics: Metrics,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._registry, self._learner, self._metrics = settings, registry, learner, metrics
        self._monotonic, self._checked_s = monotonic, monotonic()
        self._enabled = settings.rebuild and settings.state_dir is not None
        self._child: _Child | None = None
        self._changed = False
        self._unloadable = ""
        self._known = {entry.id for entry in registry.entries()}
        metrics.start_at_zero(d.REBUILDS, Result)
        self._follow_registry()
        metrics.set(d.MODEL_INFO, learner.model.id, self.source, value=1)

    @property
    def source(self) -> str:
        if self._learner.model.id != self._registry.base.id:
            return "rebuilt"
        return "shipped" if self._settings.model_dir is None else "given"

    def check(self, now_ms: int, may_start: bool) -> bool:
        """True if the learner changed. A rebuild reads its turns from the state: `may_start` once they are there."""
        policy, now_s = self._learner.policy, self._monotonic()
        policy.rest(now_s - self._checked_s)
        self._checked_s = now_s
        if self._child is not None:
            self._collect(self._child, now_ms)
        if self._child is None:
            self._follow_registry()
            if self._enabled and may_start and (order := policy.due(self._settings.cool_down_s)):
                self._start(order, now_ms)
        self._metrics.set(d.REBUILD_PENDING, value=self._enabled and policy.pending)
        changed, self._changed = self._changed, False
        return changed

    def _start(self, order: Order, now_ms: int) -> None:
        command = [sys.executable, "-P", "-m", "cvp_exporter", "model", "rebuild", "--turns", str(order.turns)]
        command += ["--cause", order.cause, "--state-dir", str(self._settings.state_dir)]
        if self._settings.model_dir is not None:
            command += ["--model", str(self._settings.model_dir)]
        log.info("Rebuilding the model from the last %d turns", min(order.turns, len(self._learner.examples)))
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                creationflags=getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),
            )
        except OSError as error:
            self._fail(order, str(error.strerror), now_ms)
            return
        self._child = _Child(order, process, self._checked_s)
        if hasattr(os, "setpriority"):
            with suppress(OSError):  # it has ended already
                os.setpriority(os.PRIO_PROCESS, process.pid, NICENESS)

    def _collect(self, child: _Child, now_ms: int) -> None:
        process = child.process
        if self._checked_s - child.started_s > TIME_LIMIT_S:
            process.kill()
        if process.poll() is None:
            return
        said = process.communicate()[0].strip().rpartition("\n")[2]
        self._child = None
        if process.returncode not in (0, TooFewTurnsError.exit_status):
            self._fail(child.order, said or f"exit status {process.returncode}", now_ms)
            return
        finding = next((record.trial.finding for record in self._registry.trials()), None)
        self._learner.policy.tried(child.order, drift_is_over=finding is Finding.NO_NEED)
        self._changed = True
        if self._registry.current_id() == self._learner.model.id:
            self._metrics.add(d.REBUILDS, Result.REJECTED)
        log.info("Rebuild: %s", said)

    def _fail(self, order: Order, cause: str, now_ms: int) -> None:
        self._learner.policy.tried(order)
        self._changed = True
        self._metrics.add(d.REBUILDS, Result.FAILED)
        log.error("Rebuild failed: %s", cause)
        with suppress(sqlite3.Error):  # a full disk may be why it failed
            self._registry.record(Trial(Finding.FAILED, order.turns), order.cause, now_ms)

    def _follow_registry(self) -> None:
        wanted = self._registry.current_id()
        if wanted in (self._learner.model.id, self._unloadable):
            return
        try:
            model = self._registry.load(wanted)
        except UserError as error:
            self._unloadable = wanted
            self._metrics.add(d.REBUILDS, Result.FAILED)
            log.error("Keeping model %s. %s", self._learner.model.id, error)
            return
        self._metrics.remove(d.MODEL_INFO, self._learner.model.id, self.source)
        self._learner.adopt(model)
        self._changed = True
        self._metrics.set(d.MODEL_INFO, model.id, self.source, value=1)
        if wanted not in self._known and model is not self._registry.base:
            self._known.add(wanted)
            self._metrics.add(d.REBUILDS, Result.PROMOTED)
        log.info("Now using the %s model %s", self.source, model.id)

    def stop(self) -> None:
        if self._child is not None:
            self._child.process.kill()
            self._child.process.communicate()
