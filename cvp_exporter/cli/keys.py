"""Single keys from the terminal, without waiting for Enter."""

import os
import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ReadKeys = Callable[[float], str]  # waits that many seconds at most


def _no_keys(seconds: float) -> str:
    time.sleep(seconds)
    return ""


if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def keyboard() -> Iterator[ReadKeys]:
        def read(seconds: float) -> str:
            deadline_s = time.monotonic() + seconds
            while not msvcrt.kbhit() and time.monotonic() < deadline_s:
                time.sleep(0.05)
            return msvcrt.getwch() if msvcrt.kbhit() else ""

        yield read

else:
    import termios
    import tty

    @contextmanager
    def keyboard() -> Iterator[ReadKeys]:
        if sys.stdin is None or not sys.stdin.isatty():
            yield _no_keys
            return
        terminal = sys.stdin.fileno()

        def read(seconds: float) -> str:
            if not select.select([terminal], [], [], seconds)[0]:
                return ""
            return os.read(terminal, 64).decode(errors="replace") or "q"  # it has hung up

        before = termios.tcgetattr(terminal)
        tty.setcbreak(terminal, termios.TCSANOW)
        try:
            yield read
        finally:
            termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
