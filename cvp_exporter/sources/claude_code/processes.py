"""Tell whether a process still runs, although its number may have been given to another since."""

import os
import platform
import sys
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MAX_REMEMBERED = 4096
ON_LINUX = sys.platform == "linux"
BIRTHS_PER_SECOND = os.sysconf("SC_CLK_TCK") if ON_LINUX else 1


class Processes:
    """A birth counts ticks since boot on Linux, where steps of the clock do not move it, and Unix seconds elsewhere."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[psutil.Process, int]] = {}

    def birth(self, pid: int) -> int | None:
        """None if no such process runs. Raises PermissionError if one does, and is hidden from us."""
        import psutil

        try:
            known = self._known.get(pid)
            if known is None or not known[0].is_running():
                if len(self._known) >= MAX_REMEMBERED:
                    self._known.clear()
                known = self._known[pid] = _meet(pid)
            return None if known[0].status() == psutil.STATUS_ZOMBIE else known[1]
        except psutil.NoSuchProcess:
            self._known.pop(pid, None)
            if ON_LINUX and not os.path.exists(f"/proc/{pid}"):
                with suppress(ProcessLookupError):
                    os.getpgid(pid)  # /proc may be mounted so as to hide other users' processes
                    raise PermissionError from None
            return None
        except psutil.Error as error:
            raise PermissionError from error


def unix_seconds(birth: int) -> float:
    import psutil

    return psutil.boot_time() + birth / BIRTHS_PER_SECOND if ON_LINUX else birth


@cache
def machine_id() -> str:
    with suppress(OSError, UnicodeError):
        return Path("/etc/machine-id").read_text().strip()
    return ""


@cache
def machine_digest() -> str:
    """It goes into stored tokens, so that a state folder that moves to another machine proves nothing there."""
    return f"{zlib.crc32(os.fsencode(machine_id() or platform.node())):08x}"


def _meet(pid: int) -> "tuple[psutil.Process, int]":
    import psutil

    while True:
        boot = psutil.boot_time() if ON_LINUX else 0
        created = (process := psutil.Process(pid)).create_time()
        if not ON_LINUX or psutil.boot_time() == boot:  # or else the clock stepped between the two readings
            return process, round((created - boot) * BIRTHS_PER_SECOND)
