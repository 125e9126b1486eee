"""Fit word weights, and score the training rows with weights that never saw their user."""

from collections import Counter
from collections.abc import Sequence
from sys import intern

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lsqr

from cvp_exporter.forecast.features import FEATURES, WORD_FEATURES
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.forecast.words import Lexicon, Speech

MIN_USERS_PER_WORD = 5  # rarer words do not carry over to others, and could be someone's secret
MIN_USERS = 10  # with fewer, the shipped weights are kept
RIDGE = 4.0
FOLDS = 5

WORD_COLUMNS = {
    speech: [FEATURES.index(name) for name, of in WORD_FEATURES.items() if of is speech] for speech in Speech
}


class WordCollector:
    """Stands in for the lexicon while rows are collected: a text's "score" is its place in `texts`."""

    def __init__(self) -> None:
        self.texts: list[tuple[Speech, tuple[str, ...]]] = []
        self._places: dict[tuple[Speech, tuple[str, ...]], int] = {}

    def score(self, speech: Speech, words: Sequence[str]) -> float:
        key = speech, tuple(map(intern, words))
        if (place := self._places.setdefault(key, len(self.texts))) == len(self.texts):
            self.texts.append(key)
        return place


class WordTable:
    """The texts of some rows, whose word columns hold a collector's places."""

    def __init__(self, collector: WordCollector, features: NDArray[np.float32]) -> None:
        self._texts = collector.texts
        self._places = {
            column: np.nan_to_num(features[:, column], nan=len(self._texts)).astype(np.intp)
            for columns in WORD_COLUMNS.values()
            for column in columns
        }

    def fill(self, features: NDArray[np.float32], lexicon: Lexicon | None, rows: NDArray[np.bool_]) -> None:
        """Write the chosen rows' scores into `features`."""
        for speech, columns in WORD_COLUMNS.items():
            for column in columns:
                places, inverse = np.unique(self._places[column][rows], return_inverse=True)
                scores = [
                    lexicon.score(speech, self._texts[place][1]) if lexicon and place < len(self._texts) else np.nan
                    for place in places.tolist()
                ]
                features[rows, column] = np.array(scores)[inverse]

    def fit(self, residual: Array, weight: Array, user: NDArray[np.intp], rows: NDArray[np.bool_]) -> Lexicon:
        """Ridge regression of each text's mean residual on its words."""
        weights = {}
        for speech, columns in WORD_COLUMNS.items():
            chosen = rows & (self._places[columns[0]] < len(self._texts))
            # One sample for each text and user, since a text's rows are near copies.
            pairs, inverse = np.unique(self._places[columns[0]][chosen] << 20 | user[chosen], return_inverse=True)
            mass = np.bincount(inverse, weight[chosen]).astype(np.float64)
            mean = np.bincount(inverse, (weight * residual)[chosen]) / mass
            texts = [self._texts[place][1] for place in (pairs >> 20).tolist()]
            said = {(word, who) for text, who in zip(texts, (pairs & 0xFFFFF).tolist(), strict=True) for word in text}
            users = Counter(word for word, _ in said)
            vocabulary = sorted(word for word, count in users.items() if count >= MIN_USERS_PER_WORD)
            weights[speech] = _ridge(texts, vocabulary, mean, mass)
        return Lexicon(weights)


def _ridge(texts: Sequence[Sequence[str]], vocabulary: list[str], target: Array, mass: Array) -> dict[str, float]:
    if not vocabulary:
        return {}
    index = {word: column for column, word in enumerate(vocabulary)}
    known = [[index[word] for word in text if word in index] for text in texts]
    counts = np.array([len(columns) for columns in known])
    importance = np.sqrt(np.sqrt(mass) / np.sqrt(mass).mean())
    values = np.repeat(importance / np.sqrt(counts.clip(1)), counts)
    shape = len(texts), len(vocabulary)
    matrix = sparse.csr_matrix((values, [c for columns in known for c in columns], np.r_[0, counts.cumsum()]), shape)
    solution = lsqr(matrix, target * importance, damp=RIDGE**0.5)[0]
    return dict(zip(vocabulary, solution.round(4).tolist(), strict=True))
