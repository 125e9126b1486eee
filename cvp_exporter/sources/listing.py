"""Look into one folder, and tell whose logs its files are."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.frames import FileRewrittenError
from cvp_exporter.sources.lines import LineReader
from cvp_exporter.sources.protocol import LogName

LOG_FOLDERS = frozenset(folder for source in SOURCES.values() for folder in source.log_folders)
LOG_SUFFIXES = (".jsonl", ".zst", ".zstd")
START_BYTES = 64 << 10  # of whole lines, by which a file is recognised
START_BLOCKS = 2000  # bounds the search for a first line in a file that is no log

Named = tuple[str, LogName]  # an agent, and what it makes of a file's name


class Listing(Struct, gc=False):
    """Names in a folder."""

    logs: dict[str, Named]
    unnamed: list[str]  # files that may be logs under another name
    folders: list[str]
    links: list[str]  # to folders, or to nothing at present
    has_other_files: bool = False


def list_folder(path: str) -> Listing:
    listing = Listing({}, [], [], [])
    with os.scandir(path) as entries:
        for entry in entries:
            name = entry.name
            if entry.is_dir(follow_symlinks=False):
                listing.folders.append(name)
            elif entry.is_symlink() and not os.path.isfile(entry.path):
                listing.links.append(name)
            elif (named := by_name(name)) is not None:
                listing.logs[name] = named
            elif name.endswith(LOG_SUFFIXES):
                listing.unnamed.append(name)
            else:
                listing.has_other_files = True
    return listing


@lru_cache(64)
def by_name(file_name: str) -> Named | None:
    for agent, source in SOURCES.items():
        if (name := source.log_name(file_name)) is not None:
            return agent, name
    return None


def by_content(path: str) -> str | None:
    """The agent that wrote a file."""
    start = b""
    with suppress(OSError, FileRewrittenError):
        for lines in islice(LineReader(path, lambda _: None, START_BYTES), START_BLOCKS):
            if len(start := start + lines) >= START_BYTES // 2:
                break
    return next((agent for agent, source in SOURCES.items() if start and source.recognises(start)), None)


def in_log_folders(names: Iterable[str]) -> list[str]:
    return [name for name in names if name in LOG_FOLDERS]
