import logging
import os
import queue
import shutil
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from cvp_exporter.errors import UserError
from cvp_exporter.events import TurnEnded
from cvp_exporter.sources import listing
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.sources.catalog import SWEEP_POLLS, WATCHED_SWEEP_POLLS, Catalog
from cvp_exporter.sources.dsh.decoder import DshDecoder
from cvp_exporter.sources.selection import Selection
from cvp_exporter.sources.stored import distinct_sessions, find_logs, merged, stored_logs
from cvp_exporter.sources.watcher import Watcher
from tests.support.logs import Log, logs_in, simulated, unpacked, write
from tests.support.programs import until

every_agent = pytest.mark.parametrize("agent", SOURCES)


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A user whose agents have their default homes."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "DSH_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME":
        monkeypatch.delenv(name, raising=False)
    return {agent: source.default_homes()[0] for agent, source in SOURCES.items()}


def session(home, agent, seed=0):
    write(flushes := simulated(home, seed, turns=1, agent=agent))
    return flushes[-1][1]


def age(home):
    for path in [home, *home.rglob("*")]:
        os.utime(path, (1e9, 1e9), follow_symlinks=False)


def polled(*homes):
    (catalog := Catalog(Selection(homes), pytest.fail)).poll()
    return catalog


def paths(catalog):
    return sorted(Path(log.path) for log in catalog.logs.values())


def sweep(catalog, polls=SWEEP_POLLS, **more):
    return set().union(*(catalog.poll(**more) for _ in range(polls)))


@every_agent
def test_a_home_any_folder_in_it_a_log_and_a_link_all_work(tmp_path, agent):
    path = session(home := tmp_path / os.fsdecode(b"\xff home"), agent)
    (tmp_path / "link").symlink_to(home)
    inside = [[folder] for folder in path.parents if folder.is_relative_to(tmp_path)]
    for named in *inside, [path], [tmp_path / "link"], [home, tmp_path / "link", path]:
        assert [(log.agent, log.path) for log in logs_in(*named)] == [(agent, str(path))]


@every_agent
@pytest.mark.parametrize("name", ["copy.jsonl", "session.jsonl", "0b5c1d52-1f0e-4c1b-9b0a-3d3f7e2a9c11.jsonl", "a.zst"])
def test_a_log_under_another_name_goes_by_its_content(tmp_path, agent, name):
    data = unpacked(session(tmp_path / "home", agent))
    (folder := tmp_path / "saved").mkdir()
    (folder / name).write_bytes(zstandard.compress(data) if name.endswith("zst") else data)
    (tmp_path / "notes.txt").write_bytes(data)
    assert [log.agent for named in (folder, folder / name, tmp_path / "notes.txt") for log in logs_in(named)] == [
        agent
    ] * 3


def test_a_file_is_recognised_once_it_has_content(tmp_path):
    data = unpacked(Log(tmp_path / "home").start().path)
    (folder := tmp_path / "saved").mkdir()
    (path := folder / "copy.jsonl").touch()
    catalog = polled(folder)
    assert not catalog.logs
    path.write_bytes(data)
    assert sweep(catalog) == {str(path)}


