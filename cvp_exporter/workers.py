"""Spread work over this machine's cores."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

MAX_WORKERS = 8

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MAX_WORKERS)


@contextmanager
def spread(work: Callable[[T], R], tasks: Sequence[T]) -> Iterator[Iterator[R]]:
    """The results, in the order of the tasks. Workers are forked on entry, so start no thread before."""
    if (count := min(cores(), len(tasks))) < 2:
        yield map(work, tasks)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(count, context, _follow_parent)
    try:
        yield pool.map(work, tasks)
    except BaseException:
        for worker in multiprocessing.active_children():
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Ctrl-C is the parent's to handle, and a worker goes when its parent does, however that ends."""
    import multiprocessing
    import threading

    def leave() -> None:
        if (parent := multiprocessing.parent_process()) is not None:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave, daemon=True).start()
