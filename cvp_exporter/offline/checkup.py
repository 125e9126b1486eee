"""Check a set-up. Nothing here changes it."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from cvp_exporter.errors import UserError
from cvp_exporter.forecast.model import Model
from cvp_exporter.settings import Settings
from cvp_exporter.sources.dsh.homes import LogFile, find_logs, root_of
from cvp_exporter.sources.dsh.liveness import Liveness
from cvp_exporter.sources.dsh.reader import LogReader
from cvp_exporter.sources.problems import Problem, ProblemKind
from cvp_exporter.sources.stored import identify
from cvp_exporter.sources.watcher import Watcher
from cvp_exporter.store import database
from cvp_exporter.store.registry import Registry
from cvp_exporter.store.state import State
from cvp_exporter.telemetry import environment
from cvp_exporter.telemetry.otlp import OtlpBackend, Verdict

FULL_READ_BYTES = 50 << 20  # of the newest logs; of the rest, only the header is read
MAX_LISTED = 10

_DAMAGE = "The rest of the log is still read. Restore it from a backup, or move it out of the home."
_FIXES = {
    ProblemKind.UNREADABLE: "Run as the user who runs dsh: its logs are private (mode 0600).",
    ProblemKind.BAD_HEADER: "Restore the log from a backup, or move it out of the home.",
    ProblemKind.NEWER_VERSION: "Upgrade cvp-exporter.",
}


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"


class Finding(Struct, frozen=True):
    level: Level
    topic: str
    fact: str
    fix: str = ""


def check(settings: Settings) -> Iterator[Finding]:
    liveness = Liveness(settings.locks)
    for home in settings.homes:
        yield from _check_home(home, liveness)
    yield _check_watching([root_of(home) for home in settings.homes if home.exists()])
    try:
        model = Model.load(settings.model_dir)
        yield Finding(Level.OK, "model", f"{model.id}, fitted on {model.manifest.provenance.turns} turns")
        if settings.state_dir is not None:
            yield _check_state(settings.state_dir, model)
    except UserError as error:
        yield Finding(Level.FAIL, "model", str(error), "Leave out --model, or install cvp-exporter again.")
    yield _check_backend()


def _check_home(home: Path, liveness: Liveness) -> Iterator[Finding]:
    if not home.exists():
        yield Finding(Level.FAIL, "home", f"{home} does not exist", "Run dsh once, set DSH_HOME, or name the home.")
        return
    problems: list[Problem] = []
    logs = sorted(find_logs([home], problems.append), key=lambda log: -log.mtime_ns)
    versions, budget = Counter[int](), FULL_READ_BYTES
    for log in logs:
        if (reader := identify(log.path, problems.append)).session is not None:
            versions[reader.version] += 1
            if (budget := budget - log.size) >= 0:
                for _ in LogReader(log.path, problems.append):
                    pass
    if versions:
        formats = ", ".join(f"{count} in format v{version}" for version, count in sorted(versions.items()))
        yield Finding(Level.OK, "home", f"{home}: {versions.total()} sessions ({formats})")
        yield _check_locks(logs, liveness)
    elif not problems:
        yield Finding(Level.WARN, "home", f"{home} holds no session logs", "Run a turn in dsh, or name another home.")
    distinct = list({(problem.path, problem.kind): problem for problem in reversed(problems)}.values())
    distinct.sort(key=lambda problem: problem.kind is ProblemKind.NEWER_VERSION)
    for problem in distinct[:MAX_LISTED]:
        level = Level.WARN if problem.kind is ProblemKind.NEWER_VERSION else Level.FAIL
        yield Finding(level, "log", str(problem), _FIXES.get(problem.kind, _DAMAGE))
    if len(distinct) > MAX_LISTED:
        yield Finding(Level.WARN, "log", f"{len(distinct) - MAX_LISTED} more problems", "Fix these, and check again.")


def _check_locks(logs: list[LogFile], liveness: Liveness) -> Finding:
    held = sum(map(liveness.is_held, logs))
    if held or liveness.sees_all_locks(logs[0].folder):
        return Finding(Level.OK, "locks", f"visible, {held} held: a killed dsh is noticed within seconds")
    return Finding(
        Level.WARN,
        "locks",
        "not visible: a killed dsh's turn shows as stalled, and is closed after 24 hours",
        "This needs Linux. In a container share the host's PID namespace, or, if dsh runs in the same one, use "
        "--locks trust.",
    )


def _check_watching(roots: list[str]) -> Finding:
    watcher = Watcher(lambda _: None)
    watcher.watch(roots)
    time.sleep(0.2)
    works = watcher.active
    watcher.stop()
    if works:
        return Finding(Level.OK, "watching", "file events, and polling every second for mounts that raise none")
    fix = "On Linux, raise fs.inotify.max_user_watches." if roots else "File events start once a home exists."
    return Finding(Level.WARN, "watching", "polling only: gauges can be a second late", fix)


def _check_state(folder: Path, base: Model) -> Finding:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding(Level.FAIL, "state", f"{existing} is not a writable folder", "Name another --state-dir.")
    if not (folder / database.FILE_NAME).exists():
        return Finding(Level.OK, "state", f"none yet; `run` creates it in {folder}")
    try:
        with database.opened(folder, read_only=True) as db:
            database.check(db)
            learner, registry = State(db).learner, Registry(db, folder, base)
            model = registry.load(registry.current_id())
    except UserError as error:
        return Finding(Level.FAIL, "state", str(error), "For a damaged model, run `cvp-exporter model rollback`.")
    return Finding(Level.OK, "state", f"{folder}: {learner.turns if learner else 0} turns learned, model {model.id}")


def _check_backend() -> Finding:
    if not environment.sends_spans():
        return Finding(Level.OK, "otlp", "no endpoint, so no spans are sent (set OTEL_EXPORTER_OTLP_ENDPOINT)")
    try:
        backend = OtlpBackend(timeout_s=2)
    except UserError as error:
        return Finding(Level.FAIL, "otlp", str(error), "Correct the OTEL_* variables.")
    answer = backend.send([])
    backend.close()
    if answer.verdict is Verdict.ACCEPTED:
        return Finding(Level.OK, "otlp", "the endpoint accepts requests")
    if answer.verdict is Verdict.INVALID:
        fix = "Some backends refuse only empty requests. If spans do not arrive, check the protocol and the port."
        return Finding(Level.WARN, "otlp", f"the endpoint refused an empty request ({answer.detail})", fix)
    fix = "Start the backend, or correct the endpoint: HTTP is usually on port 4318 and gRPC on 4317."
    if answer.verdict is Verdict.MISCONFIGURED:
        fix = "Check the token in OTEL_EXPORTER_OTLP_HEADERS, and the endpoint's path."
    return Finding(Level.FAIL, "otlp", f"the endpoint does not accept requests ({answer.detail})", fix)
