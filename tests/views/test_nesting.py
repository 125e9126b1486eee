from hypothesis import given
from hypothesis import strategies as st

from cvp_exporter.turns.state import Phase
from cvp_exporter.views.nesting import MAX_DEPTH, arrange, matching, short_ids
from tests.support.logs import T0
from tests.support.views import view


def layout(*views):
    return [(str(row.section), "  " * row.depth + row.view.id) for row in arrange(views)]


def test_the_longest_wait_then_the_soonest_end_then_the_latest_news():
    assert layout(
        view("old", "done", updated_ms=T0),
        view("stalled", "stalled"),
        view("slow", left=600),
        view("lost", "lost"),
        view("just-asked", "waiting", waiting_s=5),
        view("new", "done", updated_ms=T0 + 1),
        view("quick", left=20),
        view("asked", "waiting", waiting_s=700),
    ) == [
        ("needs_you", "asked"),
        ("needs_you", "just-asked"),
        ("running", "quick"),
        ("running", "slow"),
        ("running", "stalled"),
        ("lost", "lost"),
        ("finished", "new"),
        ("finished", "old"),
    ]


def test_a_family_stands_where_its_most_urgent_member_would():
    assert layout(
        view("other", left=5),
        view("busy", left=1, parent_id="parent"),
        view("grandchild", "waiting", waiting_s=1, parent_id="between"),
        view("between", "done", parent_id="parent"),
        view("parent", "delegating"),
    ) == [
        ("needs_you", "parent"),
        ("needs_you", "  between"),
        ("needs_you", "    grandchild"),
        ("needs_you", "  busy"),
        ("running", "other"),
    ]


def test_one_that_delegates_takes_at_least_as_long_as_its_slowest_subagent():
    children = [view("a", left=10, parent_id="parent"), view("b", left=90, parent_id="parent")]
    rows = arrange([view("parent", "delegating"), *children, view("sooner", left=60), view("later", left=120)])
    assert [(row.view.id, row.at_least_s) for row in rows if not row.depth] == [
        ("sooner", None),
        ("parent", 90),
        ("later", None),
    ]


def test_a_running_turn_is_not_promised_sooner_than_its_subagent():
    children = [view("slow", left=90, parent_id="outlasted"), view("quick", left=5, parent_id="longer")]
    rows = arrange([view("outlasted", left=10), view("longer", left=60), *children])
    assert [(row.view.id, row.at_least_s) for row in rows if not row.depth] == [("longer", None), ("outlasted", 90)]


def test_finished_subagents_are_only_counted_and_only_for_their_turn():
    children = [view(f"c{number}", "done", parent_id="parent", updated_ms=T0 + number - 2) for number in range(55)]
    (row,) = arrange([view("parent"), *children])
    assert row.finished_subagents == 53


@given(st.lists(st.tuples(st.integers(0, 12), st.none() | st.integers(0, 14), st.sampled_from(Phase)), max_size=25))
def test_each_unfinished_session_has_one_row_whatever_its_parents_and_twins(specs):
    views = [view(str(id), phase, parent_id=None if parent is None else str(parent)) for id, parent, phase in specs]
    rows = arrange(views)
    shown = [id(row.view) for row in rows]
    assert len(shown) == len(set(shown))
    assert {id(each) for each in views if each.phase is not Phase.DONE} <= set(shown)
    assert all(row.depth <= MAX_DEPTH for row in rows)


def test_short_ids_tell_apart_those_that_begin_alike():
    short = {
        "session-ddc395d0-cf88-4833-b621-211bf9196aa6": "ddc395d0",
        "019b7e41-0a11-7000-8000-000000000001": "019b7e41-0a11",
        "019b7e41-9c22-7000-8000-000000000001": "019b7e41-9c22",
        "a-deadbeef": "a-deadbeef",
        "b-deadbeef": "b-deadbeef",
        "nightly-build-of-main": "nightly-build-of-main",
    }
    assert short_ids(short) == short
    assert [matching(part, short) for part in short.values()] == [[whole] for whole in short]


def test_a_whole_id_means_only_itself():
    assert [matching(part, ["s1", "s10", "s10"]) for part in ("s1", "s", "0", "x")] == [
        ["s1"],
        ["s1", "s10"],
        ["s10"],
        [],
    ]
