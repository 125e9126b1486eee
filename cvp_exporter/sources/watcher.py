"""File events from watchfiles, where the file system raises them."""

import logging
import os
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import psutil
import watchfiles

from cvp_exporter.sources.listing import may_be_log
from cvp_exporter.sources.locks import LOCAL_FILE_SYSTEMS

GATHER_MS = 50  # the longest that events are held to be delivered together
STEP_MS = 50  # watchfiles wakes this often, which is most of what watching costs
# On others, such as network and virtual machines' mounts, a write may raise no event here.
EVENTFUL_FILE_SYSTEMS = {*LOCAL_FILE_SYSTEMS, "apfs", "hfs", "ntfs"}

log = logging.getLogger(__name__)


class Watcher:
    """Calls `changed` from its own thread, with the paths of logs and folders."""

    def __init__(self, changed: Callable[[Iterable[str]], None]) -> None:
        self.active = False
        self._changed = changed
        self._roots: dict[str, int] = {}  # with their inodes, since a watch does not follow a path
        self._local = False
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def complete(self) -> bool:
        """Whether every change below the roots can be expected to raise an event."""
        return self.active and self._local

    def watch(self, roots: Iterable[str]) -> None:
        """Watch exactly these. Nothing happens if they are already watched."""
        wanted = {}
        for root in roots:
            with suppress(OSError):
                wanted[root] = os.stat(root).st_ino
        if wanted == self._roots:
            return
        self.stop()
        self._roots, self._stop, self._local = wanted, threading.Event(), _are_local(wanted)
        if wanted:
            self._thread = threading.Thread(target=self._run, args=(wanted, self._stop), name="watcher", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        if self._thread is not None:
            self._thread.join(1)
        self.active = False

    def _run(self, roots: dict[str, int], stop: threading.Event) -> None:
        def matters(change: watchfiles.Change, path: str) -> bool:
            if path in roots or may_be_log(os.path.basename(path)):
                return True
            return change is watchfiles.Change.added and os.path.isdir(path)

        self.active = True
        try:
            for changes in watchfiles.watch(
                *roots,
                watch_filter=matters,
                debounce=GATHER_MS,
                step=STEP_MS,
                stop_event=stop,
                force_polling=False,
                ignore_permission_denied=True,
            ):
                self._changed({path for _, path in changes})
                if any(change is watchfiles.Change.deleted and path in roots for change, path in changes):
                    self._roots = {}  # one that is made again may get the same inode
                    return
        except (OSError, RuntimeError, UnicodeError) as error:  # most often, inotify has run out of watches
            log.warning("File events are not available (%s); polling instead", type(error).__name__)
        finally:
            if stop is self._stop:
                self.active = False


def _are_local(roots: Collection[str]) -> bool:
    try:
        mounts = {os.path.join(each.mountpoint, ""): each.fstype.lower() for each in psutil.disk_partitions(all=True)}
    except OSError:
        return False
    for root in (os.path.join(root, "") for root in roots):
        holder = max((point for point in mounts if root.startswith(point)), key=len, default="")
        kinds = {mounts.get(holder), *(kind for point, kind in mounts.items() if point.startswith(root))}
        if not kinds <= EVENTFUL_FILE_SYSTEMS:
            return False
    return True
