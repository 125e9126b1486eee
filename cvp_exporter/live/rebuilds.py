"""Run rebuilds in a process of their own, and switch to whichever model the registry names."""

import logging
import os
import subprocess
import sys
from enum import StrEnum

from cvp_exporter.errors import TooFewTurnsError, UserError
from cvp_exporter.live.lessons import Tutor
from cvp_exporter.settings import Settings
from cvp_exporter.store.registry import Registry
from cvp_exporter.telemetry import definitions as d
from cvp_exporter.telemetry.metrics import Metrics

NICENESS = 10  # a tenth of a busy core; at 19, a machine full of agents would never finish a rebuild
TIME_LIMIT_MS = 30 * 60_000

log = logging.getLogger(__name__)


class Result(StrEnum):
    PROMOTED = "promoted"
    REJECTED = "rejected"
    FAILED = "failed"


class Rebuilder:
    def __init__(self, settings: Settings, registry: Registry, tutor: Tutor, metrics: Metrics) -> None:
        self._settings, self._registry, self._tutor, self._metrics = settings, registry, tutor, metrics
        self._learner = tutor.learner
        self._process: subprocess.Popen[str] | None = None
        self._started_ms = 0
        self._unloadable = ""
        self._known = {entry.id for entry in registry.entries()}
        metrics.start_at_zero(d.REBUILDS, Result)
        self._follow_registry(0)
        metrics.set(d.MODEL_INFO, self._learner.model.id, self.source, value=1)

    @property
    def source(self) -> str:
        if self._learner.model is not self._registry.base:
            return "rebuilt"
        return "shipped" if self._settings.model_dir is None else "given"

    def check(self, now_ms: int, state_is_saved: bool) -> None:
        """The rebuild reads its turns from the state, so it starts only once they are there."""
        if self._process is not None:
            self._collect(self._process, now_ms)
        self._follow_registry(now_ms)
        settings, schedule = self._settings, self._learner.schedule
        enabled = settings.rebuild and settings.state_dir is not None
        self._metrics.set(d.REBUILD_PENDING, value=enabled and (schedule.since is not None or bool(self._process)))
        if enabled and state_is_saved and self._process is None and not self._tutor.warming_up:
            cool_down_ms = settings.cool_down_s * 1000 / settings.time_scale
            if turns := schedule.due(self._learner.turns, now_ms, cool_down_ms):
                self._start(turns, now_ms)

    def _start(self, turns: int, now_ms: int) -> None:
        command = [sys.executable, "-P", "-m", "cvp_exporter", "model", "rebuild", "--turns", str(turns)]
        command += ["--state-dir", str(self._settings.state_dir)]
        if self._settings.model_dir is not None:
            command += ["--model", str(self._settings.model_dir)]
        log.info("Rebuilding the model from the last %d turns", turns)
        self._started_ms = now_ms
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                creationflags=getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),
            )
            if hasattr(os, "setpriority"):
                os.setpriority(os.PRIO_PROCESS, self._process.pid, NICENESS)
        except OSError as error:
            if self._process is None:
                self._finish(Result.FAILED, str(error.strerror), now_ms)

    def _collect(self, process: subprocess.Popen[str], now_ms: int) -> None:
        if now_ms - self._started_ms > TIME_LIMIT_MS:
            process.kill()
        if process.poll() is None:
            return
        said = process.communicate()[0].strip().rpartition("\n")[2]
        self._process = None
        if process.returncode not in (0, TooFewTurnsError.exit_status):
            self._finish(Result.FAILED, said or f"exit status {process.returncode}", now_ms)
        elif self._registry.current_id() == self._learner.model.id:
            self._finish(Result.REJECTED, said, now_ms)

    def _finish(self, result: Result, said: str, now_ms: int) -> None:
        self._learner.schedule.attempted(self._learner.turns, now_ms)
        self._tutor.changed = True
        self._metrics.add(d.REBUILDS, result)
        log.log(logging.ERROR if result is Result.FAILED else logging.INFO, "Rebuild %s: %s", result, said)

    def _follow_registry(self, now_ms: int) -> None:
        wanted = self._registry.current_id()
        if wanted in (self._learner.model.id, self._unloadable) or self._process is not None:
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
        self._learner.schedule.last_attempt_ms = max(now_ms, self._learner.schedule.last_attempt_ms)
        self._tutor.changed = True
        self._metrics.set(d.MODEL_INFO, model.id, self.source, value=1)
        if wanted not in self._known and model is not self._registry.base:
            self._known.add(wanted)
            self._metrics.add(d.REBUILDS, Result.PROMOTED)
        log.info("Now using the %s model %s", self.source, model.id)

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
