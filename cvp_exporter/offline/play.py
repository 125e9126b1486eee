"""Run stored logs through the timeline in event time."""

from collections.abc import Callable, Iterable, Iterator

from cvp_exporter.events import Event, SessionInfo
from cvp_exporter.learning.sessions import Session
from cvp_exporter.learning.timeline import Timeline
from cvp_exporter.sources.faults import fault
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.stored import merged
from cvp_exporter.turns.state import NEVER, Turn

EVENTS_PER_SLICE = 200


def play(
    timeline: Timeline,
    sessions: Iterable[tuple[SessionInfo, LogFile]],
    report: Report,
    wanted: Callable[[Turn], bool] = lambda turn: True,
) -> Iterator[int]:
    """Forecast the wanted turns. Yields often, with the number of sessions done, so that a caller can pause.

    Afterwards `timeline.running` is the number of turns that their logs left open.
    """
    sessions = list(sessions)
    paths = {id(info): log.path for info, log in sessions}
    return play_events(
        timeline, merged(sessions, report), wanted, lambda info, error: report(fault(paths[id(info)], error))
    )


def play_events(
    timeline: Timeline,
    events: Iterable[tuple[SessionInfo, Event | None]],
    wanted: Callable[[Turn], bool] = lambda turn: True,
    on_fault: Callable[[SessionInfo, Exception], None] | None = None,
) -> Iterator[int]:
    """None follows a session's last event. With `on_fault`, an exception costs only the rest of its session."""
    following: dict[int, Session] = {}
    faulty: set[int] = set()
    done = 0
    for index, (info, event) in enumerate(events):
        if (session := following.get(id(info))) is None:
            session = following[id(info)] = timeline.open(info)
        if event is not None:
            timeline.advance(event.time_ms)
        try:
            if event is None:
                del following[id(info)]
                done += 1
                _end_log(session)
            elif id(info) not in faulty:
                timeline.apply(session, event, wanted)
        except Exception as error:
            if on_fault is None or isinstance(error, OSError):  # such as an observer's full disk
                raise
            on_fault(info, error)
            faulty.add(id(info))
            timeline.drop(session)
        if not index % EVENTS_PER_SLICE:
            timeline.touched.clear()
            yield done
    timeline.advance(NEVER)
    yield done


def _end_log(session: Session) -> None:
    if (turn := session.fold.turn) is not None and turn.at_rest:
        session.fold.abandon()
    elif turn is not None:
        session.log_ends_ms = turn.last_ms
