"""Fit a model to users' completed turns."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from cvp_exporter.errors import UserError
from cvp_exporter.forecast.features import CATEGORICAL, FEATURES
from cvp_exporter.forecast.forecast import BAND_NAMES, QUANTILES, Triple
from cvp_exporter.forecast.model import Manifest, Model, Provenance, import_lightgbm
from cvp_exporter.forecast.network import Network
from cvp_exporter.forecast.ticks import Array, bands_of
from cvp_exporter.forecast.words import Lexicon
from cvp_exporter.learning.baselines import fit_survival_table
from cvp_exporter.learning.lexicon import MIN_USERS, WordCollector, WordTable
from cvp_exporter.learning.networks import NetworkFit
from cvp_exporter.learning.outcome import Example, Rows
from cvp_exporter.learning.scoring import weighted_quantile

MIN_TURNS = 200
FOLDS = 4
FULL_WEIGHT_TURNS = 100  # beyond this, a user's say grows only with the square root of their turns
OFFSET_SHRINK_TURNS = 20
CONFIDENCE_LEVELS = (0.3, 0.7)  # the shares of ticks that are `high`, and `high` or `medium`
NETWORK_SHARE = 0.65  # of the blend
ROUNDS = 150
LEAF_ROWS = 500  # a turn's rows are near copies, so a leaf needs many
TREES = {
    "objective": "quantile",
    "learning_rate": 0.08,
    "num_leaves": 24,
    "min_data_in_leaf": LEAF_ROWS,
    "feature_fraction": 0.3,
    "extra_trees": True,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}

Blend = tuple[list[Any], Network]  # three boosters and a network, whose outputs add up


def train(
    users: Sequence[Sequence[Example]],
    collector: WordCollector,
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
    sizes, rows = np.array([len(user) for user in users]), Rows.of(examples)
    user = np.repeat(np.arange(len(users)), sizes)[rows.example]
    rows.weight[:] *= np.sqrt(np.minimum(1, FULL_WEIGHT_TURNS / sizes))[user]
    words = WordTable(collector, rows, user)
    if len(users) >= MIN_USERS:
        fold = np.argsort(np.argsort(-sizes, kind="stable"))[user] % FOLDS  # dealt out by size, they come out even
        lexicon = words.fit(NetworkFit(rows, seed).residuals(), fold)
    else:
        fold = rows.example * FOLDS // len(examples)  # stretches of time stand in for users
        words.score_with(lexicon := fallback_lexicon())
    words.hide_some(seed)

    blends = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        for blend in pool.map(lambda held: _fit_blend(rows.where(fold != held), seed), range(FOLDS + 1)):
            blends.append(blend)
            progress(len(blends), FOLDS + 1)
    unseen = np.empty((len(user), len(QUANTILES)))
    for held, (trees, network) in enumerate(blends[:FOLDS]):
        features = rows.features[fold == held]
        unseen[fold == held] = np.array([each.predict(features, num_threads=1) for each in trees]).T
        unseen[fold == held] += network.predict(features)

    offsets = conformal_offsets(rows, unseen)
    unseen += np.array(offsets)[bands_of(rows.elapsed)]
    narrow, wide = (weighted_quantile(unseen[:, 2] - unseen[:, 0], rows.weight, level) for level in CONFIDENCE_LEVELS)
    provenance = Provenance(len(users), len(examples), len(user), seed, import_lightgbm().__version__)
    manifest = Manifest(FEATURES, offsets, (round(narrow, 3), round(wide, 3)), fit_survival_table(rows), provenance)
    trees, network = blends[FOLDS]  # no fold has that number, so it saw all rows
    return Model(manifest, trees, lexicon, turn_ranges(examples, {}), network)


def _fit_blend(rows: Rows, seed: int) -> Blend:
    scaled = structs.replace(rows, target=rows.target * (1 - NETWORK_SHARE))
    leaf = int(np.clip(len(rows.target) // 100, 40, LEAF_ROWS))
    trees = [fit_trees(scaled, FEATURES, ROUNDS, alpha=level, min_data_in_leaf=leaf, seed=seed) for level in QUANTILES]
    return trees, NetworkFit(rows, seed).network(NETWORK_SHARE)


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
    return Model(manifest, trees, base.lexicon, turn_ranges(examples, base.fitted), base.network)


def turn_ranges(examples: Iterable[Example], known: Mapping[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
    ranges = dict(known)
    for example in examples:
        first, last = ranges.get(example.session, (example.turn, example.turn))
        ranges[example.session] = min(first, example.turn), max(last, example.turn)
    return ranges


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
