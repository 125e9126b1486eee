import shutil
import sqlite3
from contextlib import closing

import pytest

from cvp_exporter.errors import UserError
from cvp_exporter.forecast.model import Model
from cvp_exporter.learning.policy import Cause
from cvp_exporter.learning.trial import Finding, Trial
from cvp_exporter.store import database, migrations, registry
from cvp_exporter.store.learned import Learned, Lesson
from cvp_exporter.store.registry import Registry
from cvp_exporter.store.state import open_shared, open_state
from tests.support.logs import FIXTURES, T0, Log


def dump(folder):
    with closing(sqlite3.connect(folder / "state.sqlite3")) as db:
        return migrations.version_of(db), list(db.iterdump())


def test_state_from_a_newer_release_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "state.sqlite3")) as db:
        db.executescript("CREATE TABLE future (x); PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(UserError, match="version 99"), open_state(tmp_path):
        pass
    assert path.read_bytes() == before


def test_format_1_opens_whole(rig, model):
    shutil.copytree(FIXTURES / "state-v1", rig.state_dir)
    stored = rig.start().stored()
    assert [(turn.turn, turn.agent, turn.tokens.input, bool(turn.forecast)) for turn in stored] == [
        (number, "dsh", 300, True) for number in (3, 2, 1)
    ]
    models = Registry(rig.state.writes.db, rig.state_dir, model)
    assert [models.load(entry.id).id for entry in models.entries()] == ["7f3bb79d4115"]
    # The log that this state was made from, with one more turn.
    log = Log(rig.home).whole_turn().whole_turn().whole_turn().whole_turn()
    assert rig.stop().start(at=log.now_ms + 1).turns() == [(4, "completed")]
    assert (rig.sent_tokens(), len(rig.learner.examples)) == (300, 4)
    assert [turn.tokens.input for turn in rig.stored()] == [300] * 4


def test_a_migration_that_fails_changes_nothing(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "state-v1", tmp_path, dirs_exist_ok=True)
    before = dump(tmp_path)
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, lambda db: 1 / 0])
    with pytest.raises(ZeroDivisionError), open_state(tmp_path):
        pass
    assert dump(tmp_path) == before


def test_a_later_step_is_applied_to_todays_state(rig, monkeypatch):
    rig.start().at(Log(rig.home).whole_turn().now_ms).stop()
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, lambda db: db.execute("CREATE TABLE later (x)")])
    monkeypatch.setattr(migrations, "VERSION", migrations.VERSION + 1)
    assert (len(rig.start().stored()), rig.turns(), rig.state.writes.read("SELECT * FROM later")) == (
        1,
        [(1, "completed")],
        [],
    )


def test_other_commands_leave_the_state_of_an_older_exporter_as_it_is(tmp_path):
    shutil.copytree(FIXTURES / "state-v1", tmp_path, dirs_exist_ok=True)
    before = dump(tmp_path)
    with database.exclusive(tmp_path / database.LOCK_NAME, ""):
        with database.opened(tmp_path, read_only=True) as db:
            assert db.execute("SELECT count(*) FROM history_turns").fetchone() == (3,)
        with pytest.raises(UserError, match="An older cvp-exporter"), open_shared(tmp_path):
            pass
    assert dump(tmp_path) == before


def test_only_the_newest_examples_are_kept(rig):
    example = rig.start().at(Log(rig.home).whole_turn().now_ms).learner.examples[0]
    learned = Learned(rig.state.writes, "layout", "base")
    learned.save(b"", b"", [Lesson(str(number), T0, example) for number in range(9)], kept_examples=5)
    rig.state.writes.commit()
    assert len(learned.load()[1]) == 5


def test_a_promotion_that_is_cut_short_changes_nothing(tmp_path, model, monkeypatch):
    trial = Trial(next(iter(Finding)), 40)
    with open_state(tmp_path) as stored:
        models, challenger = (
            Registry(stored.writes.db, tmp_path, model),
            Model.load(next(FIXTURES.glob("state-v1/models/*"))),
        )
        for victim in "os.fsync", "pathlib.Path.rename", f"{registry.__name__}.Registry._choose":
            with monkeypatch.context() as patch:
                patch.setattr(victim, lambda *_: 1 / 0)
                with pytest.raises(ZeroDivisionError):
                    models.promote(challenger, trial, Cause.DRIFT, T0)
            assert (models.current_id(), models.entries()) == (model.id, [])
        models.promote(challenger, trial, Cause.DRIFT, T0)
        assert models.load(models.current_id()).id == challenger.id
