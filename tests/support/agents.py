"""Run a real agent against its scripted model. AGENTS_BIN holds Claude Code and Codex; DSH_BIN_V4 names dsh."""

import os
import sys

from tests.support.logs import SHARED
from tests.support.programs import Program

_FOLDERS = {"dsh": ("dsh", ""), "claude-code": ("claude", ".claude"), "codex": ("codex", ".codex")}


def home_of(agent, folder):
    """Where `drive` makes the agent write."""
    return folder / "user" / _FOLDERS[agent][1]


def drive(agent, folder, scenario):
    path = os.pathsep.join([os.environ["AGENTS_BIN"], os.environ["PATH"], "/usr/sbin"])
    driver, flags = SHARED / _FOLDERS[agent][0] / "live/drive.py", ["--share-pids"] * (agent != "dsh")
    return Program(sys.executable, "-B", driver, folder / "user", scenario, *flags, env={"PATH": path})
