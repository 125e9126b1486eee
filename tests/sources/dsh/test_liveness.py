import fcntl
import sys

import pytest

from cvp_exporter.sources import dsh
from cvp_exporter.sources.locks import Locks
from tests.support.logs import CAPTURES, Folded, Log, log_file, logs_in


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its locks")
def test_a_lock_is_seen_while_it_is_held_and_is_never_taken(tmp_path):
    log = log_file(Log(tmp_path).start().path)
    session = Folded(log).fold.session
    assert not dsh.SOURCE.liveness(Locks()).sees_all(log)
    with open(f"{log.folder}/session.lock", "w") as lock:
        liveness = dsh.SOURCE.liveness(Locks())
        assert liveness.holder(log, session) is None
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        token = dsh.SOURCE.liveness(Locks()).holder(log, session).token
        assert not liveness.is_gone(token)
    assert liveness.is_gone(token)
    assert str(tmp_path) not in token


@pytest.mark.parametrize(("version", "locked"), [(0, False), (2, False), (3, True), (4, True), (10, True)])
def test_only_formats_from_v3_on_have_a_lock(tmp_path, version, locked):
    log = log_file(Log(tmp_path, version=version).path)
    assert dsh.SOURCE.liveness(Locks()).has_holders(log, Folded(log).reader.decoder.version) is locked


def test_a_look_at_the_tail_never_hides_a_running_turn():
    logs = logs_in(*CAPTURES.glob("**/sessions"))
    idle = [log for log in logs if log.agent == "dsh" and dsh.SOURCE.tail(log).between_turns]
    assert len(idle) > len(logs) / 2
    assert not [log for log in idle if Folded(log).fold.turn is not None]


def test_a_session_is_found_by_its_id_as_dsh_escapes_it(tmp_path):
    folder = Log(tmp_path).path.parent
    folder.rename(folder.with_name("my~0020app_v1.2~00E9~007E~D83D~DE00"))
    assert [dsh.SOURCE.is_log_of(logs_in(tmp_path)[0], id) for id in ("my app_v1.2é~😀", "s1")] == [True, False]
