"""Look into one folder, and tell whose logs its files are."""

import os
from collections.abc import Iterable, Sequence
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
    """The paths in a folder that are worth a look."""

    files: dict[str, Named | None]  # None where only the content can tell
    folders: Sequence[str] = ()
    links: Sequence[str] = ()  # to folders, or to nothing at present
    is_home: bool = False
    session: LogName | None = None  # if the folder holds one session, and so names it
    is_foreign: bool = False  # it holds files, but nothing of ours
    has_linked_files: bool = False


def list_folder(path: str, may_be_home: bool, may_be_session: bool) -> Listing:
    logs: dict[str, Named] = {}
    unnamed, folders, links, others, linked = [], [], [], False, False
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif (is_link := entry.is_symlink()) and not os.path.isfile(entry.path):
                links.append(entry.path)
            elif (named := by_name(entry.name)) is not None:
                logs[entry.path] = named
                linked |= is_link
            elif entry.name.endswith(LOG_SUFFIXES):
                unnamed.append(entry.path)
                linked |= is_link
            else:
                others = True
    listing = Listing({}, has_linked_files=linked)
    for file, named in logs.items() if len(logs) < 2 else _highest(logs):
        listing.files[file] = named
        if may_be_session and not named[1].stem:
            listing.session = named[1]
    # The rest of a session's folder, or of a home, is not ours to open.
    if listing.session is not None:
        return listing
    if may_be_home and (_log_folders(folders) or _log_folders(links)):
        listing.folders, listing.links, listing.is_home = _log_folders(folders), _log_folders(links), True
    else:
        listing.files |= dict.fromkeys(unnamed)
        listing.folders, listing.links = folders, links
        listing.is_foreign = others and not (listing.files or folders or links)
    return listing


def may_be_log(file_name: str) -> bool:
    return file_name.endswith(LOG_SUFFIXES) or by_name(file_name) is not None


@lru_cache(64)
def by_name(file_name: str) -> Named | None:
    for agent, source in SOURCES.items():
        if (name := source.log_name(file_name)) is not None:
            return agent, name
    return None


def by_content(path: str) -> str | None:
    """The agent that wrote a file."""
    start = b""
    with suppress(FileRewrittenError):
        for lines in islice(LineReader(path, lambda _: None, START_BYTES), START_BLOCKS):
            if len(start := start + lines) >= START_BYTES // 2:
                break
    return next((agent for agent, source in SOURCES.items() if start and source.recognises(start)), None)


def _highest(logs: dict[str, Named]) -> Iterable[tuple[str, Named]]:
    """Of the files that share a stem, the one of highest rank."""
    ranked = sorted(logs.items(), key=lambda item: item[1][1].rank)
    return {named[1].stem: (file, named) for file, named in ranked}.values()


def _log_folders(paths: list[str]) -> list[str]:
    return [path for path in paths if os.path.basename(path) in LOG_FOLDERS]
