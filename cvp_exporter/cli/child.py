"""Run a command as if it had been started directly: with our streams, and with the signals that we get."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from cvp_exporter.cli.sending import handling
from cvp_exporter.errors import UserError

POLL_S = 1
POLL_SHARE = 0.05  # of a core, at most, goes into other work while the command runs

_FROM_KEYBOARD = {"SIGINT", "SIGQUIT"}
_PASSED_ON = [
    each for each in signal.Signals if each.name in {"SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"} | _FROM_KEYBOARD
]


def run_child(program: Sequence[str], meanwhile: Callable[[], None]) -> int:
    """The exit status, as a shell would give it. `meanwhile` is called every second or so."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int) -> None:
        if child is None:
            early.append(number)
        elif signal.Signals(number).name not in _FROM_KEYBOARD or not _has_the_keyboard():
            child.send_signal(number)

    with handling(_PASSED_ON, pass_on):
        child = _start(program)
        for number in early:
            child.send_signal(number)
        pause_s: float = POLL_S
        while True:
            with suppress(subprocess.TimeoutExpired):
                status = child.wait(pause_s)
                return status if status >= 0 else 128 - status
            before_s = time.process_time()
            meanwhile()
            pause_s = max(POLL_S, (time.process_time() - before_s) / POLL_SHARE)


def _start(program: Sequence[str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(program, close_fds=False)  # it gets the descriptors that we were given
    except OSError as error:
        failure = UserError(f"{program[0]} cannot be run: {error.strerror}.")
        failure.exit_status = 127 if isinstance(error, FileNotFoundError) else 126
        raise failure from None


def _has_the_keyboard() -> bool:
    """Then the terminal has signalled the command itself, and a second Ctrl-C would mean more to an agent than one."""
    if os.name != "posix":
        return True
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
