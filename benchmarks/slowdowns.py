"""Stored sessions as they would have gone, had they run at another speed from some instant on."""

import heapq
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np
from msgspec import structs

from cvp_exporter import events as ev
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import distinct_sessions, find_logs, merged

Sessions = list[tuple[ev.SessionInfo, list[ev.Event]]]

INSTANTS = {"time_ms", "began_ms", "ended_ms", "first_chunk_ms", "since_ms"}


def read_sessions(owner: Path) -> Sessions:
    """`owner` is a home, or a folder of homes."""

    def ignore(problem) -> None:
        pass

    homes = [home for home in (owner / "claude", owner / "codex") if home.exists()] or [owner]
    logs = find_logs(Selection(homes), ignore)
    return [
        (info, [event for _, event in merged([(info, log)], ignore) if event is not None])
        for info, log in (distinct_sessions(logs, ignore) if logs else [])
    ]


def _moved(events: list[ev.Event], new_time) -> list[ev.Event]:
    def move(event):
        stamps = {name: getattr(event, name) for name in INSTANTS.intersection(event.__struct_fields__)}
        return structs.replace(event, **{name: round(new_time(ms)) for name, ms in stamps.items() if ms is not None})

    return [move(event) for event in events]


def all_scaled(sessions: Sessions, pivot_ms: int, factor: float) -> Sessions:
    return [(info, _moved(events, lambda ms: ms + max(ms - pivot_ms, 0) * (factor - 1))) for info, events in sessions]


def model_time_scaled(sessions: Sessions, pivot_ms: int, factor: float) -> Sessions:
    """Only the waits for a model's answer change. The rest of each session moves along."""

    def scale(events: list[ev.Event]) -> list[ev.Event]:
        times = np.maximum.accumulate([event.time_ms for event in events])
        thinking, running = [], set()
        for event in events:
            thinking.append(not running and isinstance(event, ev.Replied | ev.ToolStarted | ev.RequestFailed))
            if isinstance(event, ev.ToolStarted):
                running.add(event.call_id)
            elif isinstance(event, ev.ToolEnded):
                running.discard(event.call_id)
            elif isinstance(event, ev.TurnStarted):
                running.clear()
        added = np.cumsum(np.diff(times, prepend=times[0]) * (np.array(thinking) & (times > pivot_ms)) * (factor - 1))
        instants = times.astype(float)
        return _moved(events, lambda ms: ms + np.interp(ms, instants, added))

    return [(info, scale(events)) for info, events in sessions if events]


def in_order(sessions: Sessions) -> Iterator[tuple[ev.SessionInfo, ev.Event | None]]:
    streams = [
        [*((event.time_ms, info, event) for event in events), (events[-1].time_ms, info, None)]
        for info, events in sessions
        if events
    ]
    return ((info, event) for _, info, event in heapq.merge(*streams, key=itemgetter(0)))
