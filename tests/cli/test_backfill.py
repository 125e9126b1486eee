import csv
import fcntl
import shutil
import signal
import threading
from datetime import UTC, datetime

import psutil
import pytest

from cvp_exporter.clock import wall_clock
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.telemetry.environment import CAPTURE_VARIABLE
from cvp_exporter.telemetry.spans import SpanBuilder
from tests.support.checks import call, check_backfill
from tests.support.logs import CAPTURES, FIXTURES, T0, Log, simulated, write
from tests.support.programs import COMMAND, Program, cvp, until
from tests.support.sink import GrpcSink, attributes

EXPECTED = list(csv.DictReader((FIXTURES / "expected.tsv").read_text().splitlines(), delimiter="\t"))


def turns(sink):
    return [(each["cvp.turn.number"], each["cvp.turn.end_reason"]) for each in map(attributes, sink.named("invoke"))]


@pytest.fixture(scope="module")
def large_home(tmp_path_factory):
    """Several parcels, of every agent."""
    home = tmp_path_factory.mktemp("large")
    for seed, agent in enumerate(SOURCES):
        write(simulated(home / agent, seed, turns=20, agent=agent))
    return home


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: row["home"])
def test_it_agrees_with_the_captures(row, sink, monkeypatch):
    check_backfill(FIXTURES / row["home"], row, sink, monkeypatch)


@pytest.mark.parametrize("name", [row["home"][9:] for row in EXPECTED if "subagent" in row["home"]] + ["workflow"])
def test_every_subagent_turn_links_to_its_own_call(name, sink):
    call("backfill", CAPTURES / name)
    calls = {span.span_id: span for span in sink.named(("execute_tool subagent", "execute_tool workflow"))}
    children = [span for span in sink.named("invoke_agent") if attributes(span)["cvp.turn.origin"] == "subagent"]
    assert sorted(link.span_id for child in children for link in child.links) == sorted(calls) != []


def test_workers_and_grpc_give_what_one_process_and_http_give(large_home, sink, monkeypatch):
    with GrpcSink() as other:
        assert "spans of 60 turns" in cvp("backfill", large_home, "--locks", "trust", env=other.env).stdout
    monkeypatch.setattr("cvp_exporter.workers.cores", lambda: 1)
    monkeypatch.setattr("cvp_exporter.delivery.backfill.LARGE_BYTES", 1 << 20)
    call("backfill", large_home, "--locks", "trust")
    assert sink.spans == other.spans
    assert {span.name for span in sink.named("invoke_agent")} == {f"invoke_agent {agent}" for agent in SOURCES}


def test_a_running_turn_is_left_open(tmp_path, sink):
    Log(tmp_path, now_ms=wall_clock()).start().work()
    assert "1 turn was left open" in call("backfill", tmp_path).output
    assert (len(sink.named("step")), turns(sink)) == (1, [])


def test_since_takes_whole_turns_by_their_start(tmp_path, sink):
    Log(tmp_path, "old", T0 - 86_400_000).whole_turn()
    log = Log(tmp_path).whole_turn().start().work()
    since = datetime.fromtimestamp(log.now_ms / 1000, UTC).isoformat()
    log.work().reply().end().whole_turn()
    call("backfill", tmp_path, "--since", since)
    assert (turns(sink), len({span.trace_id for span in sink.spans})) == ([(3, "completed")], 1)
    assert "Sent 0 spans" in call("backfill", tmp_path, "--since", "yesterday").output
    assert "not a time" in call("backfill", tmp_path, "--since", "lately", code=1).output


def test_copies_count_once_and_lose_nothing_where_they_part(tmp_path, sink):
    log = Log(tmp_path / "a").whole_turn().start().work()
    shutil.copytree(tmp_path / "a", tmp_path / "cut")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    own, log.path = log.path, tmp_path / "b" / log.path.relative_to(tmp_path / "a")
    twin = dict(vars(log))
    log.reply().end().whole_turn(steps=1)
    vars(log).update(twin, path=own)
    log.reply().end().start(after=500).work().work().reply().end()
    call("backfill", tmp_path)
    assert sorted(turns(sink)) == [(1, "completed"), (2, "completed"), (3, "completed"), (3, "completed")]
    assert len({span.span_id for span in sink.spans}) == len(sink.spans)
    assert len(sink.named("chat")) == 3 + 2 + 2 + 3


