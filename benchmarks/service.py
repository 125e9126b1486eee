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
from cvp_exporter.demo.agent import Agent, frame
from tests.support.browser import chromium
from tests.support.programs import Exporter, cvp, until
from tests.support.sink import Local


def run(home: Path, *flags: str, **more: object) -> Exporter:
    return Exporter("run", home, "--state-dir", home.with_name(f"{home.name}-state"), "--no-rebuild", *flags, **more)


def warm(exporter: Exporter) -> Exporter:
    until(lambda: exporter.scrape()("cvp_warming_up") == 0, 300, 0.5)
    return exporter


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
    agent = Agent(Random(2), "project", wall_clock() - 60 * homes.DAY_MS)
    tenth = homes.body(agent, 1150), agent.turns
    whole = tenth[0] + homes.body(agent, 9 * 1150), agent.turns
    for name, steps, earlier in (
        ("5 steps", 5, (b"", 0)),
        ("10,000 steps", 10_000, (b"", 0)),
        ("5 steps", 5, tenth),
        ("5 steps", 5, whole),
    ):
        session = homes.Running(home := folder / f"{steps}-{earlier[1]}", 0, steps, *earlier)
        began = time.perf_counter()
        with run(home) as exporter:
            ready_s = time.perf_counter() - began
            delay_s(warm(exporter), session)
            until(lambda: exporter.scrape()("cvp_span_export_backlog_logs") == 0, 120, 1.1)
            time.sleep(1.5)
            until(lambda: exporter.scrape()("cvp_span_export_backlog_logs") == 0, 120, 1.1)
            before = cpu_s(exporter)
            for _ in range(100):
                session.append_step()
                time.sleep(0.08)
            spent_ms = (cpu_s(exporter) - before) * 1000 / 100
            cost = f"{spent_ms:.1f} ms of CPU; ready in {ready_s:.1f} s, {megabytes(exporter):.0f} MB"
        report(f"One more step: turn of {name}, log of {rivals.only_zstd(home) / 1e6:,.1f} MB", cost)


def start(folder: Path) -> None:
    def ready_s(home: Path, first: bool) -> float:
        if first:
            shutil.rmtree(home.with_name(f"{home.name}-state"), ignore_errors=True)
        began = time.perf_counter()
        with run(home) as exporter:
            took = time.perf_counter() - began
            if not first:
                warm(exporter)
        return took

    (empty := folder / "empty").mkdir()
    for name, old in ("written over 50 days", True), ("all just copied", False):
        home = homes.history(folder / name, 10_000, 3, old_files=old)
        for which, first in ("First start", True), ("Restart", False):
            times = [(ready_s(empty, first), ready_s(home, first)) for _ in range(5)]
            bare, full = np.min(times[not first :], axis=0)
            report(f"{which} to `/readyz`, 10,000 sessions {name}", f"{full:.2f} s: {full / bare:.2f}× an empty home")


def idle(folder: Path) -> None:
    home = homes.history(folder / "dsh", 10_000, 3)
    dormant = [homes.Running(home, seed) for seed in range(8)]
    for mode, flags in ("file events", []), ("polling", ["--poll"]):
        for session in dormant:
            os.utime(session.path, (time.time() - 3 * 86400,) * 2)
        with warm(run(home, *flags)) as exporter:
            time.sleep(5)
            before = cpu_s(exporter)
            time.sleep(45)
            share = (cpu_s(exporter) - before) / 45
            woken = max(delay_s(exporter, session) for session in dormant)
        report(
            f"Idle beside 10,000 sessions, {mode}", f"{share:.2%} of a core; a dormant one shows within {woken:.1f} s"
        )


def crowd(folder: Path) -> None:
    home = homes.history(folder / "dsh", 10_000, 3)
    for seed in range(1000):
        homes.Running(home, seed)
    with (
        Local(lambda *_: (200, {}, b"")) as sink,
        warm(run(home, env={"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url})) as exporter,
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
                agent = Agent(Random(number), "project", wall_clock())
                homes.put(home, agent, _short_turns(agent.now_ms, 20), number)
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
            "Memory with 10,000 sessions and 1,000 live turns",
            f"{sizes[0]:.0f} MB; after each 25,000 more turns {later}",
        )


def _short_turns(start_ms: int, count: int) -> bytes:
    rows = []
    for turn in range(1, count + 1):
        at, place = start_ms + 20_000 * turn, {"turn": turn, "step": 1}
        reply = place | {"message": {"content": [{"type": "text", "text": "Done."}]}, "usage": {"inputTokens": 9}}
        steps = ("turn/start", 0, place), ("step/start", 0, place), ("assistant/message", 6000 + at % 9000, reply)
        steps += (("turn/end", 6000 + at % 9000, place | {"reason": {"kind": "completed"}}),)
        rows += [
            {"type": kind, "seq": len(rows) + n, "time": at + later, "data": data}
            for n, (kind, later, data) in enumerate(steps)
        ]
    return frame(rows)
