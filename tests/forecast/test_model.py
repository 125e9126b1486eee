import json
import shutil

import numpy as np
import pytest

from cvp_exporter.errors import UserError
from cvp_exporter.forecast.features import FEATURES
from cvp_exporter.forecast.model import Model, import_lightgbm, shipped_model
from cvp_exporter.learning.outcome import Rows
from cvp_exporter.learning.training import extend
from cvp_exporter.offline.replay import Replay
from cvp_exporter.sources.selection import Selection
from tests.forecast.readings import readings
from tests.support.logs import FIXTURES, Log, simulated, write

FORMAT_1 = FIXTURES / "state-v1/models/7f3bb79d4115"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(shipped_model(), tmp_path / "model")


def edit_manifest(folder, **changes):
    (folder / "manifest.json").write_text(json.dumps(json.loads((folder / "manifest.json").read_text()) | changes))


def test_the_shipped_model_is_small_text_and_its_quantiles_never_cross(model):
    assert sum(len(path.read_text(encoding="utf-8")) for path in shipped_model().iterdir()) < 3_000_000
    rows = np.random.default_rng(0).lognormal(2, 3, (500, len(FEATURES))).astype(np.float32)
    assert (np.diff(model.predict(rows)) >= 0).all()


@pytest.mark.parametrize("name", ["median.txt", "network.json", "words.json", "manifest.json"])
def test_a_damaged_file_is_refused_by_name(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-500])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        Model.load(folder)


def test_other_features_and_newer_formats_are_refused_by_name(folder):
    edit_manifest(folder, features=[*FEATURES, "moon_phase"])
    with pytest.raises(UserError, match="moon_phase"):
        Model.load(folder)
    edit_manifest(folder, format=3)
    with pytest.raises(UserError, match="format 3"):
        Model.load(folder)


def test_a_model_checked_out_on_windows_is_the_same_model(folder, model):
    for path in folder.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Model.load(folder).id == model.id


def test_a_missing_openmp_library_names_its_fix(monkeypatch):
    def refuse(*_, **__):
        raise OSError("libgomp.so.1: cannot open shared object file")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="apt install libgomp1"):  # noqa: PT012
        patch.setattr("builtins.__import__", refuse)
        import_lightgbm()


def test_a_forecast_does_not_depend_on_its_batch(model):
    rows = np.random.default_rng(0).lognormal(2, 2, (100, len(FEATURES))).astype(np.float32)
    assert model.predict(rows).tolist() == [model.predict(row[None])[0].tolist() for row in rows]


def test_a_model_of_format_1_keeps_its_id_and_its_predictions(tmp_path):
    log = Log(tmp_path).whole_turn(think=10).start("Why?\nFix the tests and commit", after=60).plan(0, 3)
    log.work(2, 1, "edit").work(3, 2, command="git diff").plan(1, 3).reply(4, "Now run it.").call(command="npm test")
    log.result(4)
    old = Model.load(FORMAT_1)
    predicted = old.predict(np.array([readings(tmp_path, old)[-1].row], dtype=np.float32))
    assert old.id == FORMAT_1.name
    assert predicted[0] == pytest.approx(
        [1.5574379425, 1.9760115337, 2.369685125], abs=1e-9
    )  # as release 0.1.0 gives them


@pytest.mark.parametrize("folder", [FORMAT_1, shipped_model()], ids=["format 1", "shipped"])
def test_further_trees_learn_what_a_model_leaves_and_survive_saving(tmp_path, folder):
    base = Model.load(folder)
    write(simulated(tmp_path / "home", turns=12, slow_after=1, factor=5))
    list((replay := Replay(base, 1000, lambda probes: None, rebuild=False)).run(Selection([tmp_path / "home"]), print))
    rows = Rows.of(examples := list(replay.learner.examples))
    built = extend(base, examples, np.array(base.manifest.offsets), 15, learning_rate=0.3, min_data_in_leaf=40)
    built.save(tmp_path / "built")
    loaded = Model.load(tmp_path / "built")
    assert loaded.id == built.id != base.id
    predicted = loaded.predict(rows.features)
    assert predicted == pytest.approx(built.predict(rows.features))
    below = np.average(rows.target[:, None] <= predicted, axis=0, weights=rows.weight)
    assert below == pytest.approx([0.1, 0.5, 0.9], abs=0.1)
