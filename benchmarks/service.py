"""The speed and footprint of `cvp-exporter run`."""

import http.client
import os
import shutil
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import prometheus_client as prom
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import homes, rivals
from benchmarks.timing import best, report, seconds
from cvp_exporter.clock import wall_clock
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.dsh.writer import frame
from tests.support.browser import chromium
from tests.support.programs import Exporter, cvp, until
from tests.support.sink import Local


def run(home: Path, *more: object, **options: object) -> Exporter:
    """`more` are further homes, and flags."""
    return Exporter("run", home, *more, "--state-dir", state_of(home), "--no-rebuild", **options)


def state_of(home: Path) -> Path:
    return home.with_name(f"{home.name}-state")


def warm(exporter: Exporter) -> Exporter:
    until(lambda: exporter.scrape()("cvp_warming_up") == 0, 300, 0.5)
    return exporter


def rested(exporter: Exporter) -> Exporter:
    """Once it has also added all logs to the history."""

    def is_idle() -> bool:
        before = cpu_s(exporter)
        time.sleep(1.5)
        return cpu_s(exporter) - before < 0.4

    until(lambda: is_idle() and is_idle(), 600, 0)
    return exporter


def three_homes(folder: Path) -> list[Path]:
    return [homes.history(folder / agent, 3334, 1, agent=agent) for agent in SOURCES]


def cpu_s(exporter: Exporter) -> float:
    return sum(psutil.Process(exporter.process.pid).cpu_times()[:2])


def megabytes(exporter: Exporter) -> float:
    return psutil.Process(exporter.process.pid).memory_info().rss / 1e6


def delay_s(exporter: Exporter, session: homes.Running) -> float:
    written = session.append_step()
    series = f'cvp_turn_steps{{session="{session.id}",workspace="project"}} {session.steps}.0'
    until(lambda: series in exporter.get("/metrics")[1], 60, 0.002)
    return time.perf_counter() - written


def latency(folder: Path) -> None:
    random = Random(0)
    for mode, flags, count in ("file events", [], 300), ("polling", ["--poll"], 100):
        sessions = [homes.Running(home := folder / mode, seed) for seed in range(100)]
        with warm(run(home, *flags)) as exporter:
            delays = [
                time.sleep(random.uniform(0, 0.15)) or delay_s(exporter, random.choice(sessions)) for _ in range(count)
            ]
        median, p99 = 1000 * np.quantile(delays, [0.5, 0.99])
        report(f"Append to changed gauge, 100 live turns, {mode}", f"median {median:.0f} ms, p99 {p99:.0f} ms")


def append_cost(folder: Path) -> None:
    for steps, earlier_turns in (5, 0), (10_000, 0), (5, 1150), (5, 11_500):
        session = homes.Running(home := folder / f"{steps}-{earlier_turns}", 0, steps, earlier_turns)
        began = time.perf_counter()
        with run(home) as exporter:
            first_s = time.perf_counter() - began
            delay_s(rested(exporter), session)
            before = cpu_s(rested(exporter))
            for _ in range(100):
                session.append_step()
                time.sleep(0.08)
            spent_ms, size = (cpu_s(exporter) - before) * 1000 / 100, megabytes(exporter)
        began = time.perf_counter()
        with run(home) as exporter:
            again_s = time.perf_counter() - began
            assert exporter.scrape()("cvp_turn_steps") == session.steps
        report(
            f"Turn of {steps:,} steps in a log of {rivals.only_zstd(home) / 1e6:,.1f} MB",
            f"a step {spent_ms:.1f} ms of CPU; first start {first_s:.1f} s, restart {again_s:.1f} s; {size:.0f} MB",
        )


def start(folder: Path) -> None:
    def ready_s(home: Path, first: bool) -> float:
        if first:
            shutil.rmtree(state_of(home), ignore_errors=True)
        began = time.perf_counter()
        with run(home):
            return time.perf_counter() - began

    (empty := folder / "empty").mkdir()
    for agent, old in [("dsh", True), *((agent, False) for agent in SOURCES)]:
        home = homes.history(folder / "home", 10_000, 1, old_files=old, agent=agent)
        ratios = []
        for first in True, False:
            bare, full = np.min([(ready_s(empty, first), ready_s(home, first)) for _ in range(4)], axis=0)
            ratios.append(f"{'first' if first else 'restart'} {full:.2f} s, {full / bare:.2f}×")
        age = "written over 50 days" if old else "all touched today"
        report(f"Start to `/readyz`, 10,000 {agent} sessions {age}", f"{'; '.join(ratios)} an empty home")
        shutil.rmtree(home)


