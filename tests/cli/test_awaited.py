import pytest

from cvp_exporter.cli.awaited import Awaited, Exit, Scope
from cvp_exporter.events import EndReason, Origin
from cvp_exporter.turns.state import Phase
from cvp_exporter.views.sessions import SessionView, Tokens, TurnRecord
from cvp_exporter.views.transitions import Kind, Transition

SAME = {"agent": "dsh", "model": "m", "tokens": Tokens(0, 0), "soft_cuts": 0, "steps": 1, "started_ms": 0}


def view(id, phase="tool", turn=1, parent=None, outcome=None, origin="person", workspace="shop"):
    facts = {"workspace": workspace, "parent_id": parent, "origin": Origin(origin), "updated_ms": 0, "elapsed_s": 1}
    return SessionView(id=id, phase=Phase(phase), turn=turn, outcome=outcome, **facts, **SAME)


def record(turn, outcome, origin="person"):
    counts = dict.fromkeys(("ended_ms", "working_s", "tool_calls", "tool_errors", "loops"), 0)
    facts = {"workspace": "shop", "parent_id": None, "origin": Origin(origin), "error_type": None}
    return TurnRecord(session="a", turn=turn, outcome=EndReason(outcome), **counts, **facts, **SAME)


def change(kind, id, turn=1, parent=None, workspace="shop", **more):
    facts = {"agent": "dsh", "workspace": workspace, "time_ms": 0, "parent_id": parent}
    return Transition(kind=Kind(kind), session=id, turn=turn, **facts, **more)


def ended(id, outcome="completed", **more):
    return change("ended", id, outcome=outcome, **more)


def exits(scope, sessions, *transitions):
    """After the snapshot, and after each transition."""
    awaited = Awaited(scope, sessions)
    return [awaited.exit] + [awaited.apply(each) or awaited.exit for each in transitions]


def test_a_session_that_is_over_gives_its_outcome_at_once():
    assert exits(Scope("a"), [view("a", "done", outcome="completed"), view("b")]) == [0]
    assert exits(Scope("a"), [view("a", "done", outcome="max-tokens")]) == [1]


def test_earlier_endings_and_lost_turns_are_no_part_of_all():
    assert exits(Scope(), [view("a", "done", outcome="error"), view("b", "lost")]) == [0]


def test_all_includes_what_starts_meanwhile_and_remembers_a_failure():
    steps = change("started", "b"), ended("a", "aborted"), ended("b")
    assert exits(Scope(), [view("a")], *steps) == [None, None, None, 1]


def test_work_goes_on_through_subagents_and_the_turn_that_they_wake():
    steps = ended("c", "error", parent="a"), ended("a", goes_on=True), change("started", "a", 2), ended("a", turn=2)
    for scope in Scope("a"), Scope():
        assert exits(scope, [view("a", "delegating"), view("c", parent="a")], *steps) == [None] * 4 + [0]


def test_only_a_wait_within_the_work_needs_a_person():
    steps = change("waiting", "b"), change("started", "c", parent="a"), change("waiting", "d", parent="c")
    assert exits(Scope("a"), [view("a"), view("b", "waiting")], *steps) == [None, None, None, 3]
    assert exits(Scope("a"), [view("c", "waiting", parent="a"), view("a", "delegating")]) == [3]


def test_an_ending_that_the_snapshot_already_held_is_not_taken_for_the_next():
    assert exits(Scope("a"), [view("a", turn=2)], ended("a", "error"), ended("a", turn=2)) == [None, None, 0]


def test_a_turn_that_gets_lost_is_still_awaited():
    assert exits(Scope(), [view("a")], change("lost", "a"), change("resumed", "a"), ended("a")) == [None] * 3 + [0]


def test_here_leaves_out_other_workspaces():
    steps = change("started", "c", workspace="api"), ended("a")
    assert exits(Scope(None, ["shop"]), [view("a"), view("b", "waiting", workspace="api")], *steps) == [None, None, 0]


@pytest.mark.parametrize(
    ("now", "history", "expected"),
    [
        ([view("a")], [], None),
        ([view("a", "done", outcome="error")], [], Exit.OTHER_ENDING),
        ([], [record(1, "completed")], Exit.COMPLETED),
        ([], [], None),
        ([view("a", "done", 0, outcome="error")], [], None),
        ([view("a", turn=2)], [record(1, "error")], Exit.OTHER_ENDING),
        ([view("a", turn=2, origin="automatic")], [record(1, "completed")], None),
        ([view("a", turn=3)], [record(2, "error", "automatic"), record(1, "completed")], Exit.OTHER_ENDING),
        ([view("a", "done", 2, outcome="error")], [record(2, "error"), record(1, "completed")], Exit.COMPLETED),
    ],
)
def test_after_a_gap_the_snapshot_and_the_history_tell(now, history, expected):
    (awaited := Awaited(Scope("a"), [view("a")])).look(now, lambda _: history)
    assert awaited.exit is expected