def test_a_stale_copy_does_not_end_a_living_turn(tmp_path, sink):
    log = Log(tmp_path / "live", now_ms=wall_clock()).start().work()
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    with log.work().path.with_name("session.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "1 turn was left open" in call("backfill", tmp_path, "--locks", "trust").output
    assert (len(sink.named("step")), turns(sink)) == (2, [])


def test_ids_keep_the_meaning_that_the_exporter_gave_them_through_a_restore_and_sleep(rig, sink):
    rig.start()
    log = Log(rig.home).whole_turn()
    backup = log.path.read_bytes()
    rig.at(log.whole_turn().now_ms)
    log.path.write_bytes(backup)
    log.turn = 1
    rig.at(log.start(after=5).reply().call().now_ms).step_clock(3_600_000).wait(1)
    rig.at(log.result(3602).end().now_ms)
    call("backfill", rig.home, "--state-dir", rig.state_dir)

    def meanings(holder):
        spans = holder.named("invoke")
        return [
            (each.span_id, each.start_time_unix_nano, attributes(each)["cvp.turn.working_seconds"]) for each in spans
        ]

    assert meanings(sink) == meanings(rig.backend)[::2]
    assert meanings(sink)[1][2] == 4


def test_a_price_file_sets_the_cost(tmp_path, sink):
    Log(tmp_path / "home").start().reply(model="own").next_step().reply(model="unheard-of").end()
    (prices := tmp_path / "prices.toml").write_text("[own]\ninput = 1000\noutput = 10000\n")
    call("backfill", tmp_path / "home", "--prices", prices)
    assert [attributes(span).get("cvp.cost_usd") for span in sink.named("chat")] == [pytest.approx(0.2), None]
    assert attributes(sink.named("invoke_agent")[0])["cvp.turn.unpriced_tokens"] == 110


def test_content_is_captured_only_from_dsh_and_from_agents_that_are_named(tmp_path, sink, monkeypatch):
    for agent, variable in ("dsh", "DSH_HOME"), ("claude-code", "CLAUDE_CONFIG_DIR"), ("codex", "CODEX_HOME"):
        write(simulated(tmp_path / agent, turns=1, agent=agent))
        monkeypatch.setenv(variable, str(tmp_path / agent))
    monkeypatch.setenv(CAPTURE_VARIABLE, "SPAN_ONLY")
    for arguments, expected in ([], {"dsh"}), (["--agents", "codex"], {"codex"}):
        sink.spans.clear()
        call("backfill", *arguments)
        spans = map(attributes, sink.spans)
        assert {each["gen_ai.agent.name"] for each in spans if "gen_ai.tool.call.result" in each} == expected


def test_an_exception_costs_one_session(tmp_path, sink, monkeypatch):
    def build(builder, record, *more):
        if getattr(record, "turn", record).session.id == "b":
            raise KeyError
        return sound(builder, record, *more)

    sound = SpanBuilder.build
    monkeypatch.setattr(SpanBuilder, "build", build)
    for name in "abc":
        Log(tmp_path, name).whole_turn()
    assert "1 log had problems" in call("backfill", tmp_path, code=1).output
    assert [attributes(span)["gen_ai.conversation.id"] for span in sink.named("invoke_agent")] == ["a", "c"]


def test_it_fails_unless_all_was_accepted(sink):
    sink.judge = lambda spans: 401
    assert "HTTP 401" in call("backfill", CAPTURES / "todo", code=1).output
    sink.judge = lambda spans: 400 if any(span.name == "invoke_agent dsh" for span in spans) else 200
    assert "refused 1 span " in call("backfill", CAPTURES / "todo", code=1).output
    assert len(sink.spans) == 23


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_stops_it_and_its_workers_in_mid_request(large_home, sink, number):
    release = threading.Event()
    sink.judge = lambda spans: release.wait(30) and 200
    with Program(*COMMAND, "backfill", large_home) as backfill:
        until(lambda: sink.requests)
        workers = psutil.Process(backfill.process.pid).children()
        backfill.process.send_signal(number)
        assert backfill.process.wait(5) == (-number if number is signal.SIGKILL else 128 + number)
        until(lambda: not any(map(lives, workers)), timeout=5)
        assert "Traceback" not in backfill.output
    release.set()


def lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