def idle(folder: Path) -> None:
    home, *others = three_homes(folder)
    dormant = [homes.Running(home, seed) for seed in range(8)]
    for mode, flags in ("file events", []), ("polling", ["--poll"]):
        for session in dormant:
            os.utime(session.path, (time.time() - 3 * 86400,) * 2)
        with rested(run(home, *others, *flags)) as exporter:
            time.sleep(5)
            before = cpu_s(exporter)
            time.sleep(60)
            share = (cpu_s(exporter) - before) / 60
            woken = max(delay_s(exporter, session) for session in dormant)
        report(
            f"Idle beside 10,000 sessions of three agents, {mode}",
            f"{share:.2%} of a core; a dormant one shows within {woken:.1f} s",
        )


def crowd(folder: Path) -> None:
    home, *others = all_homes = three_homes(folder)
    for seed in range(1000):
        homes.Running(all_homes[seed % 3], seed, agent=list(SOURCES)[seed % 3])
    with (
        Local(lambda *_: (200, {}, b"")) as sink,
        rested(run(home, *others, env={"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url})) as exporter,
    ):
        families = list(text_string_to_metric_families(exporter.get("/metrics")[1]))
        registry = prom.CollectorRegistry()
        registry.register(type("Constants", (), {"collect": lambda _: families})())
        with closing(http.client.HTTPConnection(exporter.url[7:])) as connection:

            def get(path: str) -> None:
                connection.request("GET", path)
                connection.getresponse().read()

            works = partial(get, "/metrics"), partial(prom.generate_latest, registry), partial(get, "/api/sessions")
            scrape, constants, api = best(*works, rounds=20)
        report("Scrape with 1,000 live turns", f"{scrape * 1000:.0f} ms: {scrape / constants:.2f}× rendering constants")
        with chromium() as browser:
            page = browser.new_page()
            shown = seconds(
                lambda: (page.goto(exporter.url), page.locator(".session").nth(999).wait_for(state="attached"))
            )
        (top,) = best(partial(cvp, "top", "--json", "--listen", exporter.url[7:]))
        report("With those turns", f"API {api * 1000:.0f} ms, page {shown:.1f} s, `top --json` {top:.2f} s")

        sizes = [megabytes(exporter)]
        for done in range(0, 100_000, 1000):
            for number in range(done, done + 1000, 20):
                homes.put(home, f"sessions/short/s{number}/session.v4.jsonl.zstd", _short_turns(f"s{number}", 20))
            until(
                lambda done=done: (
                    f'cvp_turns_total{{reason="completed"}} {done + 1000}.0' in exporter.get("/metrics")[1]
                ),
                300,
                0.5,
            )
            if (done + 1000) % 25_000 == 0:
                sizes.append(megabytes(exporter))
        later = ", ".join(f"{size:.0f}" for size in sizes[1:])
        report(
            "Memory with 10,000 sessions of three agents and 1,000 live turns",
            f"{sizes[0]:.0f} MB; after each 25,000 more turns {later}",
        )


def _short_turns(session_id: str, count: int) -> bytes:
    start_ms = wall_clock()
    rows = [{"type": "session", "version": 4, "id": session_id, "createdAt": start_ms, "cwd": "/home/dev/project"}]
    for turn in range(1, count + 1):
        at, place = start_ms + 20_000 * turn, {"turn": turn, "step": 1}
        message = {"content": [{"type": "text", "text": "Done."}], "source": {"model": "deepseek-flash"}}
        reply = place | {"message": message, "usage": {"inputTokens": 9}}
        steps = ("turn/start", 0, place), ("step/start", 0, place), ("assistant/message", 6000 + at % 9000, reply)
        steps += (("turn/end", 6000 + at % 9000, place | {"reason": {"kind": "completed"}}),)
        rows += [
            {"type": kind, "seq": len(rows) + n, "time": at + later, "data": data}
            for n, (kind, later, data) in enumerate(steps)
        ]
    return frame(rows)


ALL = [latency, append_cost, start, idle, crowd]