def test_default_homes_are_found_late_named_once_and_narrowed(user, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    catalog = polled()
    assert (catalog.agents, catalog.roots, catalog.missing) == ([], [], [])
    for count, (agent, home) in enumerate(user.items(), 1):
        path = session(home, agent)
        assert [catalog.logs[place].path for place in catalog.poll()] == [str(path)]
        assert catalog.agents == list(user)[:count]
        assert [log.path for log in find_logs(Selection(agents=[agent]), pytest.fail)] == [str(path)]
    sweep(catalog)
    assert [caplog.text.count(f"logs of {source.title} in") for source in SOURCES.values()] == [1] * len(SOURCES)
    assert str(tmp_path) not in caplog.text
    assert {Path(root).parent for root in catalog.roots} == set(user.values())


@pytest.mark.parametrize("named", [True, False])
def test_nothing_but_logs_is_opened(user, monkeypatch, named):
    for agent, home in user.items():
        path = session(home, agent)
        for other in home / "history.jsonl", home / "plugins/a.jsonl", path.with_name("1.key"):
            other.parent.mkdir(exist_ok=True)
            other.write_bytes(unpacked(path))
    monkeypatch.setattr(listing, "LineReader", pytest.fail)
    assert len(polled(*user.values() if named else ()).logs) == len(SOURCES)


@every_agent
def test_subagents_logs_are_found_and_find_their_parents(tmp_path, agent):
    write(flushes := simulated(tmp_path, turns=20, agent=agent, subagents=True))
    catalog = polled(tmp_path)
    assert paths(catalog) == sorted({path for _, path, _ in flushes if path.suffix != ".json"})
    sessions = distinct_sessions(catalog.logs.values(), pytest.fail)
    children = [(info, log) for info, log in sessions if info.subagent]
    assert {catalog.find(agent, info.parent_id, log.path) for info, log in children} == {sessions[0][1]}
    assert catalog.find(agent, "nobody") is None


def test_the_highest_generation_wins_and_other_files_are_ignored(tmp_path):
    folder = Log(tmp_path).path.parent
    for name in "session.jsonl", "session.v10.jsonl", "session.v11.jsonl.zstd.0123456789ab.tmp", "session.v012.jsonl":
        (folder / name).touch()
    assert [(log.place, Path(log.path).name) for log in logs_in(tmp_path)] == [(str(folder), "session.v10.jsonl")]


def test_a_named_home_comes_and_goes(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    catalog = polled(home := tmp_path / "later")
    assert (catalog.poll(), catalog.missing, caplog.text.count("does not exist yet")) == (set(), [home], 1)
    home.mkdir()
    assert (catalog.poll(), catalog.missing) == (set(), [])
    place = str(Log(home).path.parent)
    assert (catalog.poll(), catalog.roots) == ({place}, [str(home / "sessions")])
    home.rename(tmp_path / "away")
    assert (catalog.poll(), catalog.logs, catalog.missing) == ({place}, {}, [home])
    (tmp_path / "away").rename(home)
    assert (catalog.poll(), list(catalog.logs)) == ({place}, [place])


def test_a_linked_folder_goes_away_comes_back_and_is_pointed_elsewhere(tmp_path):
    own, first, second = (Log(tmp_path / name, name).path for name in ("home", "disk", "other"))
    (link := tmp_path / "home/sessions/linked").symlink_to(first.parents[1])
    age(tmp_path)
    catalog = polled(tmp_path / "home")
    assert paths(catalog) == [first, own]
    (tmp_path / "disk").rename(tmp_path / "away")
    assert (catalog.poll(), paths(catalog)) == ({str(first.parent)}, [own])
    (tmp_path / "away").rename(tmp_path / "disk")
    assert (catalog.poll(), paths(catalog)) == ({str(first.parent)}, [first, own])
    link.unlink()
    link.symlink_to(second.parents[1])
    assert (catalog.poll(), paths(catalog)) == ({str(first.parent), str(second.parent)}, [own, second])
    link.unlink()
    assert (catalog.poll(), paths(catalog)) == ({str(second.parent)}, [own])


def test_loops_and_second_ways_to_a_folder_add_nothing(tmp_path):
    path = Log(tmp_path / "home").path
    project = path.parents[1]
    for name, target in {"up": "..", "root": tmp_path, "self": "self", "twin": path.parent}.items():
        (project / name).symlink_to(target)
    (catalog := Catalog(Selection([tmp_path / "home"]), lambda _: None)).poll()
    assert paths(catalog) == [path]
    (project / "twin").unlink()
    assert (catalog.poll(), paths(catalog)) == (set(), [path])


@every_agent
def test_a_new_session_is_found_by_the_next_poll(tmp_path, agent):
    session(tmp_path, agent)
    age(tmp_path)
    catalog = polled(tmp_path)
    path = session(tmp_path, agent, seed=1)
    assert [catalog.logs[place].path for place in catalog.poll()] == [str(path)]


def test_a_dormant_log_that_resumes_migrates_or_is_rewritten_is_found_within_one_sweep(tmp_path):
    logs = [Log(tmp_path, f"s{n}", version=3) for n in range(20)]
    age(tmp_path)
    catalog = polled(tmp_path)
    logs[3].start()
    shutil.copy(logs[7].path, logs[7].path.with_name("session.v4.jsonl.zstd"))
    before_ns = logs[9].path.stat().st_ctime_ns
    logs[9].path.write_bytes(logs[9].path.read_bytes()[::-1])
    until(lambda: os.utime(logs[9].path, (1e9, 1e9)) or logs[9].path.stat().st_ctime_ns != before_ns)
    assert sweep(catalog) == {str(logs[n].path.parent) for n in (3, 7, 9)}
    assert catalog.logs[str(logs[7].path.parent)].path.endswith("v4.jsonl.zstd")


def test_a_lost_event_is_made_up_for(tmp_path):
    logs = [Log(tmp_path, f"s{n}") for n in range(100)]
    age(tmp_path)
    sweep(catalog := polled(tmp_path), 3 * SWEEP_POLLS, watched=True)
    places = {str(log.start().path.parent) for log in logs}
    early = sweep(catalog, watched=True)
    assert early < places == early | sweep(catalog, WATCHED_SWEEP_POLLS, watched=True)


@pytest.mark.parametrize("seconds", [-(1 << 31), 15_000_000_000])
def test_any_modification_time_fits_in_64_bits(tmp_path, seconds):
    os.utime(Log(tmp_path).path, (seconds, seconds))
    assert [0 <= log.mtime_ns < 1 << 63 for log in polled(tmp_path).logs.values()] == [True]


def test_file_events_name_only_logs_and_find_a_new_session(tmp_path):
    old = Log(tmp_path)
    catalog, events = polled(tmp_path), queue.SimpleQueue()
    watcher = Watcher(events.put)
    watcher.watch(catalog.roots)
    try:
        until(lambda: old.row("session/title") and not events.empty())
        old.path.with_name("session.lock").write_text("x")
        new, seen = Log(tmp_path, "new"), set()
        while str(new.path.parent) not in catalog.logs:
            catalog.touch(touched := {*events.get(timeout=10), "/elsewhere/x"})
            seen |= touched
        assert seen <= {str(old.path), str(new.path), str(new.path.parent), "/elsewhere/x"}
    finally:
        watcher.stop()


def test_of_copies_the_one_that_reaches_furthest_is_read(tmp_path):
    log = Log(tmp_path / "b").whole_turn()
    for name in "ac":
        shutil.copytree(tmp_path / "b", tmp_path / name)
    log.whole_turn()
    assert [found.path for _, found in distinct_sessions(logs_in(tmp_path), pytest.fail)] == [str(log.path)]


def test_having_no_logs_is_an_error_that_names_the_cause(user, tmp_path):
    cut, problems = Log(tmp_path / "cut").path, []
    os.truncate(cut, 30)
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(UserError, match="is no session log"):
        stored_logs(Selection([cut]), problems.append)
    assert [problem.kind for problem in problems] == ["bad_header"]
    shutil.rmtree(tmp_path / "cut")
    causes = {(): "no session logs", ("x",): "does not exist", (".",): "holds no", ("notes.txt",): "is no session log"}
    for names, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            stored_logs(Selection([tmp_path / name for name in names]), pytest.fail)


@pytest.mark.parametrize("fails_at", [b'"session"', b"turn/end"], ids=["header", "later"])
def test_a_fault_of_ours_costs_one_log(tmp_path, monkeypatch, fails_at):
    broken, _ = Log(tmp_path, "broken").whole_turn(steps=60), Log(tmp_path, "sound").whole_turn()
    decode, problems = DshDecoder.decode, []

    def faulty(decoder, lines):
        assert not (fails_at in lines and decoder._path == str(broken.path))
        return decode(decoder, lines)

    monkeypatch.setattr(DshDecoder, "decode", faulty)
    events = list(merged(distinct_sessions(logs_in(tmp_path), problems.append), problems.append))
    assert [info.id for info, event in events if type(event) is TurnEnded] == ["sound"]
    assert [(problem.path, problem.kind) for problem in problems] == [(str(broken.path), "internal")]


class Disk:
    """What people and programs do to homes."""

    FOLDERS = ("a", "b", "a/sessions", "a/sessions/p", "b/sessions/p", "a/sessions/p/s", "a/sessions/q", "link")
    FILES = ("session.jsonl", "session.v4.jsonl", "copy.jsonl", "notes.txt")
    HEADER = b'{"type":"session","id":"s"}\n'

    def __init__(self, top, random):
        self.top, self.random = top, random

    def act(self):
        one, other = (self.top / name for name in self.random.sample(self.FOLDERS, 2))
        file = self.top / self.random.choice(("a/sessions/p/s", "b/sessions/p/t", "a/sessions/q/u"))
        file /= self.random.choice(self.FILES)
        with suppress(OSError):
            match self.random.randrange(8):
                case 0:
                    one.unlink() if one.is_symlink() else shutil.rmtree(one)
                case 1:
                    one.rename(other)
                case 2:
                    one.symlink_to(other)
                case 3:
                    file.unlink()
                case _:
                    write([(0, file, self.HEADER)])


@given(st.integers(0, 1 << 30))
def test_after_any_changes_polling_knows_what_a_fresh_look_finds(tmp_path_factory, seed):
    disk, known = Disk(tmp_path_factory.mktemp("disk"), random := Random(seed)), {}
    selection = Selection([disk.top / random.choice(("a", "link"))])
    catalog = Catalog(selection, lambda _: None)
    for _ in range(6):
        for _ in range(random.randrange(6)):
            disk.act()
        for place in sweep(catalog, 2 * SWEEP_POLLS):
            known[place] = catalog.logs.get(place)
        assert set(filter(None, known.values())) == set(catalog.logs.values()) == set(find_logs(selection, bool))
