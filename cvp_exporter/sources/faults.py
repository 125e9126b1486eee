"""A fault of ours in handling one log costs that log alone."""

import os
import traceback

from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.problems import Problem, ProblemKind, Report
from cvp_exporter.sources.protocol import LogFile, Tail


def fault(path: str, error: Exception) -> Problem:
    """Where it was raised, but not its message, which may quote the log."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    cause = f"skipped because of a fault in cvp-exporter ({type(error).__name__} at {where}); please report it"
    return Problem(path, ProblemKind.INTERNAL, cause)


def tail_of(log: LogFile, report: Report) -> Tail:
    try:
        return SOURCES[log.agent].tail(log)
    except Exception as error:
        report(fault(log.path, error))
        return Tail(log.mtime_ns // 1_000_000, between_turns=False)
