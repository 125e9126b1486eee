"""Follow the logs that have something new, session by session."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from cvp_exporter.events import Event, SessionInfo
from cvp_exporter.sources.catalog import Catalog
from cvp_exporter.sources.dsh.homes import LogFile
from cvp_exporter.sources.dsh.liveness import Liveness
from cvp_exporter.sources.dsh.reader import LogReader, Position
from cvp_exporter.sources.problems import Report
from cvp_exporter.turns.fold import SessionFold

MAX_IDLE_SESSIONS = 500  # one that is dropped and then resumed is folded again from its start
GONE_MS = 5000  # a log that vanishes for this long was deleted, not moved
RETRY_MS = 10_000  # for a file that could not be read


class Folding(Protocol):
    @property
    def fold(self) -> SessionFold: ...


S = TypeVar("S", bound=Folding)


class Followed(Generic[S]):
    """One session, which may be on disk more than once."""

    def __init__(self, key: str, state: S, position: Position) -> None:
        self.key = key
        self.state = state
        self.files: dict[str, tuple[LogFile, LogReader]] = {}  # by place, each as it was before its last read
        self.heard_ms = 0
        self.gone_since_ms: int | None = None
        self._position = position  # kept alive while no file is being read, so that a moved log repeats nothing


class Followers(Generic[S]):
    def __init__(
        self,
        catalog: Catalog,
        liveness: Liveness,
        report: Report,
        open_session: Callable[[SessionInfo, str], S],
        capture: bool = False,
    ) -> None:
        self.unread: dict[str, None] = {}  # places, in the order in which they changed
        self.sessions: dict[str, Followed[S]] = {}  # least recently read first
        self._catalog, self._liveness, self._report = catalog, liveness, report
        self._open_session = open_session
        self._capture = capture
        self._readers: dict[str, LogReader] = {}
        self._by_place: dict[str, Followed[S]] = {}
        self._positions: WeakValueDictionary[str, Position] = WeakValueDictionary()
        self._failed: dict[str, int | None] = {}

    def notice(self, places: Iterable[str]) -> None:
        self.unread.update(dict.fromkeys(places))

    def at(self, place: str) -> Followed[S] | None:
        return self._by_place.get(place)

    def read(self, place: str) -> tuple[Followed[S] | None, list[Event] | None]:
        """One block's events. None for the events means that the log is read to its end."""
        log, reader = self._catalog.logs.get(place), self._readers.get(place)
        if log is None:
            self._release(place)
            del self.unread[place]
            return None, None
        if reader is None or reader.path != log.path:
            reader = self._readers[place] = LogReader(log.path, self._report, self._positions, self._capture)
        events = reader.read()
        if events is None:
            del self.unread[place]
            if reader.failed:
                self._failed[place] = None
        if (info := reader.session) is None:
            if events is None:
                del self._readers[place]
            return None, events
        followed = self.sessions.pop(info.key, None)
        if followed is None:
            followed = Followed(info.key, self._open_session(info, place), self._positions[info.key])
        if (before := self._by_place.get(place)) is not None and before is not followed:
            del before.files[place]
        self.sessions[info.key] = self._by_place[place] = followed
        followed.files[place], followed.gone_since_ms = (log, reader), None
        if events is None:
            followed.heard_ms = max(followed.heard_ms, reader.last_ms)
        return followed, events

    def is_over(self, followed: Followed[S], now_ms: int) -> bool:
        """Whether the process behind this session is gone, and all that it wrote has been read."""
        if not followed.files:
            followed.gone_since_ms = followed.gone_since_ms or now_ms
            return abs(now_ms - followed.gone_since_ms) >= GONE_MS and not self.unread
        return all(
            place not in self.unread and not reader.failed and self._liveness.is_over(log, followed.heard_ms, now_ms)
            for place, (log, reader) in followed.files.items()
        )

    def with_open_turn(self) -> Iterator[Followed[S]]:
        return (followed for followed in list(self.sessions.values()) if followed.state.fold.turn is not None)

    def retry_unreadable(self, now_ms: int) -> None:
        """Mending a file's permissions changes neither its size nor its time."""
        for place, since_ms in list(self._failed.items()):
            if since_ms is None:
                self._failed[place] = now_ms
            elif abs(now_ms - since_ms) >= RETRY_MS:
                del self._failed[place]
                self.notice([place])

    def drop_idle(self, may_go: Callable[[S], bool] = lambda state: True) -> None:
        if len(self.sessions) <= MAX_IDLE_SESSIONS:
            return
        idle = [each for each in self.sessions.values() if each.state.fold.turn is None]
        for followed in idle[:-MAX_IDLE_SESSIONS]:
            if may_go(followed.state) and not any(place in self.unread for place in followed.files):
                del self.sessions[followed.key]
                self._positions.pop(followed.key, None)
                for place in list(followed.files):
                    self._release(place)

    def _release(self, place: str) -> None:
        self._readers.pop(place, None)
        if (followed := self._by_place.pop(place, None)) is not None:
            del followed.files[place]
