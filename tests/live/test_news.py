"""What is history and what is new goes by the order in a log, for every agent and whatever the clocks say."""

import os
from random import Random

import pytest

from cvp_exporter.events import Usage
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.writing import Reply
from tests.support.logs import T0, Log

MINUTE, HOUR, DAY, YEAR = 60_000, 3_600_000, 86_400_000, 365 * 86_400_000


class Session:
    """Each turn takes 100 tokens."""

    def __init__(self, agent, home, created_ms):
        self.home, self.writer = home, SOURCES[agent].writer(Random(0), "/home/dev/shop", created_ms)
        self.path = home / self.writer.path

    def write(self, writes):
        for each in writes:
            if not each.replaces:
                each.to(self.home)
        return self

    def begin(self, at_ms):
        return self.write(self.writer.prompt(at_ms, "Mend the test") + self.writer.request(at_ms + 1))

    def end(self, at_ms):
        return self.write(self.writer.reply(at_ms, Reply(at_ms, "", "Done", Usage(100, 10))) + self.writer.end(at_ms))

    def turn(self, at_ms):
        return self.begin(at_ms).end(at_ms + 2000)


@pytest.fixture(params=SOURCES)
def session(request, rig):
    return Session(request.param, rig.home, T0 - 2 * DAY)


@pytest.mark.parametrize("starts_ms", [[-DAY, 50 * YEAR], [-DAY, 9 * YEAR, -HOUR], [-HOUR, -DAY]])
def test_only_what_follows_the_first_start_is_sent(rig, session, starts_ms):
    for start_ms in starts_ms:
        session.turn(T0 + start_ms)
    rig.start()
    session.turn(T0 + 1000)
    assert (rig.wait(10).turns(), rig.sent_tokens()) == ([(len(starts_ms) + 1, "completed")], 100)


def test_a_turn_that_runs_at_the_first_start_is_sent_although_the_clock_is_set_back(rig, session):
    session.begin(T0 + 30 * DAY)
    rig.start(at=T0 + 30 * DAY + 5).step_clock(-30 * DAY)
    session.end(T0 + 1000)
    assert (rig.wait(10).turns(), rig.sent_tokens()) == ([(1, "completed")], 100)


def test_a_turn_that_had_died_by_the_first_start_stays_history(rig, session):
    session.begin(T0 - HOUR)
    rig.start()
    session.turn(T0 + 1000)
    assert rig.wait(10).turns() == [(2, "completed")]


@pytest.mark.parametrize(("start_ms", "sent"), [(-DAY, [2]), (YEAR, [1, 2])])
def test_in_a_log_that_was_rewritten_the_stamps_decide_unless_they_are_ahead(rig, start_ms, sent):
    session = Session("codex", rig.home, T0 - DAY).turn(T0 + start_ms)
    rig.start()
    session.path.write_bytes(session.path.read_bytes().replace(b"\n", b"\r\n"))
    session.turn(T0 + 1000)
    assert [number for number, _ in rig.wait(10).turns()] == sent


def test_a_named_pipe_in_a_logs_place_holds_up_no_first_start(rig):
    (pipe := Log(rig.home, "pipe").path).unlink()
    os.mkfifo(pipe)
    assert rig.start().at(Log(rig.home).whole_turn().now_ms).turns() == [(1, "completed")]


def test_a_far_file_time_silences_no_log_without_rows(rig):
    log = Log(rig.home)
    os.utime(log.path, (4e9, 4e9))
    assert rig.start().at(log.whole_turn().now_ms).wait(10).turns() == [(1, "completed")]


@pytest.mark.parametrize(("age_ms", "counted"), [(3 * HOUR, 200), (2 * DAY, None)])
def test_turns_that_arrive_late_at_an_exporter_that_has_long_run_are_no_news(rig, session, age_ms, counted):
    rig.start(at=T0 - 30 * DAY).at(T0)
    session.turn(T0 - age_ms).turn(T0 - age_ms + MINUTE)
    assert (rig.wait(5).kinds(), rig.sent_tokens(), len(rig.stored())) == ([], 200, 2)
    assert rig.scrape()("cvp_tokens_total", type="input") == counted


def test_of_a_burst_of_rows_only_the_turn_that_was_shown_and_the_latest_are_announced(rig, session):
    rig.start()
    session.begin(T0)
    rig.wait(1).step_clock(3 * HOUR)
    session.end(T0 + 5000).turn(T0 + HOUR).turn(T0 + 2 * HOUR).turn(T0 + 3 * HOUR - MINUTE)
    announced = [(str(each.kind), each.turn) for each in rig.wait(3).transitions()]
    assert announced == [("started", 1), ("ended", 1), ("started", 4), ("ended", 4)]
    assert rig.scrape()("cvp_turns_total") == 4
