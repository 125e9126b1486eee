"""Run stored logs through the timeline in event time."""

from collections.abc import Callable, Iterable, Iterator

from cvp_exporter.events import SessionInfo
from cvp_exporter.learning.sessions import Session
from cvp_exporter.learning.timeline import Timeline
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
    following: dict[int, Session] = {}
    done = 0
    for index, (info, event) in enumerate(merged(sessions, report)):
        if (session := following.get(id(info))) is None:
            session = following[id(info)] = timeline.open(info)
        if event is None:
            del following[id(info)]
            done += 1
            if (turn := session.fold.turn) is not None and turn.at_rest:
                session.fold.abandon()
            elif turn is not None:
                session.log_ends_ms = turn.last_ms
        else:
            timeline.advance(event.time_ms)
            timeline.apply(session, event, wanted)
        if not index % EVENTS_PER_SLICE:
            timeline.touched.clear()
            yield done
    timeline.advance(NEVER)
    yield done
