"""The folders and logs below the homes, as they were when each was last looked at. All paths are real ones."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from stat import S_ISDIR, S_ISREG

from msgspec import Struct, structs

from cvp_exporter.sources.faults import fault
from cvp_exporter.sources.listing import Listing, Named, by_content, by_name, list_folder
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import LogFile

MAX_DEPTH = 8  # the subagents of a workflow lie five folders deep
RACY_NS = 2_000_000_000  # file systems round modification times, FAT to two seconds
MAX_MTIME_NS = 9_000_000_000_000_000_000  # SQLite and OTLP hold nanoseconds in 64 bits

Stamp = tuple[int, int, int]  # a restore can keep a file's size and modification time, but not its change time
UNSETTLED: Stamp = (-1, -1, -1)


class Scope(Struct, frozen=True, gc=False):
    depth: int = 0  # below a log folder, or else below what was named
    inside: bool = False  # below one of an agent's log folders
    owned: bool = False  # below a session's own folder


class Link(Struct, gc=False):
    """A path that is resolved again and again: a home, one of its log folders, or a symbolic link."""

    scope: Scope
    target: str | None = None


class Folder(Struct, gc=False):
    scope: Scope
    listing: Listing
    seen: Stamp = UNSETTLED  # just after it was listed


class Tree:
    def __init__(self, agents: Collection[str], report: Report) -> None:
        self.logs: dict[str, LogFile] = {}  # by place
        self.links: dict[str, Link] = {}
        self.folders: dict[str, Folder] = {}
        self.stamps: dict[str, Stamp] = {}  # of the files and folders in which something can change
        self.nurseries: set[str] = set()  # the folders in which a new session can appear
        self.changed: set[str] = set()  # places
        self.stirred: list[str] = []  # the paths that changed
        self.has_linked_files = False  # a write to one raises no event in its folder
        self._agents, self._report = agents, report
        self._starts: dict[str, Scope] = {}
        self._places: dict[str, str] = {}  # by the log's path
        self._unsure: set[str] = set()  # files whose content decides whose they are
        self._lost_link = False
        self._former: dict[str, Folder] = {}  # while all is listed afresh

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
        if path not in self.folders:
            self._look_again(path)
            if path not in self.stamps:  # another file may stand for the session now
                path = os.path.dirname(path)
        if path in self.folders:
            self._list(path, self.folders[path].scope)
        self._settle()

    def roots(self) -> list[str]:
        """What to watch for file events: of a home, only the folders that hold logs."""
        roots: set[str] = set()
        for target in {link.target for link in self.links.values() if link.target is not None}:
            folder = self.folders.get(target)
            roots.update(folder.listing.folders if folder is not None and folder.listing.is_home else [target])
        return sorted(roots)

    def paths_of(self, place: str) -> Iterator[str]:
        """A session's log, and its own folders."""
        if (log := self.logs.get(place)) is not None:
            yield log.path
            yield from self._below(place)

    def _below(self, path: str) -> Iterator[str]:
        if (folder := self.folders.get(path)) is not None:
            yield path
            for child in folder.listing.folders:
                yield from self._below(child)

    def _settle(self) -> None:
        """What a lost link led to may be reached in another way too, so all is listed afresh."""
        if not self._lost_link:
            return
        self._lost_link = False
        self._former, self.folders, self.nurseries = self.folders, {}, set()
        self.links = {path: Link(scope) for path, scope in self._starts.items()}
        for path, link in list(self.links.items()):
            self._follow(path, link)
        self._former = {}
        reached = {link.target for link in self.links.values()}.union(
            self.folders, *(folder.listing.files for folder in self.folders.values())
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
            link.target = None
            return
        if link.target is not None and (link.target in self.folders or link.target in self.stamps):
            with suppress(OSError):
                if os.path.samestat(stat, os.lstat(link.target)):
                    return
        target = os.path.realpath(path)
        if path not in self._starts and os.path.join(os.path.dirname(path), "").startswith(os.path.join(target, "")):
            return  # it leads back up
        self._lost_link |= link.target not in (None, target)
        link.target = target
        if S_ISDIR(stat.st_mode):
            self._enter(target, link.scope)
        elif path in self._starts:
            self._unsure.add(target)
            self._look_again(target)
        elif os.path.dirname(path) in self.stamps:
            self.stamps[os.path.dirname(path)] = UNSETTLED  # the file behind it is back

    def _enter(self, path: str, scope: Scope) -> None:
        if path not in self.folders and scope.depth <= MAX_DEPTH:
            self._list(path, scope)

    def _list(self, path: str, scope: Scope) -> None:
        try:
            listing, settled = list_folder(path, not scope.inside, scope.depth > 0), True
        except OSError as error:
            self._unreadable(path, error)
            listing, settled = Listing({}), False
        if (known := self.folders.get(path) or self._former.get(path)) is not None:
            self._forget_children(known.listing, but=listing)
        self.folders[path] = Folder(scope, listing)
        self.has_linked_files |= listing.has_linked_files
        trusts_names = scope.depth or scope.inside  # in a folder of the user's own, any log may bear any name
        for file, named in listing.files.items():
            if named is None or not trusts_names:
                self._unsure.add(file)
            settled &= self._look_at(file, named, path)
        if listing.session is not None and not listing.session.superseded_in_place and settled:
            if known is not None:
                self.stamps.pop(path, None)
                self.nurseries.discard(path)
            return
        self._stamp_folder(path, known, settled)
        if listing.session is not None or scope.owned or (listing.is_foreign and scope.depth > 1):
            self.nurseries.discard(path)
        else:
            self.nurseries.add(path)
        below = Scope(inside=True) if listing.is_home else structs.replace(scope, depth=scope.depth + 1)
        for child in listing.folders:
            self._enter(child, structs.replace(below, owned=True) if child in self.logs else below)
        for child in listing.links:
            self._follow(child, self.links.setdefault(child, Link(below)))

    def _stamp_folder(self, path: str, known: Folder | None, settled: bool) -> None:
        """A folder may change while it is listed, or twice in one tick of a clock that need not be ours."""
        stamp = UNSETTLED
        with suppress(OSError):
            stat = os.stat(path)
            seen = self.folders[path].seen = stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size
            if settled and (known is None or known.seen == seen) and abs(time.time_ns() - seen[0]) >= RACY_NS:
                stamp = seen
        if self.stamps.get(path) != stamp:
            self.stamps[path] = stamp
            self.stirred.append(path)

    def _look_at(self, path: str, named: Named | None, folder: str) -> bool:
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
            agent, name = named
            place, rank = f"{folder}{os.sep}{name.stem}" if name.stem else folder, name.rank
        if path in self._unsure and S_ISREG(stat.st_mode) and (writer := self._writer_of(path)) not in (None, agent):
            agent, place, rank = writer, path, -1
        if place in self.logs and self.logs[place].path != path:
            place = path  # two files of one session were named
        if path in self._places and (self._places[path] != place or agent not in self._agents):
            self._drop_log(path)
        if agent is not None and agent in self._agents:
            mtime_ns = stamp[0] if 0 <= stamp[0] <= MAX_MTIME_NS else MAX_MTIME_NS * (stamp[0] > 0)
            self.logs[place] = LogFile(agent, place, path, stamp[2], mtime_ns, rank)
            self._places[path] = place
            self.changed.add(place)
        return True

    def _writer_of(self, path: str) -> str | None:
        try:
            return by_content(path)
        except OSError as error:
            self._unreadable(path, error)
        except Exception as error:
            self._report(fault(path, error))
        return None

    def _look_again(self, path: str) -> None:
        folder, name = os.path.split(path)
        self._look_at(path, by_name(name), folder)

    def _forget(self, path: str) -> None:
        self.stamps.pop(path, None)
        self.nurseries.discard(path)
        self._unsure.discard(path)
        self._drop_log(path)
        if (folder := self.folders.pop(path, None)) is not None:
            self._forget_children(folder.listing, but=Listing({}))

    def _forget_children(self, listing: Listing, but: Listing) -> None:
        for gone in (listing.files.keys() - but.files.keys()) | set(listing.folders).difference(but.folders):
            self._forget(gone)
        for gone in set(listing.links).difference(but.links):
            self._unlink(gone)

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
