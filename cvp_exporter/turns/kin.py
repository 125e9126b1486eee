"""Find sessions' parents and subagents, which name each other by id alone."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from cvp_exporter.events import SessionInfo

MAX_DEPTH = 8  # of subagents; a damaged log could make a session its own ancestor

T = TypeVar("T")


class Kin(Generic[T]):
    """Holds something for each of a set of sessions."""

    def __init__(self) -> None:
        self._by_id: dict[tuple[str, str | None], dict[T, SessionInfo]] = {}
        self._by_parent: dict[tuple[str, str | None], dict[T, SessionInfo]] = {}

    def add(self, session: SessionInfo, member: T) -> None:
        self._by_id.setdefault((session.agent, session.id), {})[member] = session
        if (parent := _parent(session))[1] is not None:
            self._by_parent.setdefault(parent, {})[member] = session

    def remove(self, session: SessionInfo, member: T) -> None:
        for index, name in (self._by_id, (session.agent, session.id)), (self._by_parent, _parent(session)):
            if member in index.get(name, ()):
                del index[name][member]
                if not index[name]:
                    del index[name]

    def has_relatives(self, session: SessionInfo) -> bool:
        return session.subagent or (session.agent, session.id) in self._by_parent

    def subagents(self, session: SessionInfo) -> Iterable[T]:
        return self._by_parent.get((session.agent, session.id), ())

    def parents(self, session: SessionInfo) -> Iterable[T]:
        return self._by_id.get(_parent(session), ())

    def ancestors(self, session: SessionInfo) -> Iterator[T]:
        """Nearest first."""
        for _ in range(MAX_DEPTH):
            if not (found := self._by_id.get(_parent(session))):
                return
            session = next(iter(found.values()))
            yield from list(found)


def _parent(session: SessionInfo) -> tuple[str, str | None]:
    return session.agent, session.parent_id if session.subagent and session.parent_id != session.id else None
