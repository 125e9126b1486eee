import os

import pytest

from cvp_exporter.sources.dsh.homes import find_logs
from cvp_exporter.sources.dsh.liveness import ABANDONED_MS, ROOT_PID_NAMESPACE, Liveness
from tests.support.logs import T0, Log


class Machine:
    """A made-up /proc, and a session with a lock file."""

    def __init__(self, folder, namespace, file_system="ext4", mode="auto"):
        self.log, self.proc = Log(folder / "dsh").start(), folder / "proc"
        (lock := self.log.path.with_name("session.lock")).touch()
        (self.proc / "self/ns").mkdir(parents=True)
        os.symlink(namespace, self.proc / "self/ns/pid")
        (self.proc / "mounts").write_text(f"/dev/a / ext4 rw 0 0\nb {folder.resolve()} {file_system} rw 0 0\n")
        self.entry = f"2: FLOCK  ADVISORY  WRITE 7 fe:00:{lock.stat().st_ino} 0 EOF\n"
        self.liveness = Liveness(mode, self.proc)
        (self.file,) = find_logs([folder / "dsh"], pytest.fail)

    def is_over(self, held, silent_ms=0):
        (self.proc / "locks").write_text("1: POSIX  ADVISORY  READ 5 00:19:3 0 EOF\n" + self.entry * held)
        self.liveness.refresh()
        return self.liveness.is_over(self.file, T0, T0 + silent_ms)


def test_a_missing_entry_means_dead_only_where_all_locks_show(tmp_path):
    assert Machine(tmp_path / "a", ROOT_PID_NAMESPACE).is_over(held=False)
    assert Machine(tmp_path / "b", "pid:[1]", mode="trust").is_over(held=False)
    assert not Machine(tmp_path / "c", "pid:[1]").is_over(held=False)
    assert not Machine(tmp_path / "d", ROOT_PID_NAMESPACE, "virtiofs").is_over(held=False)
    assert not Machine(tmp_path / "e", ROOT_PID_NAMESPACE, mode="ignore").is_over(held=False)


def test_a_lock_that_was_seen_held_and_then_is_not_means_dead(tmp_path):
    machine = Machine(tmp_path, "pid:[1]")
    assert not machine.is_over(held=True, silent_ms=3 * ABANDONED_MS)
    assert machine.is_over(held=False)


def test_without_visible_locks_a_day_of_silence_ends_a_turn(tmp_path):
    machine = Machine(tmp_path, "pid:[1]")
    assert not machine.is_over(held=False, silent_ms=ABANDONED_MS - 1)
    assert machine.is_over(held=False, silent_ms=ABANDONED_MS)


def test_rows_written_just_before_the_release_are_read_first(tmp_path):
    machine = Machine(tmp_path, ROOT_PID_NAMESPACE)
    machine.log.reply().end()
    assert not machine.is_over(held=False)
