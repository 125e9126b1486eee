"""Notice which logs appear, change and vanish. Polling alone is enough; file events only make it quicker."""

import logging
import os
import time
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.problems import Report
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.tree import UNSETTLED, Scope, Tree

SWEEP_POLLS = 9  # a dormant log is looked at once in this many polls, which come every second
WATCHED_SWEEP_POLLS = 60  # where file events report changes, and the sweep only makes up for lost ones
WARM_POLLS = 1800  # a file or folder is looked at on every poll for this long after it changed
MAX_WARM = 200

log = logging.getLogger(__name__)


def default_homes(selection: Selection) -> list[tuple[str, Path]]:
    """With their agents, and whether they exist or not. There are none if the user named a home."""
    agents = () if selection.homes else selection.agent_names
    return [(agent, home) for agent in agents for home in SOURCES[agent].default_homes()]


def tree_of(selection: Selection, report: Report) -> Tree:
    """Nothing is listed until its links are followed."""
    tree = Tree(selection.agent_names, report)
    for home in selection.homes:
        tree.start_at(os.fspath(home.absolute()), Scope())
    for agent, home in default_homes(selection):
        for folder in SOURCES[agent].log_folders:
            tree.start_at(os.fspath(home.absolute() / folder), Scope(inside=True))
    return tree


def nearest(logs: Iterable[LogFile], near: str) -> LogFile | None:
    """The first of those that share most folders with a path. Two homes may each hold a session of the same id."""
    folders = set(Path(near).parents)
    return max(logs, key=lambda log: len(folders.intersection(Path(log.path).parents)), default=None)


class Catalog:
    """`logs` maps places to files, and changes are reported by place."""

    def __init__(self, selection: Selection, report: Report) -> None:
        self._tree = tree_of(selection, report)
        self.logs = self._tree.logs
        self.agents: list[str] = []  # those whose home or logs were found
        self.missing: list[Path] = []  # named homes that do not exist
        self._selection = selection
        self._unseen_homes = default_homes(selection)
        self._warm: dict[str, int] = {}  # paths, with the poll at which each cools down, oldest first
        self._sweep: list[str] = []
        self._swept = 0  # of that list
        self._polls = self._watched_polls = 0

    @property
    def roots(self) -> list[str]:
        return self._tree.roots()

    def poll(self, live: Iterable[str] = (), watched: bool = False) -> set[str]:
        """Look where new sessions appear, at the live and recent logs, and at a share of the dormant ones.

        `watched` says that file events for all the roots reach `touch`, so that dormant logs need few looks.
        """
        tree = self._tree
        tree.follow_links()
        self._watched_polls = self._watched_polls + 1 if watched and not tree.has_linked_files else 0
        if self._polls:
            while self._warm and next(iter(self._warm.values())) < self._polls:
                del self._warm[next(iter(self._warm))]
            tree.check({*tree.nurseries, *self._warm, *(path for place in live for path in tree.paths_of(place))})
            # Events tell nothing of what changed before they began.
            self._sweep_on(WATCHED_SWEEP_POLLS if self._watched_polls > 2 * SWEEP_POLLS else SWEEP_POLLS)
        else:
            since_ns = time.time_ns() - WARM_POLLS * 1_000_000_000
            recent = [found for found in self.logs.values() if found.mtime_ns > since_ns]
            tree.stirred = [path for path, stamp in tree.stamps.items() if stamp is UNSETTLED]
            tree.stirred += [found.path for found in sorted(recent, key=attrgetter("mtime_ns"))[-MAX_WARM:]]
        self._note_homes()
        self._polls += 1
        return self._take_changes()

    def _sweep_on(self, polls: int) -> None:
        if self._swept >= len(self._sweep):
            self._sweep, self._swept = list(self._tree.stamps), 0
        share = -(-len(self._sweep) // polls)  # neighbours in the list are neighbours in memory, and on disk
        self._tree.check(self._sweep[self._swept : self._swept + share])
        self._swept += share

    def touch(self, paths: Iterable[str]) -> set[str]:
        """Look at what file events point to."""
        tree, known = self._tree, set()
        for path in paths:
            if path not in tree.stamps:
                path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            while path not in tree.stamps and path not in tree.folders and path != os.path.dirname(path):
                path = os.path.dirname(path)
            known.add(path)
        for path in known:
            if path in tree.stamps or path in tree.folders:
                tree.refresh(path)
        return self._take_changes()

    def find(self, agent: str, session_id: str, near: str = "") -> LogFile | None:
        """A session's log, by its name. Of several, the closest to the path `near`. Any thread may call this."""
        is_log_of = SOURCES[agent].is_log_of
        for folder in Path(near).parents:  # most logs bear their session's id, and lie close to their relatives
            found = self.logs.get(os.path.join(folder, session_id))
            if found is not None and found.agent == agent and is_log_of(found, session_id):
                return found
        namesakes = (each for each in list(self.logs.values()) if each.agent == agent and is_log_of(each, session_id))
        return nearest(sorted(namesakes, key=lambda each: -each.mtime_ns), near)

    def _take_changes(self) -> set[str]:
        tree = self._tree
        for path in tree.stirred[-MAX_WARM:]:
            self._warm.pop(path, None)
            self._warm[path] = self._polls + WARM_POLLS
        while len(self._warm) > MAX_WARM:
            del self._warm[next(iter(self._warm))]
        changed, tree.changed, tree.stirred = tree.changed, set(), []
        for place in changed:
            if (found := self.logs.get(place)) is not None and found.agent not in self.agents:
                self._found(found.agent, self._named_home_of(found))
        return changed

    def _note_homes(self) -> None:
        for agent, home in [each for each in self._unseen_homes if os.path.isdir(each[1])]:
            self._unseen_homes.remove((agent, home))
            self._found(agent, home)
        if not self._polls and self._unseen_homes and not self.agents:
            titles = ", ".join(SOURCES[agent].title for agent in self._selection.agent_names)
            log.info("No agent's home exists yet; waiting for %s", titles)
        missing = [home for home in self._selection.homes if not os.path.exists(home)]
        for home in missing:
            if home not in self.missing:
                log.info("The home %r does not exist yet; waiting for it", home.name)
        self.missing = missing

    def _found(self, agent: str, home: Path) -> None:
        log.info("Reading the logs of %s in %r", SOURCES[agent].title, home.absolute().name)
        if agent not in self.agents:
            self.agents = [*self.agents, agent]

    def _named_home_of(self, found: LogFile) -> Path:
        homes = (home for home in self._selection.homes if Path(found.path).is_relative_to(os.path.realpath(home)))
        return next(homes, Path(found.path))
