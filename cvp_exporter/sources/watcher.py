"""File events from watchfiles, where the file system raises them."""

import logging
import threading
from collections.abc import Callable, Iterable

import watchfiles

GATHER_MS = 50  # the longest that events are held to be delivered together
STEP_MS = 50  # watchfiles wakes this often, which is most of what watching costs

log = logging.getLogger(__name__)


class Watcher:
    """Calls `changed` from its own thread."""

    def __init__(self, changed: Callable[[Iterable[str]], None]) -> None:
        self.active = False
        self._changed = changed
        self._roots: frozenset[str] = frozenset()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    def watch(self, roots: Iterable[str]) -> None:
        """Watch exactly these. Nothing happens if they are already watched."""
        if (wanted := frozenset(roots)) == self._roots:
            return
        self.stop()
        self._roots, self._stop = wanted, threading.Event()
        if wanted:
            self._thread = threading.Thread(target=self._run, args=(wanted, self._stop), name="watcher", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        if self._thread is not None:
            self._thread.join(1)

    def _run(self, roots: frozenset[str], stop: threading.Event) -> None:
        self.active = True
        try:
            for changes in watchfiles.watch(
                *roots,
                watch_filter=None,
                debounce=GATHER_MS,
                step=STEP_MS,
                stop_event=stop,
                force_polling=False,
                ignore_permission_denied=True,
            ):
                self._changed(path for _, path in changes)
        except (OSError, RuntimeError) as error:  # most often, inotify has run out of watches
            log.warning("File events are not available (%s); polling instead", type(error).__name__)
        finally:
            self.active = False
