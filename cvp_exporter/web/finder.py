"""Find a session's log. Nearly all are named for it, but one that was renamed tells its session only inside."""

import time

from cvp_exporter.live.board import Board
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.stored import identify
from cvp_exporter.web.answers import RefusedError


class Finder:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._ids: dict[str, str] = {}  # by place, so that a header is read once

    def find(self, agent: str, session_id: str, deadline_s: float) -> LogFile:
        """At the deadline it refuses for now, and the next call goes on from there."""
        if (named := self._board.find_log(agent, session_id)) is not None:
            return named
        logs = self._board.logs.copy()
        self._ids = {place: id for place, id in self._ids.items() if place in logs}
        for place, log in logs.items():
            if log.agent == agent and place not in self._ids:
                if (session := identify(log, lambda problem: None).session) is None:
                    continue
                self._ids[place] = session.id
                if session.id != session_id and time.monotonic() > deadline_s:
                    raise RefusedError(503, "the log is still being looked for")
            if log.agent == agent and self._ids[place] == session_id:
                return log
        raise RefusedError(410, "the session's log is gone")
