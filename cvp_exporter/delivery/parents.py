"""Read subagents' parents, to link a subagent's turns to the call that started it."""

from collections.abc import Callable, Iterator

from cvp_exporter.events import SessionInfo
from cvp_exporter.sources.dsh.reader import LogReader
from cvp_exporter.turns.lineage import CallRef, Delegations

KEPT_PARENTS = 64


class Parents:
    """`locate` finds the log of a session by its id, preferring one near the given log."""

    def __init__(self, locate: Callable[[str, str], str | None]) -> None:
        self._locate = locate
        self._known: dict[str, tuple[LogReader, list[Delegations]]] = {}

    def search(self, child: SessionInfo, label: str, near: str) -> Iterator[CallRef | None]:
        """Yields None while it reads, and last the answer."""
        if not (child.subagent and child.parent_id and (path := self._locate(child.parent_id, near))):
            return
        # Whoever reads the parent for its own spans reports its problems.
        self._known.setdefault(path, (LogReader(path, lambda _: None), []))
        reader, found = self._known[path] = self._known.pop(path)
        if len(self._known) > KEPT_PARENTS:
            del self._known[next(iter(self._known))]
        while (events := reader.read()) is not None:
            if reader.session is not None and not found:
                found.append(Delegations(reader.session))
            for event in events:
                found[0].apply(event)
            yield None
        yield found[0].find(child, label) if found else None
