"""What the exporter has seen of turns, logs and its own machine. Reads see writes that are not yet committed."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import DecodeError, Struct, msgpack, structs

from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.reader import Bookmark
from cvp_exporter.store.database import read_setting
from cvp_exporter.store.digests import digest, row_id
from cvp_exporter.store.writes import Writes
from cvp_exporter.turns.state import Turn

MAX_CACHED = 10_000
KEPT_SLEEPS = 1000
PUT_TURN_MARK = "REPLACE INTO turn_marks VALUES (?, ?, ?, ?, ?, ?, ?)"


class TurnMark(Struct, frozen=True, gc=False):
    seen_ms: int | None = None  # how far it has been read while it was open
    ended_ms: int | None = None  # where it was last seen to end
    holder: str | None = None
    progress: float = 0
    waited_ms: int = 0  # for a person, with the waits that only its process or its subagents showed
    told_ms: int = -1  # how far it had ever been read by its last ending, which a log that was cut back may put earlier


class TurnMarks:
    def __init__(self, writes: Writes) -> None:
        self._writes = writes
        self._cached: dict[str, TurnMark] = {}

    def is_first(self, key: str, start_ms: int) -> bool:
        """As `fold.Context` asks it."""
        if (pending := self._writes.pending(("key", key))) is not None:
            return bool(pending[1] == start_ms)
        if found := self._writes.read("SELECT start_ms FROM turn_keys WHERE key = ?", key):
            return bool(found[0][0] == start_ms)
        self._writes.put(("key", key), "REPLACE INTO turn_keys VALUES (?, ?)", key, start_ms)
        return True

    def of(self, uid: str) -> TurnMark:
        if (mark := self._cached.get(uid)) is None:
            turn = row_id(uid)
            pending = self._writes.pending(("turn mark", turn))
            rows = [pending] if pending else self._writes.read("SELECT * FROM turn_marks WHERE turn = ?", turn)
            mark = self._cached[uid] = TurnMark(*rows[0][1:]) if rows else TurnMark()
            if len(self._cached) > MAX_CACHED:
                del self._cached[next(iter(self._cached))]
        return mark

    def change(self, uid: str, **changes: object) -> None:
        if (mark := structs.replace(before := self.of(uid), **changes)) != before:
            self._cached[uid], turn = mark, row_id(uid)
            self._writes.put(("turn mark", turn), PUT_TURN_MARK, turn, *structs.astuple(mark))

    def saw_end(self, uid: str, end_ms: int) -> None:
        ended_ms = max(end_ms, (mark := self.of(uid)).ended_ms or 0)
        self.change(uid, ended_ms=ended_ms, told_ms=max(ended_ms, mark.seen_ms or 0))

    def saw_waits(self, turn: Turn) -> None:
        if turn.waited_ms > self.of(turn.uid).waited_ms:
            self.change(turn.uid, waited_ms=turn.waited_ms)

    def less_waits(self, turn: Turn) -> Turn:
        """A turn that was folded from its log alone, without the waits that were seen while it ran."""
        if (unseen_ms := min(self.of(turn.uid).waited_ms - turn.waited_ms, turn.work_event_ms)) <= 0:
            return turn
        return structs.replace(turn, waited_ms=turn.waited_ms + unseen_ms, work_event_ms=turn.work_event_ms - unseen_ms)

    def is_behind(self, uid: str, time_ms: int) -> bool:
        """Whether the turn has been seen to end at or after this instant."""
        return (ended_ms := self.of(uid).ended_ms) is not None and time_ms <= ended_ms

    def holder_of(self, turn: Turn) -> str | None:
        return self.of(turn.uid).holder

    def saw_holder(self, turn: Turn, token: str) -> None:
        self.change(turn.uid, holder=token)


class Settled:
    """The logs that one reader has finished with."""

    def __init__(self, writes: Writes, reader: str) -> None:
        self._writes, self._reader = writes, reader

    def unsettled(self, logs: Iterable[LogFile]) -> list[LogFile]:
        known = dict(self._writes.read("SELECT place, stamp FROM settled WHERE reader = ?", self._reader))
        return [log for log in logs if not known or known.get(digest(log.place)) != _stamp(log)]

    def add(self, log: LogFile) -> None:
        values = self._reader, digest(log.place), _stamp(log)
        self._writes.put(("settled", *values[:2]), "REPLACE INTO settled VALUES (?, ?, ?)", *values)

    def clear(self) -> None:
        self._writes.put(("unsettle", self._reader), "DELETE FROM settled WHERE reader = ?", self._reader)


def _stamp(log: LogFile) -> str:
    return f"{log.size} {log.mtime_ns}"


class Reach(Struct, frozen=True, gc=False):
    """How far a log reached. Without a fingerprint, only its last stamp is known."""

    last_ms: int
    size: int = 0
    fingerprint: bytes = b""


class Baseline:
    """How far each log reached when its agent was first watched."""

    def __init__(self, writes: Writes) -> None:
        self._writes = writes
        self.agents: list[str] = []
        with suppress(DecodeError):
            self.agents = read_setting(writes.db, "watched_agents", list[str]) or []

    def take(self, agents: Iterable[str], reaches: dict[str, Reach]) -> None:
        """`reaches` is by the logs' names."""
        for name, reach in reaches.items():
            values = digest(name), *structs.astuple(reach)
            self._writes.put(("baseline", name), "REPLACE INTO baseline VALUES (?, ?, ?, ?)", *values)
        self.agents = sorted({*self.agents, *agents})
        self._writes.put("agents", "REPLACE INTO settings VALUES ('watched_agents', ?)", msgpack.encode(self.agents))

    def of(self, log: LogFile) -> Reach | None:
        pending = self._writes.pending(("baseline", log.name))
        rows = [pending] if pending else self._writes.read("SELECT * FROM baseline WHERE name = ?", digest(log.name))
        return Reach(*rows[0][1:]) if rows else None


class Sleeps(list[tuple[int, int]]):
    def __init__(self, writes: Writes) -> None:
        super().__init__(writes.read(f"SELECT * FROM sleeps ORDER BY rowid DESC LIMIT {KEPT_SLEEPS}")[::-1])
        self._writes = writes

    def add(self, start_ms: int, end_ms: int) -> None:
        self[:] = [*self[1 - KEPT_SLEEPS :], (start_ms, end_ms)]
        self._writes.put(("sleep", start_ms), "INSERT INTO sleeps VALUES (?, ?)", start_ms, end_ms)


class Bookmarks:
    """Where one reader can take up large logs."""

    def __init__(self, writes: Writes, reader: str) -> None:
        self._writes, self._reader = writes, reader

    def of(self, log: LogFile) -> Bookmark | None:
        for (blob,) in self._writes.read("SELECT bookmark FROM bookmarks WHERE place = ?", self._key(log)):
            with suppress(DecodeError):  # it is only a short cut
                return msgpack.decode(blob, type=Bookmark)
        return None

    def keep(self, log: LogFile, bookmark: Bookmark) -> None:
        key = self._key(log)
        self._writes.put(("bookmark", key), "REPLACE INTO bookmarks VALUES (?, ?)", key, msgpack.encode(bookmark))

    def _key(self, log: LogFile) -> str:
        return f"{self._reader} {digest(log.path)}"
