"""Run stored logs through the timeline in event time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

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
    paths = {info: log.path for info, log in sessions}

    @contextmanager
    def guard(session: Session) -> Iterator[None]:
        try:
            yield
        except OSError:  # such as an observer's full disk
            raise
        except Exception as error:
            report(fault(paths[session.info], error))
            timeline.drop(session)
            session.log_ends_ms = 0

    timeline.guard = guard
    return play_events(timeline, merged(sessions, report), wanted)


def play_events(
    timeline: Timeline,
    events: Iterable[tuple[SessionInfo, Event | None]],
    wanted: Callable[[Turn], bool] = lambda turn: True,
) -> Iterator[int]:
    """None follows a session's last event."""
    following: dict[int, Session] = {}
    done = 0
    for index, (info, event) in enumerate(events):
        if (session := following.get(id(info))) is None:
            session = following[id(info)] = timeline.open(info)
        try:
            if event is None:
                del following[id(info)]
                done += 1
                _end_log(session)
            elif session.log_ends_ms:
                timeline.advance(event.time_ms)
                timeline.apply(session, event, wanted)
        except Exception:
            with timeline.guard(session):  # entered only now, since that costs as much as an event
                raise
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
