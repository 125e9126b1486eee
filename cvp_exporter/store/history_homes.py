"""Which turns a home holds or once held, without storing a path.

Each log has the digests of its path and of all the folders above it, so any of those finds it.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.store.digests import digest, row_id

_ADD_FOLDER = "UPDATE history_logs SET within = CAST(within || ?1 AS BLOB) WHERE id = ?2 AND NOT instr(within, ?1)"


@lru_cache(2048)
def within(path: str) -> bytes:
    above = os.path.dirname(path)
    return _short(path) + (within(above) if above != path else b"")


def links(home: Path, logs: Iterable[LogFile]) -> Iterator[tuple[str, tuple[bytes, int]]]:
    """Statements for the logs that a home reaches through links, and so lie below other folders."""
    path = os.path.abspath(home)
    inside, short = os.path.join(path, ""), _short(path)
    return ((_ADD_FOLDER, (short, row_id(log.path))) for log in logs if not log.path.startswith(inside))


def logs_within(homes: Sequence[Path]) -> tuple[str, list[bytes]]:
    """A query for their ids, and its values."""
    folders = {"", *(folder for source in SOURCES.values() for folder in source.log_folders)}
    paths = {os.path.abspath(home) for home in homes}
    paths.update(os.path.realpath(home / folder) for home in homes for folder in folders)
    named = f"(VALUES {', '.join(['(?)'] * len(paths))})"
    return f"SELECT id FROM history_logs, {named} WHERE instr(within, column1)", list(map(_short, paths))


def _short(path: str) -> bytes:
    return bytes.fromhex(digest(path))
