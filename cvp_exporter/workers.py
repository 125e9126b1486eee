"""Spread work over this machine's cores."""

import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from cvp_exporter.errors import UserError

MAX_WORKERS = 8
TASKS_AHEAD = 4  # for each worker, so that results do not pile up behind a slow consumer

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MAX_WORKERS)


def in_parcels(items: Iterable[T], size_of: Callable[[T], int], full_size: int) -> list[list[T]]:
    """Neighbours gathered into tasks that are worth handing to a worker. Only the last is under `full_size`."""
    parcels: list[list[T]] = []
    size = full_size
    for item in items:
        if size >= full_size:
            parcels.append([])
            size = 0
        parcels[-1].append(item)
        size += size_of(item)
    return parcels


@contextmanager
def spread(work: Callable[[T], R], tasks: Sequence[T]) -> Iterator[Iterator[R]]:
    """The results, in the order of the tasks. Workers are forked on entry, so start no thread before."""
    if (count := min(cores(), len(tasks))) < 2:
        yield map(work, tasks)
        return
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    def results() -> Iterator[R]:
        while begun:
            begun.extend(islice(futures, 1))
            yield begun.popleft().result()

    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    pool, others = ProcessPoolExecutor(count, context, _follow_parent), set(multiprocessing.active_children())
    try:
        futures = (pool.submit(work, task) for task in tasks)
        begun = deque(islice(futures, TASKS_AHEAD * count))
        yield results()
    except BaseException as error:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
            worker.join()
        pool.shutdown(wait=False, cancel_futures=True)  # its thread may be stuck on half a result
        if isinstance(error, BrokenExecutor):
            raise UserError("A process that read the logs was killed, perhaps for lack of memory.") from error
        raise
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
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=leave, daemon=True).start()
