"""A parent's work is not over, on the board or in the feed, while its subagents may still be at it."""

import pytest

from cvp_exporter.learning.sessions import LOST_MS
from tests.live.test_transitions import delegate
from tests.support.logs import Log


def endings(rig):
    return [each for each in rig.transitions("s1") if each.kind == "ended"]


def test_a_home_that_is_away_ends_no_delegated_work(rig, tmp_path):
    _, child = delegate(rig.start())
    rig.wait(2).home.rename(away := tmp_path / "away")
    assert (rig.wait(8).view().phase, rig.scrape()("cvp_turn_info"), endings(rig)) == ("lost", None, [])
    away.rename(rig.home)
    rig.at(child.work(think=20).now_ms).wait(12)
    assert (rig.view().phase, endings(rig)) == ("delegating", [])
    rig.at(child.reply(20).end().now_ms).wait(3)
    assert (rig.view().phase, [each.outcome for each in endings(rig)]) == ("done", ["completed"])


def test_a_subagent_that_never_returns_holds_one_ending_for_a_while(rig):
    parent, child = delegate(rig.start())
    rig.wait(2)
    child.path.unlink()
    assert endings(rig.wait(15)) == []
    assert len(endings(rig.at(rig.now_ms + LOST_MS).wait(1))) == 1
    parent.now_ms = rig.now_ms
    assert len(endings(rig.at(parent.whole_turn().now_ms))) == 2


def test_nothing_is_shown_as_done_while_a_subagent_may_yet_appear(rig):
    rig.start()
    parent = Log(rig.home).start().reply().call("subagent").result(0).next_step().reply(0).end()
    assert (rig.at(parent.now_ms).view().phase, endings(rig)) == ("delegating", [])
    assert (rig.wait(2).view().phase, len(endings(rig))) == ("done", 1)


def test_the_length_of_delegated_work_includes_the_time_before_a_restart(rig):
    _, child = delegate(rig.start())
    rig.at(child.work(think=60).now_ms).stop().start().wait(2)
    rig.at(child.reply(20).end().now_ms).wait(3)
    assert endings(rig)[0].elapsed_s == pytest.approx(83, abs=2)
