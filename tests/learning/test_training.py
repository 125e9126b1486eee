import json
import os
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from cvp_exporter.cli.main import main
from cvp_exporter.forecast.features import ELAPSED, FEATURES
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.words import Speech, words_of
from cvp_exporter.learning.lexicon import WordCollector, WordTable
from cvp_exporter.learning.networks import NetworkFit
from cvp_exporter.learning.outcome import Rows
from tests.support.logs import Log, simulated, write

PROMPT = FEATURES.index("prompt_words")


def call(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def blank_rows(example, elapsed, left):
    features = np.full((len(example), len(FEATURES)), np.nan, dtype=np.float32)
    features[:, ELAPSED] = elapsed
    return Rows(features, np.log1p(left), np.ones(len(example)), example, np.zeros((len(example), 3)))


def test_only_terms_that_ten_users_share_get_weights_and_training_scores_as_serving_does():
    said = [(user, "please commit it", -1) for user in range(12)] + [(user, "please build it", 1) for user in range(10)]
    said += [(user % 9, "please zorblax it", 1) for user in range(90)]
    user, texts, residual = map(np.array, zip(*said, strict=True))

    def table():
        rows, collector = blank_rows(np.arange(len(user)), 5, np.ones(len(user))), WordCollector()
        rows.features[:, PROMPT] = [collector.score(Speech.PROMPT, words_of(text)) for text in texts]
        return WordTable(collector, rows, user), rows

    lexicon = table()[0].fit(residual, user % 4)
    weights = lexicon.weights[Speech.PROMPT]
    assert weights["please commit"] < 0 < weights["please build"]
    assert not [term for term in weights if "zorblax" in term]
    words, rows = table()
    words.score_with(lexicon)
    assert rows.features[:, PROMPT] == pytest.approx([lexicon.score(Speech.PROMPT, words_of(text)) for text in texts])


@pytest.mark.integration
def test_the_network_finds_the_quantiles_of_a_known_distribution():
    """Lengths are exponential, so the time left is too, whatever the time so far."""
    random = np.random.default_rng(0)
    quick = random.random(2500) < 0.5
    lengths = random.exponential(np.where(quick, 20, 100))
    example, elapsed = np.nonzero(np.arange(0, 2000, 5) < lengths[:, None])
    rows = blank_rows(example, 5 * elapsed, lengths[example] - 5 * elapsed)
    for name in "prompt_is_command", "has_skill", "is_automatic", "prompt_questions":  # dropout distrusts a lone input
        rows.features[:, FEATURES.index(name)] = quick[example]
    predicted = NetworkFit(rows, 0).network(1).predict(rows.features)
    for mean, chosen in (20, quick[example]), (100, ~quick[example]):
        truth = np.log1p(-mean * np.log([0.9, 0.5, 0.1]))
        assert predicted[chosen].mean(axis=0) == pytest.approx(truth, abs=0.15)


def test_a_copied_log_counts_once_for_one_user_or_several(tmp_path):
    Log(first := tmp_path / "first").whole_turn().whole_turn()
    Log(copy := shutil.copytree(first, tmp_path / "copy"), "other").whole_turn()
    for homes in [first, copy], ["--user", f"{first}{os.pathsep}{copy}"]:
        result = call("train", *homes, "--out", tmp_path / "model")
        assert result.exit_code
        assert "Found 3 completed turns" in result.stderr


@pytest.mark.parametrize(("arguments", "cause"), [(["--out", "-"], "a folder"), (["--user", ""], "an empty name")])
def test_arguments_that_cannot_be_meant_are_refused(tmp_path, arguments, cause):
    assert cause in call("train", "--out", tmp_path, *arguments).stderr


@pytest.mark.integration
def test_a_model_is_reproducible_admits_what_it_saw_and_holds_on_later_turns(tmp_path):
    homes = [tmp_path / name for name in ("a", "b", "later")]
    for seed, home in enumerate(homes):
        write(simulated(home, seed, turns=110))
    for name in "xy":
        call("train", "--user", f"{homes[0]}{os.pathsep}{homes[1]}", "--out", tmp_path / name, "--seed", 3)
    model = Model.load(tmp_path / "x")
    assert (model.id, model.manifest.provenance.homes) == (Model.load(tmp_path / "y").id, 1)
    seen, later = (call("evaluate", home, "--json", "--model", tmp_path / "x") for home in homes[::2])
    assert json.loads(seen.stdout)["fitted_turns"] > 100
    assert "was fitted on" in seen.stderr
    report = json.loads(later.stdout)
    assert report["fitted_turns"] == 0
    assert report["overall"]["forecast"]["log_error"] < report["overall"]["survival_table"]["log_error"]
    assert report["overall"]["forecast"]["coverage"] == pytest.approx(0.8, abs=0.07)
