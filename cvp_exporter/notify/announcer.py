"""Announce the feed's transitions. Each target has a thread and a place in the feed, so none waits for another."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cvp_exporter.notify.settings import NotifySettings
from cvp_exporter.notify.targets import Target, attempt, targets_of
from cvp_exporter.views.transitions import Feed
from cvp_exporter.views.wording import Wording

FAREWELL_S = 3.0  # at a stop, for what has not been sent yet

log = logging.getLogger(__name__)


class _Announcer:
    """Each transition is tried once: a request that failed on our side may still have arrived."""

    def __init__(self, target: Target, feed: Feed, settings: NotifySettings) -> None:
        self._target, self._feed, self._settings = target, feed, settings
        self._last_id = feed.last_id
        self._woken = threading.Event()
        self._stopping = self._given_up = False
        self._thread = threading.Thread(target=self._run, name="notify", daemon=True)
        feed.listen(self._woken.set)
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._woken.set()

    def join(self, deadline_s: float) -> None:
        self._thread.join(max(deadline_s - time.monotonic(), 0))
        if self._thread.is_alive():
            self._given_up = True
            log.warning("Stopping before %s has taken all its notifications.", self._target.name)

    def _run(self) -> None:
        wording, stopping = Wording(), False
        while not stopping:
            self._woken.wait()
            self._woken.clear()
            stopping = self._stopping
            for number, transition in self._feed.after(self._last_id):
                if self._given_up:
                    return
                self._last_id = number
                if self._settings.wants(transition) and (
                    cause := attempt(self._target, wording.news(transition), transition)
                ):
                    log.warning("A notification to %s failed: %s.", self._target.name, cause)


@contextmanager
def announcing(feed: Feed, settings: NotifySettings) -> Iterator[None]:
    """Announces what is published from now on. A URL that cannot be used is an error at once."""
    announcers = [_Announcer(target, feed, settings) for target in targets_of(settings)]
    try:
        yield
    finally:
        deadline_s = time.monotonic() + FAREWELL_S
        for announcer in announcers:
            announcer.stop()
        for announcer in announcers:
            announcer.join(deadline_s)
