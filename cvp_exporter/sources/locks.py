"""The file locks that this process can see. They are only ever looked at, never taken."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

PROC = Path("/proc")
ROOT_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel; from here every process's locks show
LOCAL_FILE_SYSTEMS = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


class Locks:
    """One look at Linux's table of locks. Elsewhere no lock is ever seen."""

    def __init__(self, proc: Path = PROC) -> None:
        self._proc = proc
        self._held: dict[int, int] | None = None

    @property
    def vantage(self) -> str:
        """Our PID namespace. A lock taken in another one may leave no entry here."""
        return _vantage(self._proc)

    def token(self, path: str) -> str | None:
        """Names the lock that is held on a file, if one is."""
        try:
            inode = os.stat(path).st_ino
        except OSError:
            return None
        if self._held is None:
            self._held = self._read()
        return f"{self.vantage} {inode} {self._held[inode]}" if inode in self._held else None

    def is_gone(self, token: str) -> bool:
        vantage, inode, pid = token.rsplit(" ", 2)
        # One read can skip a line while locks change.
        return vantage == self.vantage != "" and all(self._read().get(int(inode)) != int(pid) for _ in range(2))

    def sees_all(self, folder: str) -> bool:
        if self.vantage != ROOT_PID_NAMESPACE:
            return False
        above = [mount for mount in _mounts(self._proc) if (folder + "/").startswith(mount[0])]
        return bool(above) and max(above, key=lambda mount: len(mount[0]))[1] in LOCAL_FILE_SYSTEMS

    def _read(self) -> dict[int, int]:
        """Holders by inode only: on btrfs and overlayfs the device listed is not the one that `stat` gives."""
        try:
            rows = [line.split() for line in (self._proc / "locks").read_text().splitlines()]
        except FileNotFoundError:
            return {}
        held = [row for row in rows if row[1] != "->" and row[3] == "WRITE" and ":" in row[5][:-1]]
        return {int(row[5].rpartition(":")[2]): int(row[4]) for row in held}


@cache
def _vantage(proc: Path) -> str:
    with suppress(OSError):
        if (proc / "locks").exists():
            return os.readlink(proc / "self/ns/pid")
    return ""


@cache
def _mounts(proc: Path) -> list[tuple[str, str]]:
    rows = [line.split() for line in os.fsdecode((proc / "mounts").read_bytes()).splitlines()]
    return [(row[1].replace("\\040", " ").rstrip("/") + "/", row[2]) for row in reversed(rows)]
