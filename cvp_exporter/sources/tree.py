"""The folders and logs below the homes, as they were when each was last looked at. All paths are real ones."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from stat import S_ISDIR, S_ISREG

from msgspec import Struct, structs

from cvp_exporter.sources.listing import Listing, Named, by_content, by_name, in_log_folders, list_folder
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import LogFile

MAX_DEPTH = 8  # from a folder of homes down to the subagents of a workflow
RACY_NS = 2_000_000_000  # file systems round modification times, FAT to two seconds
MAX_MTIME_NS = 9_000_000_000_000_000_000  # SQLite and OTLP hold nanoseconds in 64 bits

Stamp = tuple[int, int, int]  # a restore can keep a file's size and modification time, but not its change time
UNSETTLED: Stamp = (-1, -1, -1)


class Scope(Struct, frozen=True, gc=False):
    depth: int = 0
    inside: bool = False  # below one of an agent's log folders
    owned: bool = False  # below a session's own folder


class Link(Struct, gc=False):
    """A path that is resolved again and again: a home, one of its log folders, or a symbolic link."""

    scope: Scope
    target: str | None = None
    identity: tuple[int, int] | None = None


class Folder(Struct, gc=False):
    scope: Scope
    files: Collection[str] = ()
    folders: Collection[str] = ()
    links: Collection[str] = ()
    is_home: bool = False


class Tree:
    def __init__(self, agents: Collection[str], report: Report) -> None:
        self.logs: dict[str, LogFile] = {}  # by place
        self.links: dict[str, Link] = {}
        self.folders: dict[str, Folder] = {}
        self.stamps: dict[str, Stamp] = {}  # of the files and folders in which something can change
        self.nurseries: set[str] = set()  # the folders in which a new session can appear
        self.changed: set[str] = set()  # places
        self.stirred: list[str] = []  # the paths that changed
        self._agents, self._report = agents, report
        self._starts: dict[str, Scope] = {}
        self._places: dict[str, str] = {}  # by the log's path
        self._unsure: set[str] = set()  # files whose content decides whose they are
        self._lost_link = False

    def start_at(self, path: str, scope: Scope) -> None:
        self._starts[path] = scope
        self.links.setdefault(path, Link(scope))

    def follow_links(self) -> None:
        for path, link in list(self.links.items()):
            self._follow(path, link)
        self._settle()

    def check(self, paths: Iterable[str]) -> None:
        """Look again at those that have changed."""
        stamps, stat_of = self.stamps, os.stat
        for path in paths:
            if (stamp := stamps.get(path)) is not None:
                try:
                    stat = stat_of(path)
                    if stamp == (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size):
                        continue
                except OSError:
                    pass
                self.refresh(path)

    def refresh(self, path: str) -> None:
        if path in self.folders:
            self._list(path)
        elif not self._look_at(path, by_name(os.path.basename(path))) and os.path.dirname(path) in self.folders:
            self._list(os.path.dirname(path))
        self._settle()

    def paths_of(self, place: str) -> Iterator[str]:
        """A session's log, and its own folders."""
        if (log := self.logs.get(place)) is not None:
            yield log.path
            yield from self._below(place)

    def _below(self, path: str) -> Iterator[str]:
        if (folder := self.folders.get(path)) is not None:
            yield path
            for child in folder.folders:
                yield from self._below(child)

    def _settle(self) -> None:
        """What a lost link led to may be reached in another way too, so all is listed afresh."""
        if not self._lost_link:
            return
        self._lost_link = False
        self.folders, self.nurseries = {}, set()
        self.links = {path: Link(scope) for path, scope in self._starts.items()}
        for path, link in list(self.links.items()):
            self._follow(path, link)
        reached = {link.target for link in self.links.values()}.union(
            self.folders, *(folder.files for folder in self.folders.values())
        )
        for path in self.stamps.keys() - reached:
            self._forget(path)

    def _follow(self, path: str, link: Link) -> None:
        try:
            stat = os.stat(path)
        except OSError as error:
            if isinstance(error, PermissionError):
                self._unreadable(path, error)
            self._lost_link |= link.target is not None
            link.target = link.identity = None
            return
        if link.identity == (stat.st_dev, stat.st_ino) and (link.target in self.folders or link.target in self.stamps):
            return
        target = os.path.realpath(path)
        if path not in self._starts and os.path.join(os.path.dirname(path), "").startswith(os.path.join(target, "")):
            return  # it leads back up
        self._lost_link |= link.target not in (None, target)
        link.target, link.identity = target, (stat.st_dev, stat.st_ino)
        if S_ISDIR(stat.st_mode):
            self._enter(target, link.scope)
        elif path in self._starts:
            self._unsure.add(target)
            self._look_at(target, by_name(os.path.basename(target)))
        elif os.path.dirname(path) in self.stamps:
            self.stamps[os.path.dirname(path)] = UNSETTLED  # the file behind it is back

    def _enter(self, path: str, scope: Scope) -> None:
        if path not in self.folders and scope.depth <= MAX_DEPTH:
            self.folders[path] = Folder(scope)
            self._list(path)

    def _list(self, path: str) -> None:
        folder, stamp = self.folders[path], UNSETTLED
        try:
            stat = os.stat(path)
            if abs(time.time_ns() - stat.st_mtime_ns) >= RACY_NS:
                stamp = stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size
            listing = list_folder(path)
        except OSError as error:
            self._unreadable(path, error)
            listing, stamp = Listing({}, [], [], []), UNSETTLED
        scope, prefix = folder.scope, os.path.join(path, "")
        in_home = [] if scope.inside else in_log_folders(listing.folders + listing.links)
        chosen = _highest(listing.logs)
        alone = [named[1] for named in chosen.values() if not named[1].stem] if scope.depth else []
        if in_home or alone:  # the rest of a home, and of a session's own folder, is not ours to open
            listing.unnamed = []
            listing.folders = [name for name in listing.folders if name in in_home]
            listing.links = [name for name in listing.links if name in in_home or by_name(name)]
        files: dict[str, Named | None] = {prefix + name: None for name in listing.unnamed}
        self._unsure.update(files)
        files |= {prefix + name: named for name, named in chosen.items()}
        if not scope.depth and not scope.inside:  # a user's own folder, where any log may bear any name
            self._unsure.update(files)
        folders, links = [prefix + name for name in listing.folders], [prefix + name for name in listing.links]
        if folder.files or folder.folders or folder.links:
            for gone in {*folder.files, *folder.folders}.difference(files, folders):
                self._forget(gone)
            for gone in set(folder.links).difference(links):
                self._unlink(gone)
        folder.files, folder.folders, folder.links, folder.is_home = tuple(files), folders, links, bool(in_home)
        for file, named in files.items():
            if not self._look_at(file, named):
                stamp = UNSETTLED
        if self.stamps.get(path) != stamp and not alone:
            self.stirred.append(path)
        if alone and not alone[0].superseded_in_place and prefix + next(iter(chosen)) in self.stamps:
            self.stamps.pop(path, None)
        else:
            self.stamps[path] = stamp
        barren = scope.depth > 1 and listing.has_other_files and not (files or folders)
        if alone or barren or scope.owned:
            self.nurseries.discard(path)
        else:
            self.nurseries.add(path)
        if folders or links:
            below = Scope(scope.depth + 1, scope.inside or bool(in_home), scope.owned)
            for child in folders:
                self._enter(child, structs.replace(below, owned=True) if child in self.logs else below)
            for child in links:
                self._follow(child, self.links.setdefault(child, Link(below)))

    def _look_at(self, path: str, named: Named | None) -> bool:
        """False if the file is gone."""
        try:
            stat = os.stat(path)
        except OSError as error:
            self._unreadable(path, error)
            self._forget(path)
            return False
        stamp = stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size
        if self.stamps.get(path) == stamp:
            return True
        self.stamps[path] = stamp
        self.stirred.append(path)
        agent, place, rank = None, path, -1
        if named is not None:
            folder = os.path.dirname(path)
            agent, place, rank = named[0], folder + os.sep + named[1].stem if named[1].stem else folder, named[1].rank
        if path in self._unsure and S_ISREG(stat.st_mode) and (writer := by_content(path)) not in (None, agent):
            agent, place, rank = writer, path, -1
        if (rival := self.logs.get(place)) is not None and rival.path != path:
            place = path  # two files of one session were named
        if self._places.get(path, place) != place or agent not in self._agents:
            self._drop_log(path)
        if agent is not None and agent in self._agents:
            mtime_ns = min(max(stat.st_mtime_ns, 0), MAX_MTIME_NS)
            self.logs[place] = LogFile(agent, place, path, stat.st_size, mtime_ns, rank)
            self._places[path] = place
            self.changed.add(place)
        return True

    def _forget(self, path: str) -> None:
        self.stamps.pop(path, None)
        self.nurseries.discard(path)
        self._drop_log(path)
        if (folder := self.folders.pop(path, None)) is not None:
            for child in (*folder.files, *folder.folders):
                self._forget(child)
            for link in folder.links:
                self._unlink(link)
        self._unsure.discard(path)

    def _unlink(self, path: str) -> None:
        if path not in self._starts and (link := self.links.pop(path, None)) is not None:
            self._lost_link |= link.target is not None

    def _drop_log(self, path: str) -> None:
        if (place := self._places.pop(path, None)) is not None:
            del self.logs[place]
            self.changed.add(place)

    def _unreadable(self, path: str, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self._report(Problem(path, ProblemKind.UNREADABLE, f"cannot be looked at ({error.strerror})"))


def _highest(logs: dict[str, Named]) -> dict[str, Named]:
    """Of the files that share a stem, the one of highest rank."""
    if len(logs) < 2:
        return logs
    by_stem = {named[1].stem: name for name, named in sorted(logs.items(), key=lambda item: item[1][1].rank)}
    return {name: logs[name] for name in by_stem.values()}
