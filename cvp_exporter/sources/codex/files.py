"""Where Codex keeps its logs: `sessions/YYYY/MM/DD/rollout-<time>-<thread>[_<revert>].jsonl[.zst]`."""

import re

from cvp_exporter.sources.protocol import LogName

LOG_FOLDERS = ("sessions", "archived_sessions")

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_STEM = re.compile(rf"rollout-[0-9T-]{{19}}-({_UUID})(?:_{_UUID})?")
_LOG_NAME = re.compile(rf"({_STEM.pattern})\.jsonl(?P<compressed>\.zst)?")


def log_name(file_name: str) -> LogName | None:
    """To resume a compressed log, Codex unpacks it, and writes to the plain file."""
    if (match := _LOG_NAME.fullmatch(file_name)) is None:
        return None
    return LogName(match[1], 0, superseded_in_place=True) if match["compressed"] else LogName(match[1], 1)


def thread_of(stem: str) -> str:
    return match[1] if (match := _STEM.match(stem)) else ""
