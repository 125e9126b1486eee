"""Which turns are a job's."""

import fcntl
import shutil

import pytest

from cvp_exporter.clock import wall_clock
from cvp_exporter.delivery.job import Job
from cvp_exporter.delivery.outbox import Outbox
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.selection import Selection
from cvp_exporter.telemetry.answers import Verdict
from cvp_exporter.telemetry.spans import SpanBuilder
from tests.support.logs import CAPTURES, T0, Folded, Log, logs_in, simulated, write
from tests.support.sink import FakeBackend, attributes


@pytest.fixture
def backend():
    return FakeBackend()


@pytest.fixture
def begin(tmp_path, backend):
    parts = {"builder": SpanBuilder(), "price": lambda *_: None, "report": print, "count": lambda record: None}
    return lambda: Job(Selection([tmp_path]), outbox=Outbox(backend), **parts)


def turns(backend):
    """Each one whole, and no span twice."""
    own = {span.span_id for span in backend.spans}
    assert len(own) == len(backend.spans)
    assert {span.parent_span_id for span in backend.spans} <= own | {b""}
    keys = "gen_ai.conversation.id", "cvp.turn.number", "cvp.turn.end_reason"
    return sorted(tuple(attributes(span)[key] for key in keys) for span in backend.named("invoke_agent"))


@pytest.mark.parametrize("agent", SOURCES)
def test_a_resumed_session_gives_only_its_new_turns(tmp_path, begin, backend, agent):
    older, all_ = (simulated(tmp_path, turns=count, agent=agent) for count in (2, 4))
    write(older)
    job = begin()
    for flush in all_[len(older) :]:
        write([flush])
        job.follow()
    assert backend.named("step")
    assert job.finish()
    assert [turn[1:] for turn in turns(backend)] == [(3, "completed"), (4, "completed")]


def test_order_decides_what_is_new_and_not_the_stamps(tmp_path, begin, backend):
    log = Log(tmp_path, now_ms=wall_clock() + 3_600_000).whole_turn()
    Log(tmp_path, "untouched").start().work()
    job = begin()
    log.now_ms = T0
    log.whole_turn()
    Log(tmp_path, "new").whole_turn()
    assert job.finish()
    assert turns(backend) == [("new", 1, "completed"), ("s1", 2, "completed")]


def test_a_turn_that_was_under_way_is_not_the_jobs(tmp_path, begin, backend):
    goes_on, ends = Log(tmp_path, "a").start().work(), Log(tmp_path, "b").start().work()
    job = begin()
    goes_on.work(), ends.work().reply().end()
    assert (job.finish(), job.left_open, backend.spans) == (True, 0, [])


def test_the_exit_ends_open_turns_unless_their_agent_lives_on(tmp_path, begin, backend, monkeypatch):
    monkeypatch.setattr("cvp_exporter.delivery.job.LINGER_S", 0.2)
    job = begin()
    Log(tmp_path, "killed", wall_clock()).start().work().reply().call()
    living = Log(tmp_path, "living", wall_clock()).start()
    with living.path.with_name("session.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert job.finish()
    assert (turns(backend), job.left_open) == ([("killed", 1, "interrupted")], 1)
    assert len(backend.named("execute_tool")) == 2


def test_logs_that_are_moved_rewritten_or_deleted(tmp_path, begin, backend):
    moved = Log(tmp_path, "moved").whole_turn()
    job = begin()
    rewritten, deleted = Log(tmp_path, "rewritten").whole_turn(), Log(tmp_path, "deleted").start().work()
    backup = rewritten.path.read_bytes()
    rewritten.whole_turn()
    job.follow()
    rewritten.path.write_bytes(backup)
    rewritten.whole_turn(steps=5)
    deleted.path.unlink()
    (elsewhere := tmp_path / "sessions/--other--").mkdir()
    moved.path, moved.now_ms = moved.path.parent.rename(elsewhere / "moved") / moved.path.name, wall_clock()
    moved.whole_turn()
    assert job.finish()
    assert [turn[:2] for turn in turns(backend)] == [
        ("deleted", 1),
        ("moved", 2),
        *(("rewritten", n) for n in (1, 2, 3)),
    ]


def test_a_migrated_log_repeats_nothing(tmp_path, begin, backend):
    shutil.copytree(CAPTURES / "migrate_v0_to_v4/before/sessions", tmp_path / "sessions")
    job = begin()
    shutil.copytree(CAPTURES / "migrate_v0_to_v4/sessions", tmp_path / "sessions", dirs_exist_ok=True)
    assert job.finish()
    before, after = (
        {span.span_id for log in logs_in(CAPTURES / name) for span in Folded(log).spans()}
        for name in ("migrate_v0_to_v4/before/sessions", "migrate_v0_to_v4/sessions")
    )
    assert {span.span_id for span in backend.spans} == after - before != set()


def test_an_outage_during_the_job_loses_nothing(tmp_path, begin, backend, monkeypatch):
    monkeypatch.setattr("cvp_exporter.delivery.job.BACKLOG_BYTES", 1000)
    job = begin()
    backend.judge = lambda spans: Verdict.UNAVAILABLE
    for name in "abc":
        Log(tmp_path, name).whole_turn()
        job.follow()
    backend.judge = lambda spans: Verdict.ACCEPTED
    assert job.finish()
    assert [turn[0] for turn in turns(backend)] == ["a", "b", "c"]


@pytest.mark.parametrize("error", [PermissionError, KeyError])
def test_a_log_that_cannot_be_read_fails_the_job_but_costs_no_other(tmp_path, begin, backend, monkeypatch, error):
    def fails_for_b(path, *more, **named):
        if "/b/" in path:
            raise error
        return open(path, *more, **named)

    job = begin()
    for name in "abc":
        Log(tmp_path, name).whole_turn()
    monkeypatch.setattr("cvp_exporter.sources.frames.open", fails_for_b, raising=False)
    assert not job.finish()
    assert [turn[0] for turn in turns(backend)] == ["a", "c"]
