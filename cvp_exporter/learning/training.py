"""Fit a model to users' completed turns."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from cvp_exporter.errors import UserError
from cvp_exporter.forecast.features import CATEGORICAL, FEATURES
from cvp_exporter.forecast.forecast import BAND_NAMES, QUANTILES, Triple
from cvp_exporter.forecast.model import Manifest, Model, Provenance, import_lightgbm
from cvp_exporter.forecast.ticks import Array, bands_of
from cvp_exporter.forecast.words import Lexicon, Speech
from cvp_exporter.learning import lexicon as words
from cvp_exporter.learning.baselines import fit_survival_table
from cvp_exporter.learning.outcome import Example, Rows
from cvp_exporter.learning.scoring import weighted_quantile

MIN_TURNS = 200
FOLDS = 4
FULL_WEIGHT_TURNS = 100  # beyond this, a user's say grows only with the square root of their turns
WORDLESS_SHARE = 0.15  # of turns are shown without their words, as text in another language would be
OFFSET_SHRINK_TURNS = 20
ROUNDS = 300
TREES = {
    "objective": "quantile",
    "learning_rate": 0.05,
    "num_leaves": 24,
    "min_data_in_leaf": 500,  # a turn's rows are near copies, so a leaf needs many
    "feature_fraction": 0.45,
    "extra_trees": True,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


def fit_trees(rows: Rows, features: Sequence[str], rounds: int, start_from: Any = None, **settings: Any) -> Any:
    lightgbm = import_lightgbm()
    data = lightgbm.Dataset(
        rows.features.take([FEATURES.index(name) for name in features], axis=1),
        rows.target,
        weight=rows.weight / rows.weight.mean(),
        feature_name=list(features),
        categorical_feature=[name for name in CATEGORICAL if name in features],
        free_raw_data=False,
    )
    return lightgbm.train(TREES | settings, data, rounds, init_model=start_from)


def extend(base: Model, examples: list[Example], offsets: Array, rounds: int, **settings: Any) -> Model:
    """The base model with other offsets, one row for each band, and with further trees for what those leave."""
    rows, offsets, trees = Rows.of(examples), offsets.round(4), base.trees
    if rounds:
        left = rows.target[:, None] - offsets[bands_of(rows.elapsed)]
        if base.network is not None:
            left -= base.network.predict(rows.features.take(base.columns, axis=1))
        trees = [
            fit_trees(
                structs.replace(rows, target=left[:, which]),
                base.manifest.features,
                rounds,
                base.trees[which],
                alpha=level,
                **settings,
            )
            for which, level in enumerate(QUANTILES)
        ]
    manifest = structs.replace(
        base.manifest,
        offsets=tuple((lower, median, upper) for lower, median, upper in offsets.tolist()),
        provenance=Provenance(1, len(examples), len(rows.target), 0, import_lightgbm().__version__, base.id),
        sha256={},
    )
    return Model(manifest, trees, base.lexicon, {**base.fitted, **turn_ranges(examples)}, base.network)


def turn_ranges(examples: Iterable[Example]) -> dict[str, tuple[int, int]]:
    ranges: dict[str, tuple[int, int]] = {}
    for example in examples:
        first, last = ranges.get(example.session, (example.turn, example.turn))
        ranges[example.session] = min(first, example.turn), max(last, example.turn)
    return ranges


def train(
    users: Sequence[Sequence[Example]],
    collector: words.WordCollector,
    fallback_lexicon: Callable[[], Lexicon],
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Model:
    """Each user's examples must be in order of time, with the collector's places in their word columns."""
    users = [examples for examples in users if examples]
    examples = [example for user in users for example in user]
    if len(examples) < MIN_TURNS:
        raise UserError(
            f"Found {len(examples)} completed turns of 5 s or more, and training needs {MIN_TURNS}: "
            f"{MIN_TURNS - len(examples)} more. Until then `run` adapts the shipped model to your turns by itself."
        )
    sizes = np.array([len(user) for user in users])
    rows = Rows.of(examples)
    user = np.repeat(np.arange(len(users)), sizes)[rows.example]
    rows.weight[:] *= np.sqrt(np.minimum(1, FULL_WEIGHT_TURNS / sizes))[user]
    rank = np.argsort(np.argsort(-sizes, kind="stable"))[user]  # dealt out in order of size, folds come out even

    kinds = [words.Texts(speech, collector, rows.features, user) for speech in Speech]
    lexicon = fallback_lexicon()
    for texts in kinds:
        texts.fill_from(rows.features, lexicon)

    # Hold out whole users where there are enough, and stretches of time where not.
    fold = rank % FOLDS if len(users) >= words.MIN_USERS else rows.example * FOLDS // len(examples)
    leaf = int(np.clip(len(user) // 100, 40, 500))
    unseen = np.empty((len(user), len(QUANTILES)))

    def fit(job: tuple[int, int]) -> Any:
        held, which = fold == job[0], job[1]
        trees = fit_trees(rows.where(~held), FEATURES, ROUNDS, alpha=QUANTILES[which], min_data_in_leaf=leaf, seed=seed)
        if held.any():
            unseen[held, which] = trees.predict(rows.features[held], num_threads=1)
        return trees

    jobs = [(held, which) for held in range(FOLDS + 1) for which in range(len(QUANTILES))]  # the last holds out none
    fitted = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        for trees in pool.map(fit, jobs):
            fitted.append(trees)
            progress(len(fitted), len(jobs))

    offsets = conformal_offsets(rows, unseen)
    unseen += np.array(offsets)[bands_of(rows.elapsed)]
    narrow, wide = (weighted_quantile(unseen[:, 2] - unseen[:, 0], rows.weight, level) for level in (0.3, 0.7))
    provenance = Provenance(len(users), len(examples), len(user), seed, import_lightgbm().__version__)
    manifest = Manifest(FEATURES, offsets, (round(narrow, 3), round(wide, 3)), fit_survival_table(rows), provenance)
    return Model(manifest, fitted[-len(QUANTILES) :], lexicon, turn_ranges(examples))


def conformal_offsets(rows: Rows, predicted: Array) -> tuple[Triple, ...]:
    """For each band, what makes each quantile hold on these rows. A thin band leans on the others."""

    def offsets(mask: NDArray[np.bool_]) -> Array:
        misses = rows.target[mask, None] - predicted[mask]
        return np.array([weighted_quantile(misses[:, i], rows.weight[mask], q) for i, q in enumerate(QUANTILES)])

    bands = bands_of(rows.elapsed)
    overall, found = offsets(bands >= 0), []
    for mask in (bands == band for band in range(len(BAND_NAMES))):
        turns = len(np.unique(rows.example[mask]))
        own = overall + (offsets(mask) - overall) * turns / (turns + OFFSET_SHRINK_TURNS) if turns else overall
        lower, median, upper = own.round(4).tolist()
        found.append((lower, median, upper))
    return tuple(found)
