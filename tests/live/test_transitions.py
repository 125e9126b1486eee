import pytest

from cvp_exporter.views.transitions import Feed
from tests.support.logs import Log

MINUTE = 60_000


def subagent(rig, parent, id="child"):
    return Log(rig.home, id, parent.now_ms, parentSession=parent.id, origin="subagent")


def delegate(rig):
    """A parent whose turn is over, and the subagent that it started."""
    parent = Log(rig.home).start().reply().call("subagent")
    child = subagent(rig, parent).start()
    rig.at(parent.result(0, "started subagent child").next_step().reply().end().now_ms)
    return parent, child


def test_all_that_happens_between_two_polls_is_told_in_order(rig):
    rig.start()
    log = Log(rig.home).start().reply().call()
    for approval in "ab":
        log.row("approval/asked", id=approval, callId="c1").row("approval/decided", 3, id=approval, outcome="allowed")
    rig.at(log.result().end("aborted").start().end("error", error={"code": "SERVER"}).now_ms)
    assert rig.kinds() == ["started", "waiting", "resumed", "waiting", "resumed", "ended", "started", "ended"]
    _, waiting, *_, aborted, _, failed = rig.transitions()
    assert (waiting.waiting_for, waiting.tool, waiting.agent, waiting.workspace) == ("approval", "bash", "dsh", "shop")
    assert (aborted.outcome, aborted.turn, aborted.elapsed_s, aborted.cost_usd > 0) == ("aborted", 1, 3, True)
    assert (failed.outcome, failed.error_type, failed.title) == ("error", "SERVER", None)


def test_a_restart_tells_nothing_again(rig):
    rig.start()
    log = Log(rig.home).whole_turn().start().reply().call("ask_user_question")
    assert rig.at(log.now_ms).kinds() == ["started", "ended", "started", "waiting"]
    rig.stop()
    Log(rig.home, "meanwhile", log.now_ms).whole_turn()
    assert rig.start(at=log.now_ms + MINUTE).wait(3).kinds() == []
    assert (rig.view().waiting_for, rig.view().waiting_s) == ("question", 63)
    assert rig.at(log.result(70).end().now_ms).kinds() == ["resumed", "ended"]


def test_a_loop_and_a_stall_are_told_once(rig):
    rig.start()
    log = Log(rig.home).start()
    for _ in range(8):
        rig.at(log.work(command="make").now_ms)
    assert rig.at(log.now_ms + 16 * MINUTE).wait(3).kinds() == ["started", "looping", "stalled"]
    assert rig.at(log.now_ms + 121 * MINUTE).wait(3).kinds()[3:] == ["lost"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_parent_is_delegating_until_its_subagent_wakes_it(rig, restart):
    rig.start()
    parent, child = delegate(rig)
    if restart:
        rig.stop().start()
    rig.at(child.work(think=40).now_ms).at(child.work(think=40).now_ms)
    assert (rig.view().phase, rig.view().subagents, rig.view().forecast) == ("delegating", 1, None)
    assert rig.scrape()("cvp_turn_info", session="s1", phase="delegating") == 1
    assert rig.at(child.reply().end().now_ms).wait(1).view().phase == "delegating"
    assert "ended" not in rig.kinds("s1")
    parent.now_ms = rig.now_ms
    rig.at(parent.start(source="runtime").now_ms).at(parent.reply(3).end().now_ms)
    first, last = (each for each in rig.transitions("s1") if each.kind == "ended")
    assert ((first.turn, first.goes_on), (last.turn, last.goes_on), rig.view().phase) == ((1, True), (2, False), "done")
    assert last.elapsed_s == pytest.approx(90, abs=2)
    assert last.cost_usd == pytest.approx(sum(turn.cost_usd for turn in rig.wait(3).stored()), abs=1e-5)


def test_a_parent_that_is_not_woken_ends_with_its_subagent(rig):
    rig.start()
    _, child = delegate(rig)
    rig.at(child.reply(20).end().now_ms).wait(2)
    assert [(each.session, each.goes_on) for each in rig.transitions() if each.kind == "ended"] == [
        ("child", False),
        ("s1", False),
    ]
    assert (rig.view().phase, rig.scrape().all("cvp_turn_info")) == ("done", [])


def test_a_parent_waits_while_its_foreground_subagent_does(rig):
    rig.start()
    parent = Log(rig.home).start().reply().call("workflow")
    child = subagent(rig, parent).start().reply().call().row("approval/asked", id="a", callId="c1")
    view = rig.at(child.now_ms).at(child.now_ms + 30 * MINUTE).view()
    assert (view.phase, view.waiting_for, view.forecast, view.elapsed_s) == ("waiting", "subagent", None, 4)
    view = rig.at(child.row("approval/decided", 1800, id="a", outcome="allowed").now_ms).wait(7).view()
    assert (view.phase, view.elapsed_s, bool(view.forecast)) == ("tool", 11, True)
    assert rig.kinds("s1") == rig.kinds("child") == ["started", "waiting", "resumed"]


@pytest.mark.parametrize(("earlier", "overdue"), [(4, False), (5, True)])
def test_a_call_is_overdue_against_like_calls(rig, earlier, overdue):
    rig.start()
    log = Log(rig.home).start()
    for number in range(earlier):
        log.work(run=25, command=f"cd /srv/{number} && uv run pytest -k {number}").work(run=600, command="make all")
    rig.at(log.reply().end().now_ms).stop().start()
    log.start(after=1).reply().call(command="uv run pytest")
    view = rig.at(log.now_ms).at(log.now_ms + 70_000).view()
    assert (view.overdue, view.tool_s, view.usual_tool_s) == (False, 70, 25)
    assert rig.wait(10).scrape()("cvp_turn_overdue") == rig.kinds().count("overdue") == overdue
    log.result(80).next_step().reply().call(command="make all")
    view = rig.at(log.now_ms).at(log.now_ms + 20 * MINUTE).view()
    assert (view.overdue, view.phase, bool(view.forecast)) == (False, "tool", True)
    assert rig.at(log.now_ms + 31 * MINUTE).view().phase == "stalled"


def test_the_feed_resumes_from_an_id_even_across_a_restart():
    before, after = Feed(1000), Feed(2000)
    for name in "abc":
        before.publish(name)
        after.publish(name.upper())
    (first, _), *rest = before.after(0)
    assert before.after(first) == rest == [(first + 1, "b"), (first + 2, "c")]
    assert before.after(before.last_id) == []
    assert [name for _, name in after.after(before.last_id)] == ["A", "B", "C"]


def test_an_ending_waits_for_a_subagent_whose_log_comes_late(rig):
    rig.start()
    parent = (
        Log(rig.home).start().reply().call("subagent").result(0, "started subagent child").next_step().reply(0).end()
    )
    rig.at(parent.now_ms)
    subagent(rig, parent).start()
    assert (rig.wait(5).view().phase, rig.kinds("s1")) == ("delegating", ["started"])


def test_a_restart_beside_a_foreground_subagent_ends_nothing(rig):
    rig.start()
    parent = Log(rig.home).whole_turn().start().reply().call("workflow")
    rig.at(subagent(rig, parent, "a-child").start().now_ms).stop().start(at=parent.now_ms + 1000)
    assert (rig.wait(3).kinds(), rig.view().phase) == ([], "tool")


def test_stopping_tells_what_was_just_logged(rig):
    rig.start()
    Log(rig.home).whole_turn()
    assert rig.stop().kinds() == ["started", "ended"]
