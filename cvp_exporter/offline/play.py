"""Run stored logs through the timeline in event time."""

from collections.abc import Callable, Iterable, Iterator

from cvp_exporter.events import SessionInfo, TurnStarted
from cvp_exporter.learning.timeline import NEVER, Session, Timeline
from cvp_exporter.sources.dsh.homes import LogFile
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.stored import merged

EVENTS_PER_SLICE = 200


def play(
    timeline: Timeline,
    sessions: Iterable[tuple[SessionInfo, LogFile]],
    report: Report,
    wanted: Callable[[SessionInfo, int], bool] = lambda session, turn: True,
) -> Iterator[int]:
    """Forecast the wanted turns. Yields often, with the number of sessions done, so that a caller can pause."""
    following: dict[int, Session] = {}
    done = 0
    for index, (info, event) in enumerate(merged(sessions, report)):
        if (session := following.get(id(info))) is None:
            session = following[id(info)] = timeline.open(info)
        if event is None:
            del following[id(info)]
            done += 1
            if session.fold.turn is not None:
                session.log_ends_ms = session.fold.turn.last_ms
        else:
            timeline.advance(event.time_ms)
            timeline.apply(session, event, type(event) is TurnStarted and wanted(info, event.turn))
        if not index % EVENTS_PER_SLICE:
            timeline.touched.clear()
            yield done
    timeline.advance(NEVER)
    yield done
