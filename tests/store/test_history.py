import shutil
import sqlite3
from contextlib import closing
from itertools import permutations

import pytest
from msgspec import structs

from cvp_exporter.errors import UserError
from cvp_exporter.events import EndReason
from cvp_exporter.offline.archive import Archive
from cvp_exporter.sources.endings import Endings
from cvp_exporter.store import database, history_rows
from cvp_exporter.store.history import History
from cvp_exporter.store.state import open_shared
from cvp_exporter.store.writes import Writes
from cvp_exporter.turns.fold import PLAIN, Context
from cvp_exporter.turns.state import Turn
from cvp_exporter.usage.prices import Prices
from cvp_exporter.usage.sums import Grouping, Scope
from cvp_exporter.views.sessions import Tokens, Verdict, turn_record
from tests.support.claude_code import Transcript, usage
from tests.support.logs import FIXTURES, T0, Folded, Log, logs_in

VERDICT = Verdict(20, 0.8, 0.5, 1.5)


@pytest.fixture
def history():
    with closing(database.in_memory()) as db:
        yield History(Writes(db))


def sync(history, *homes, locks="ignore"):
    problems = []
    list(Archive(history, PLAIN, problems.append, Endings(locks)).sync(logs_in(*homes)))
    assert history.writes.commit()
    assert not problems
    return history.report().total


def serve(history, path, verdict=None, context=PLAIN):
    """As the live loop writes."""
    for each in Folded(path, context=context).finished:
        history.add_turn(each, turn_record(each, verdict)) if isinstance(each, Turn) else history.add(each)
    assert history.writes.commit()


def tables(history):
    return [history.writes.read(f"SELECT * FROM history_{name}") for name in ("sessions", "turns", "calls")]


def test_a_stored_turn_is_the_one_that_was_folded(history, tmp_path):
    log = Log(tmp_path).whole_turn()
    serve(history, log.path, VERDICT)
    turn = Folded(log.path, context=Context(Prices())).finished[-1]
    assert history.recent(5) == [turn_record(turn, VERDICT)]
    assert history.recent(5)[0].cost_usd == pytest.approx((300 * 0.14 + 30 * 0.28) / 1e6, abs=1e-6)


def test_copies_that_reach_differently_far_give_the_same_history_in_any_order(tmp_path):
    log = Log(tmp_path / "whole").whole_turn().start()
    for name, more in ("thinking", lambda: log.reply().call()), ("in tool", lambda: log.result(5).next_step()):
        shutil.copytree(tmp_path / "whole", tmp_path / name)
        more()
    log.reply().end()
    results = []
    for order in ["whole"], *permutations(["whole", "thinking", "in tool"]):
        with closing(database.in_memory()) as db:
            total = sync(history := History(Writes(db)), *[tmp_path / order[0]])
            for name in order[1:]:
                total = sync(history, tmp_path / name)
            results.append(tables(history))
    assert all(result == results[0] for result in results)
    assert (total.turns, total.steps, total.tool_calls, total.input_tokens) == (2, 5, 3, 500)
    assert (total.model_s, total.tool_s) == (16, 7)


ISSUED = "msg_01" + "A" * 22


@pytest.mark.parametrize("order", [("parent", "both"), ("both", "parent")])
def test_a_subagents_answer_counts_once_whenever_its_own_log_is_there(history, tmp_path, order):
    parent = Transcript(tmp_path / "both").say().call("Agent").subagent_said(ISSUED, 7).result().answer()
    shutil.copytree(parent.home, tmp_path / "parent")
    child = Transcript(parent.home, agent="a1").say().answer(id=ISSUED, tokens=usage(7, 1000))
    assert [sync(history, tmp_path / name).input_tokens for name in order] == [1200, 1200]
    assert history.report(Scope(session="a1")).total == history.report(Scope(homes=[child.path])).total
    assert history.report(Scope(session="a1")).total.input_tokens == 1000


