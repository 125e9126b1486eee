"""Notice which logs appear, grow and vanish. Polling alone is enough; file events only make it quicker."""

import logging
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from cvp_exporter.sources.dsh.homes import NEWEST_VERSION, RACY_NS, SESSION_DEPTH, LogFile, look, root_of
from cvp_exporter.sources.problems import Report

SWEEP_POLLS = 9  # a dormant log is looked at once in this many polls
RELIST_SWEEPS = 64  # how rarely a folder is searched for a generation newer than any known
WARM_POLLS = 1800  # a log is looked at on every poll for this long after it changed
MAX_WARM = 200

log = logging.getLogger(__name__)


class Catalog:
    """`logs` maps each session's folder, or a log given directly, to its file. Changes are reported by those keys."""

    def __init__(self, homes: Sequence[Path], report: Report) -> None:
        self.logs: dict[str, LogFile] = {}
        self.roots: dict[Path, str] = {}
        self._homes = homes
        self._report = report
        self._branches: dict[str, tuple[int, int, set[str]]] = {}  # depth, modification time, subfolders
        self._leaves: dict[str, int] = {}  # places where a log is or may appear, with their depth
        self._warm: dict[str, int] = {}  # the poll at which each cools down, oldest first
        self._sweep: list[str] = []
        self._polls = 0
        self._changed: set[str] = set()

    def poll(self, live: Iterable[str] = ()) -> set[str]:
        """Look at the folders, the live and recent logs, and a share of the dormant ones."""
        first = not self._polls
        self._polls += 1
        for home in self._homes:
            self._check_home(home, first)
        for path, (depth, mtime_ns, _) in list(self._branches.items()):
            if path in self._branches and _mtime_ns(path) != mtime_ns:
                self._visit(path, depth)
        if first:
            recent_ns = time.time_ns() - WARM_POLLS * 1_000_000_000
            recent = sorted((found.mtime_ns, place) for place, found in self.logs.items() if found.mtime_ns > recent_ns)
            empty = [place for place in self._leaves if place not in self.logs]
            self._warm = dict.fromkeys([*(place for _, place in recent), *empty][-MAX_WARM:], WARM_POLLS)
            return self._take_changes()
        while self._warm and next(iter(self._warm.values())) < self._polls:
            del self._warm[next(iter(self._warm))]
        sweeps, part = divmod(self._polls - 2, SWEEP_POLLS)
        if not part:
            self._sweep = list(self._leaves)
        self._check({*live, *self._warm}, relist=False)
        share = -(-len(self._sweep) // SWEEP_POLLS)  # neighbours in the list are neighbours in memory, and on disk
        self._check(self._sweep[part * share : (part + 1) * share], relist=sweeps % RELIST_SWEEPS == RELIST_SWEEPS - 1)
        return self._take_changes()

    def touch(self, paths: Iterable[str]) -> set[str]:
        """Look at the places that file events point to."""
        places = set()
        for path in paths:
            while path not in self._leaves and path not in self._branches and path != os.path.dirname(path):
                path = os.path.dirname(path)
            places.add(path)
        for place in places:
            if place in self._leaves:
                self._visit(place, self._leaves[place])
            elif place in self._branches:
                self._visit(place, self._branches[place][0])
        return self._take_changes()

    def _take_changes(self) -> set[str]:
        changed, self._changed = self._changed, set()
        return changed

    def _check_home(self, home: Path, first: bool) -> None:
        root, known = root_of(home), self.roots.get(home)
        exists = os.path.exists(root)
        if known is not None and (known != root or not exists):
            del self.roots[home]
            if known not in self.roots.values():
                self._forget(known)
        if exists and (home not in self.roots or (root not in self._branches and root not in self._leaves)):
            self.roots[home] = root
            self._visit(root, 0)
        elif not exists and (first or known is not None):
            log.info("The dsh home %r does not exist yet; waiting for it", home.name)

    def _check(self, places: Iterable[str], relist: bool) -> None:
        logs, stat_of = self.logs, os.stat
        for place in places:
            known = logs.get(place)
            if known is not None and not relist:
                try:
                    stat = stat_of(known.path)
                    # A newer generation appears beside an old log, which itself stays as it is.
                    if (
                        stat.st_mtime_ns == known.mtime_ns
                        and stat.st_size == known.size
                        and (known.version >= NEWEST_VERSION or stat_of(place).st_mtime_ns == known.folder_mtime_ns)
                    ):
                        continue
                except OSError:
                    pass
            if place in self._leaves:
                self._visit(place, self._leaves[place])

    def _visit(self, path: str, depth: int) -> None:
        mtime_ns = _mtime_ns(path) if depth < SESSION_DEPTH else 0
        found, folders = look(path, self._report)
        if found is None and depth < SESSION_DEPTH:
            self._leaves.pop(path, None)
            self._set(path, None)
            before = self._branches[path][2] if path in self._branches else set()
            racy = time.time_ns() - mtime_ns < RACY_NS
            self._branches[path] = (depth, -1 if racy else mtime_ns, set(folders))
            for gone in before.difference(folders):
                self._forget(gone)
            for folder in folders:
                if folder not in before:
                    self._visit(folder, depth + 1)
            return
        if path in self._branches:
            self._forget(path)
        if path not in self._leaves:
            self._leaves[path] = depth
            self._keep_warm(path)
        self._set(path, found)

    def _set(self, place: str, found: LogFile | None) -> None:
        if found == self.logs.get(place):
            return
        self._changed.add(place)
        if found is None:
            del self.logs[place]
        else:
            self.logs[place] = found
            self._keep_warm(place)

    def _keep_warm(self, place: str) -> None:
        if self._polls == 1:
            return
        self._warm.pop(place, None)
        self._warm[place] = self._polls + WARM_POLLS
        if len(self._warm) > MAX_WARM:
            del self._warm[next(iter(self._warm))]

    def _forget(self, path: str) -> None:
        self._leaves.pop(path, None)
        self._warm.pop(path, None)
        self._set(path, None)
        for folder in self._branches.pop(path, (0, 0, ()))[2]:
            self._forget(folder)


def _mtime_ns(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0
