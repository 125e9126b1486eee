import multiprocessing
import os
import signal

import pytest

from cvp_exporter import workers
from cvp_exporter.errors import UserError


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: 2)


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def test_results_come_in_order_and_no_worker_stays():
    with workers.spread(abs, range(0, -50, -1)) as results:
        assert len(multiprocessing.active_children()) == 2
        assert list(results) == list(range(50))
    assert not multiprocessing.active_children()


def test_a_killed_worker_is_an_error_that_says_so():
    with pytest.raises(UserError, match="was killed"), workers.spread(die, [1, 2]) as results:
        list(results)
