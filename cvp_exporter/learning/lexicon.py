"""Fit weights to words and pairs of words, and score the training rows with them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lsqr

from cvp_exporter.forecast.features import FEATURES, WORD_FEATURES
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.forecast.words import Lexicon, Speech, terms_of

MIN_USERS = 10  # of a term: rarer ones do not carry over to others, and could be someone's secret
RIDGE = 4.0

Mask = NDArray[np.bool_]
Places = NDArray[np.intp]

COLUMNS = {speech: [FEATURES.index(name) for name, of in WORD_FEATURES.items() if of is speech] for speech in Speech}


class WordCollector:
    """Stands in for the lexicon while rows are collected: a text's "score" is its place among its kind's texts."""

    def __init__(self) -> None:
        self.texts: dict[Speech, dict[str, int]] = {speech: {} for speech in Speech}

    def score(self, speech: Speech, words: Sequence[str]) -> float:
        places = self.texts[speech]
        return places.setdefault(" ".join(words), len(places))


class Texts:
    """One kind of text in some rows, whose columns for it hold a collector's places."""

    def __init__(self, speech: Speech, collector: WordCollector, features: NDArray[np.float32], user: Places) -> None:
        self.speech, self._user = speech, user
        self._texts = [*collector.texts[speech], ""]
        self.places = {
            column: np.nan_to_num(features[:, column], nan=len(self._texts) - 1).astype(np.intp)
            for column in COLUMNS[speech]
        }
        self._latest = self.places[COLUMNS[speech][0]]
        self.choose_terms([])

    def shared_terms(self) -> list[str]:
        said: dict[int, set[str]] = defaultdict(set)
        for place, user in set(zip(self._latest.tolist(), self._user.tolist(), strict=True)):
            said[user].update(terms_of(self._texts[place].split()))
        users = Counter(term for terms in said.values() for term in terms)
        return sorted(term for term, count in users.items() if count >= MIN_USERS)

    def choose_terms(self, terms: list[str]) -> None:
        """Make a matrix whose product with these terms' weights is what `Lexicon.score` gives for each text."""
        index = {term: column for column, term in enumerate(terms)}
        known = [[index[t] for t in terms_of(text.split()) if t in index] if terms else [] for text in self._texts]
        counts = np.array([len(columns) for columns in known])
        values = np.repeat(1 / np.sqrt(counts.clip(1)), counts)
        layout = values, [column for columns in known for column in columns], np.r_[0, counts.cumsum()]
        self.terms, self._known = terms, counts > 0
        self._matrix = sparse.csr_matrix(layout, (len(known), len(terms)))

    def fit(self, residual: Array, weight: Array, rows: Mask) -> Array:
        """Ridge regression of each text's mean residual on its terms."""
        rows = rows & self._known[self._latest]
        if not rows.any():
            return np.zeros(len(self.terms))
        # One sample for each text and user, since a text's rows are near copies.
        pairs, inverse = np.unique(self._latest[rows] << 20 | self._user[rows], return_inverse=True)
        mass = np.bincount(inverse, weight[rows]).astype(np.float64)
        mean = np.bincount(inverse, (weight * residual)[rows]) / mass
        importance = np.sqrt(np.sqrt(mass) / np.sqrt(mass).mean())
        matrix = sparse.diags(importance) @ self._matrix[pairs >> 20]
        weights: Array = lsqr(matrix, mean * importance, damp=RIDGE**0.5, atol=1e-4, btol=1e-4)[0].round(4)
        return weights

    def fill(self, features: NDArray[np.float32], weights: Array, rows: Mask) -> None:
        """Write the chosen rows' scores into `features`."""
        scores = np.where(self._known, self._matrix @ weights, np.nan)
        for column, places in self.places.items():
            features[rows, column] = scores[places[rows]]

    def fill_from(self, features: NDArray[np.float32], lexicon: Lexicon) -> None:
        weights = lexicon.weights.get(self.speech, {})
        self.choose_terms(list(weights))
        self.fill(features, np.array(list(weights.values())), np.ones(len(features), dtype=bool))
