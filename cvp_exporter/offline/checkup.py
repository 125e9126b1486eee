"""Check a set-up. Nothing here changes it."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from cvp_exporter.errors import UserError
from cvp_exporter.forecast.model import Model
from cvp_exporter.offline.home_checkup import check_homes
from cvp_exporter.sources.catalog import tree_of
from cvp_exporter.sources.endings import LockMode
from cvp_exporter.sources.protocol import Finding, Level
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.watcher import Watcher
from cvp_exporter.store import database
from cvp_exporter.store.registry import Registry
from cvp_exporter.telemetry import environment
from cvp_exporter.telemetry.answers import Verdict
from cvp_exporter.telemetry.otlp import OtlpBackend
from cvp_exporter.usage.prices import Prices

WATCH_S = 0.2  # by then, a watcher that cannot start has failed


def check(
    selection: Selection, *, locks: LockMode, state_dir: Path, model_dir: Path | None, price_file: Path | None
) -> Iterator[Finding]:
    yield from check_homes(selection, locks)
    yield _check_watching(selection)
    try:
        model = Model.load(model_dir)
        yield Finding(Level.OK, "model", f"{model.id}, fitted on {model.manifest.provenance.turns} turns")
        yield _check_state(state_dir, model)
    except UserError as error:
        yield Finding(Level.FAIL, "model", str(error), "Leave out --model, or install cvp-exporter again.")
    if price_file is not None:
        yield _check_prices(price_file)
    yield _check_backend()


def _check_watching(selection: Selection) -> Finding:
    (tree := tree_of(selection, lambda _: None)).follow_links()
    watcher = Watcher(lambda _: None)
    watcher.watch(roots := tree.roots())
    time.sleep(WATCH_S if roots else 0)
    active, complete = watcher.active, watcher.complete
    watcher.stop()
    if active:
        mount = "" if complete else ", and polling every second for a mount that may raise none"
        return Finding(Level.OK, "watching", f"file events{mount}")
    fix = "On Linux, raise fs.inotify.max_user_watches." if roots else "File events start once a home holds logs."
    return Finding(Level.WARN, "watching", "polling only: gauges can be a second late", fix)


def _check_state(folder: Path, base: Model) -> Finding:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.exists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding(Level.FAIL, "state", f"{existing} is not a writable folder", "Name another --state-dir.")
    if not (folder / database.FILE_NAME).exists():
        return Finding(Level.OK, "state", f"none yet; `run` creates it in {folder}")
    fix = "Start `cvp-exporter run`, or name another --state-dir."
    try:
        with database.opened(folder, read_only=True) as db:
            database.check(db)
            registry, fix = Registry(db, folder, base), "Run `cvp-exporter model rollback`."
            model = registry.load(registry.current_id())
    except UserError as error:
        return Finding(Level.FAIL, "state", str(error), fix)
    return Finding(Level.OK, "state", f"{folder} is sound, with model {model.id}")


def _check_prices(price_file: Path) -> Finding:
    try:
        Prices(price_file)
    except (UserError, OSError) as error:
        return Finding(Level.FAIL, "prices", str(error), "Correct the file, or leave out --prices.")
    return Finding(Level.OK, "prices", f"{price_file} overrides the list prices")


def _check_backend() -> Finding:
    try:
        if not environment.sends_spans():
            return Finding(Level.OK, "otlp", "no endpoint, so no spans are sent (set OTEL_EXPORTER_OTLP_ENDPOINT)")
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
        fix = "Correct the OTEL_* variables: the endpoint, its token or its certificate."
    return Finding(Level.FAIL, "otlp", f"the endpoint does not accept requests ({answer.detail})", fix)
