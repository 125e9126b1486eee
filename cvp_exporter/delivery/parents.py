"""Read subagents' parents, to link a subagent's turns to the call that started it."""

from collections.abc import Callable, Iterator

from cvp_exporter.events import Detail, SessionInfo
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.reader import LogReader
from cvp_exporter.turns.fold import Context
from cvp_exporter.turns.lineage import CallRef, Delegations

KEPT_PARENTS = 64


class _Parent:
    def __init__(self, log: LogFile) -> None:
        # Whoever reads the parent for its own spans reports its problems.
        self.reader = LogReader(log, lambda _: None, Detail.FACTS)
        self.delegations: Delegations | None = None


class Parents:
    """`locate` finds the log of a subagent's parent, given the subagent and its own log."""

    def __init__(self, locate: Callable[[SessionInfo, LogFile], LogFile | None], context: Context) -> None:
        self._locate = locate
        self._context = Context(is_first=context.is_first)
        self._known: dict[str, _Parent] = {}

    def search(self, child: SessionInfo, label: str, child_log: LogFile) -> Iterator[CallRef | None]:
        """Yields None while it reads, and last the answer."""
        if not (child.subagent and child.parent_id and (log := self._locate(child, child_log))):
            return
        parent = self._known[log.path] = self._known.pop(log.path) if log.path in self._known else _Parent(log)
        if len(self._known) > KEPT_PARENTS:
            del self._known[next(iter(self._known))]
        while (events := parent.reader.read()) is not None:
            if events and (session := parent.reader.session) is not None:
                delegations = parent.delegations = parent.delegations or Delegations(session, self._context)
                for event in events:
                    delegations.apply(event)
            yield None
        if parent.reader.rewritten:
            del self._known[log.path]
            yield from self.search(child, label, child_log)
        else:
            yield parent.delegations.find(child, label) if parent.delegations else None