def test_a_fork_from_the_middle_of_a_turn_adds_nothing_once_its_original_is_deleted(history, tmp_path):
    original = Transcript(tmp_path).say().call().result().system("compact_boundary").call().result().answer()
    fork = Transcript(tmp_path, 2, now_ms=original.now_ms)
    fork.copy(original.rows[3:], sessionId=fork.id).whole_turn()
    assert sync(history, tmp_path).input_tokens == 500
    original.path.unlink()
    total = sync(history, fork.whole_turn().path)
    assert (total.steps, total.tool_calls, total.input_tokens) == (7, 4, 700)


@pytest.mark.parametrize("requests", [(None, None), ("req-1", "req-2")])
def test_answers_that_a_gateway_gave_one_id_all_count(history, tmp_path, requests):
    for number, request in enumerate(requests):
        Transcript(tmp_path, number).say().answer(id="msg_" + "0" * 24, requestId=request)
    assert sync(history, tmp_path).input_tokens == 200


def test_a_turn_that_was_closed_goes_on_and_ends_again(history, tmp_path):
    log = Log(tmp_path).start().work().reply().call()
    sync(history, tmp_path)
    assert [record.outcome for record in history.recent(5)] == [EndReason.INTERRUPTED]
    log.result().next_step().reply().end()
    assert sync(history, tmp_path).input_tokens == 300
    assert [(record.outcome, record.steps) for record in history.recent(5)] == [(EndReason.COMPLETED, 3)]


def test_an_open_turns_steps_count_and_it_ends_a_week_after_its_log_went(history, tmp_path):
    serve(history, Log(tmp_path).start().work().work().path)
    report = history.report()
    assert (report.open_turns, report.total.turns, report.total.input_tokens, history.recent(5)) == (1, 0, 200, [])
    for days, outcomes in (6, []), (8, [EndReason.INTERRUPTED]):
        history.end_abandoned(T0 + days * 86_400_000)
        history.writes.commit()
        assert [record.outcome for record in history.recent(5)] == outcomes


@pytest.mark.parametrize("live_first", [True, False])
def test_what_only_the_live_loop_knows_is_kept(history, tmp_path, live_first):
    log = Log(tmp_path).start().work(run=1000).reply().end()
    asleep = Context(sleeps=[(T0 + 10_000, T0 + 910_000)])
    writers = [lambda: serve(history, log.path, VERDICT, asleep), lambda: sync(history, tmp_path)]
    for write in writers if live_first else reversed(writers):
        write()
    (record,) = history.recent(5)
    assert (record.forecast, record.working_s, history.report().total.tool_s) == (VERDICT, 104, 100)


def test_a_restored_log_that_reuses_a_turns_number_adds_to_history(history, tmp_path):
    log = Log(tmp_path).whole_turn()
    backup = log.path.read_bytes()
    sync(history, log.whole_turn().path)
    log.path.write_bytes(backup)
    log.turn = 1
    assert sync(history, log.whole_turn(steps=1).path).input_tokens == 800
    assert [record.turn for record in history.recent(5)] == [1, 2, 2]


def test_pages_hold_each_turn_once_while_turns_are_added(history, tmp_path):
    logs = [Log(tmp_path, name).whole_turn().whole_turn().whole_turn() for name in ("ab", "abc")]
    sync(history, tmp_path)
    page = history.turns(limit=3)
    sync(history, logs[0].whole_turn().path)
    last = history.turns(limit=3, cursor=page.next)
    assert [record.turn for record in page.turns + last.turns] == [3, 3, 2, 2, 1, 1]
    assert len(set(page.turns + last.turns)) == 6
    assert last.next is None
    middle = Scope(session="ab", since_ms=T0 + 30_000, until_ms=T0 + 50_000)
    assert [(record.session, record.turn) for record in history.turns(middle).turns] == [("ab", 2)]
    assert (history.session_ids("ab", 5), history.session_ids("%", 5)) == (["ab", "abc"], [])
    with pytest.raises(UserError, match="cursor"):
        history.turns(cursor="1 OR 1")


