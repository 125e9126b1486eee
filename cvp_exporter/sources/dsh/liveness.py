"""Whether the process behind an open turn is gone. dsh's lock is only ever looked at, never taken."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from cvp_exporter.sources.dsh.homes import LOCK_NAME, LogFile, look

ABANDONED_MS = 24 * 3_600_000  # silence that ends a turn where its lock cannot be seen
ROOT_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel; from here every process's locks show
LOCAL_FILE_SYSTEMS = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
MAX_REMEMBERED = 20_000

LockMode = Literal["auto", "trust", "ignore"]


class Liveness:
    def __init__(self, mode: LockMode = "auto", proc: Path = Path("/proc")) -> None:
        self._mode = mode
        self._proc = proc
        self._held: frozenset[int] | None = None
        self._seen_held: dict[tuple[str, int], None] = {}
        self._mounts: list[tuple[str, str]] | None = None

    def refresh(self) -> None:
        """Forget the last look at the locks."""
        self._held = None

    def is_held(self, log: LogFile) -> bool:
        if not log.lock_inode or self._mode == "ignore":
            return False
        if self._held is None:
            self._held = self._read_locks()
        return log.lock_inode in self._held

    def is_over(self, log: LogFile, last_ms: int, now_ms: int) -> bool:
        """`log` must have been looked at before it was read to its end."""
        if not self._is_let_go(log, last_ms, now_ms):
            return False
        # dsh writes before it lets go of the lock, so the last rows may have come since the read.
        now, _ = look(log.folder if log.version >= 0 else log.path, lambda _: None)
        return now is not None and (now.path, now.size) == (log.path, log.size)

    def _is_let_go(self, log: LogFile, last_ms: int, now_ms: int) -> bool:
        if not self.is_held(log):
            abandoned = now_ms - last_ms >= ABANDONED_MS
            if self._mode == "ignore" or not (inode := _lock_inode(log)):
                return abandoned
            if not (abandoned or (log.path, inode) in self._seen_held or self.sees_all_locks(log.folder)):
                return False
            # The cached look may be older than the session, and one read can skip a line while locks change.
            if inode not in self._read_locks() and inode not in self._read_locks():
                return True
        self._seen_held[log.path, log.lock_inode] = None
        if len(self._seen_held) > MAX_REMEMBERED:
            del self._seen_held[next(iter(self._seen_held))]
        return False

    def sees_all_locks(self, folder: str) -> bool:
        """A lock taken in another PID namespace, or on another machine's mount, leaves no entry here."""
        if self._mode != "auto":
            return self._mode == "trust" and (self._proc / "locks").exists()
        if self._mounts is None:
            self._mounts = []
            with suppress(OSError):
                if os.readlink(self._proc / "self/ns/pid") == ROOT_PID_NAMESPACE and (self._proc / "locks").exists():
                    rows = [line.split() for line in os.fsdecode((self._proc / "mounts").read_bytes()).splitlines()]
                    self._mounts = [(row[1].replace("\\040", " ").rstrip("/") + "/", row[2]) for row in reversed(rows)]
        above = [mount for mount in self._mounts if (folder + "/").startswith(mount[0])]
        return bool(above) and max(above, key=lambda mount: len(mount[0]))[1] in LOCAL_FILE_SYSTEMS

    def _read_locks(self) -> frozenset[int]:
        """Inodes only: on btrfs and overlayfs the device listed is not the one that `stat` gives."""
        try:
            rows = [line.split() for line in (self._proc / "locks").read_text().splitlines()]
        except OSError:
            return frozenset()
        return frozenset(int(row[5].rpartition(":")[2]) for row in rows if row[1] == "FLOCK" and ":" in row[5][:-1])


def _lock_inode(log: LogFile) -> int:
    """Only formats v3 and later are written under the lock; a file beside an older log proves nothing."""
    try:
        return os.stat(os.path.join(log.folder, LOCK_NAME)).st_ino if log.version >= 3 else 0
    except OSError:
        return 0
