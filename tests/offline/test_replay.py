import csv

import pytest
from msgspec import structs

from cvp_exporter.offline.replay import Replay
from cvp_exporter.sources.selection import Selection
from tests.support.checks import call
from tests.support.logs import T0, Log, simulated, write


def crew(home, turns=8):
    flushes = [flush for seed in range(3) for flush in simulated(home, seed, turns, T0 + 1000 + 7001 * seed)]
    return sorted(flushes, key=lambda flush: flush[0])


def replayed(home, model, every_s=5):
    rows = {}

    def keep(probes):
        for track, time_ms, reading in probes:
            rows[time_ms, track.turn.session.id] = reading and (*structs.astuple(reading.forecast), reading.progress)

    list(Replay(model, every_s, keep, rebuild=False).run(Selection([home]), pytest.fail))
    return rows


def test_cutting_a_home_at_any_instant_leaves_earlier_rows_unchanged(tmp_path, model):
    write(flushes := crew(tmp_path))
    whole = replayed(tmp_path, model)
    for share in 0.15, 0.4, 0.55, 0.9:
        for path in {path for _, path, _ in flushes}:
            path.unlink()
        write(kept := flushes[: int(share * len(flushes))])
        cut, last_ms = replayed(tmp_path, model), {path.parent.name: time_ms for time_ms, path, _ in kept}
        assert cut == {(at, id): row for (at, id), row in whole.items() if at <= last_ms[id]} != {}


def test_reading_more_often_changes_no_tick(tmp_path, model):
    write(crew(tmp_path, 3))
    assert replayed(tmp_path, model).items() < replayed(tmp_path, model, 1).items()


def test_run_gives_the_values_of_replay(rig, tmp_path, model):
    write(crew(tmp_path / "whole"))
    rows = replayed(tmp_path / "whole", model)
    history = simulated(rig.home, 9, 12, T0 - 10**7)
    write(history), write(simulated(tmp_path / "whole", 9, 12, T0 - 10**7))
    assert rows.items().isdisjoint(item for item in replayed(tmp_path / "whole", model).items() if item[1])
    rows, flushes, compared = replayed(tmp_path / "whole", model), crew(rig.home), 0
    rig.start()
    for (time_ms, id), row in sorted(rows.items()):
        if time_ms < T0 or row is None:
            continue
        while flushes and flushes[0][0] <= time_ms:
            write([flushes.pop(0)])
        rig.at(time_ms + 301)  # a tick runs once its rows have had time to reach the disk
        rig.now_ms = time_ms
        view = rig.view(id)
        assert (*structs.astuple(view.forecast), view.progress) == pytest.approx(row)
        compared += 1
    assert compared > 200


def test_the_csv(tmp_path):
    log = Log(tmp_path, "=cmd|x").start().reply(7).call("ask_user_question").result(5).next_step().reply(8).end()
    log.start().work(think=9)
    call("replay", tmp_path, "--out", out := tmp_path / "new/rows.csv", "--events", events := tmp_path / "events.csv")
    header, *rows = csv.reader(out.read_text().splitlines())
    assert ",".join(header) == "session,turn,time_ms,remaining_s,lower_s,upper_s,progress,confidence,done_1m,done_5m"
    assert [(row[0], row[1], int(row[2]) - T0, bool(row[3])) for row in rows] == [
        ("'=cmd|x", turn, time_ms, time_ms != 10_000)
        for turn, time_ms in [("1", 5000), ("1", 10_000), ("1", 15_000), ("2", 25_000), ("2", 30_000)]
    ]
    assert {len(row) for row in rows} == {len(header)}
    assert all(0 < float(row[-2]) <= float(row[-1]) <= 1 for row in rows if row[3])
    assert events.read_text() == "time_ms,event\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--events", "rows.csv"], "both name"), (["--events", "."], "is a folder"), (["--every", "nan"], "not a number")],
)
def test_a_mistake_leaves_the_earlier_rows(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Log("home").whole_turn()
    (tmp_path / "rows.csv").write_text("earlier")
    assert cause in call("replay", "home", "--out", "rows.csv", *options, code=2 if "nan" in options else 1).output
    assert (tmp_path / "rows.csv").read_text() == "earlier"