def test_each_models_tokens_are_kept_by_kind_and_an_unknown_one_is_unpriced(history, tmp_path):
    usage = {"inputTokens": 100, "outputTokens": 10, "cacheReadTokens": 700, "cacheWriteTokens": 200}
    Log(tmp_path).start().reply(usage=usage).call().result().next_step().reply(model="my-model").end()
    total = sync(history, tmp_path)
    known, unknown = (report := history.report(by=[Grouping.MODEL])).rows
    assert (known.input_tokens, known.cache_read_tokens, known.cache_write_tokens) == (1000, 700, 200)
    assert (unknown.model, unknown.cost_usd, unknown.unpriced_tokens) == ("my-model", None, 110)
    assert (total.cost_usd, total.unpriced_tokens, report.unpriced_models) == (known.cost_usd, 110, ["my-model"])


def test_history_follows_a_newer_price_table_without_its_logs(history, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(history_rows, "table_edition", lambda: -1)
        patch.setattr(history.prices, "listed", lambda *call: None)
        serve(history, Log(tmp_path).whole_turn().path)
    assert history.report().total.cost_usd is None
    assert sync(history, tmp_path / "nothing").cost_usd == pytest.approx((300 * 0.14 + 30 * 0.28) / 1e6)


def test_numbers_and_names_that_sqlite_cannot_take_cost_no_other_turn(history, tmp_path):
    serve(history, Log(tmp_path).whole_turn().path)
    step, *_, turn = Folded(Log(tmp_path, "odd").whole_turn().path).finished
    turn.model, turn.number, call = "\ud800", 1 << 70, step.model_calls[0]
    call.usage, call.start_ms, call.model = structs.replace(call.usage, input=1 << 70), -(1 << 70), "\ud800"
    history.add(step)
    history.add_turn(turn, turn_record(turn))
    assert history.writes.commit()
    assert (history.report().total.turns, history.report().total.input_tokens) == (2, 300)


def test_a_log_does_not_pass_as_read_while_its_rows_cannot_be_written(history, tmp_path, monkeypatch):
    monkeypatch.setattr("cvp_exporter.store.writes.MAX_PENDING", 0)
    Log(tmp_path).whole_turn()
    history.writes.db.execute("PRAGMA query_only = 1")  # until the first commit has failed
    for _ in Archive(history, PLAIN, print).sync(logs_in(tmp_path)):
        history.writes.commit()
        history.writes.db.execute("PRAGMA query_only = 0")
    assert sync(history, tmp_path).input_tokens == 300


def test_format_1s_turns_are_kept_and_count_once_with_or_without_their_logs(tmp_path):
    shutil.copytree(FIXTURES / "state-v1", tmp_path / "state")
    with open_shared(tmp_path / "state") as writes:
        first, *others = (history := History(writes)).recent(5)
        assert (first.session, first.agent, first.workspace, first.turn, len(others)) == ("s1", "dsh", "shop", 1, 2)
        assert (first.tokens, first.forecast) == (Tokens(300, 30), Verdict(87.6, 0.5, 0, 12.487))
        before = history.report().total
        assert (before.turns, before.cost_usd) == (3, None)
        assert before.unpriced_tokens == before.input_tokens + before.output_tokens

        log = Log(tmp_path / "home").start(after=10).work(4)  # cut back to the first turn's first step
        for priced, more in (110, lambda: log.work(4).reply(4).end()), (330, lambda: None):
            after = sync(history, tmp_path / "home")
            assert (after.turns, after.steps, after.input_tokens) == (3, before.steps, before.input_tokens)
            assert after.unpriced_tokens == before.unpriced_tokens - priced
            more()
        assert history.recent(5)[0] == structs.replace(first, cost_usd=0.00005, unpriced_tokens=0)
        with pytest.raises(sqlite3.OperationalError):
            writes.read("SELECT * FROM turns")
