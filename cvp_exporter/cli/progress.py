"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

WORTH_A_BAR_BYTES = 16 << 20


def progress_bar(transient: bool = False) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=Console(stderr=True), refresh_per_second=4, transient=transient)


@contextmanager
def progress_bar_if_watched(title: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    """For a command that is often over sooner than a bar could be drawn. Call what it gives with the bytes done."""
    if total_bytes < WORTH_A_BAR_BYTES or not sys.stderr.isatty():
        yield lambda done_bytes: None
        return
    with progress_bar(transient=True) as bar:
        task = bar.add_task(title, total=total_bytes)
        yield lambda done_bytes: bar.advance(task, done_bytes)
