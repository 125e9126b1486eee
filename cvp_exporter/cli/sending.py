"""What `backfill` and `exec` share: a signal interrupts them wherever they wait, and they say what was sent."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

ENDING = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Stopped(BaseException):
    """Not an `Exception`, so that nothing on the way takes it for a failure of its own."""

    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


def stop(number: int) -> None:
    raise Stopped(number)


@contextmanager
def handling(numbers: Iterable[signal.Signals], handle: Callable[[int], None]) -> Iterator[None]:
    """A signal that is being ignored, as under `nohup`, stays so."""
    heeded = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, lambda received, _: handle(received)) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
