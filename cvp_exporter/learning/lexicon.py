"""Fit weights to words and pairs of words, and score the training rows with them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lsqr

from cvp_exporter.forecast.features import FEATURES, WORD_FEATURES
from cvp_exporter.forecast.ticks import Array
from cvp_exporter.forecast.words import ENGLISH_ANYWHERE, Lexicon, Speech, terms_of
from cvp_exporter.learning.outcome import Rows

MIN_USERS = 10  # of a term: rarer ones do not carry over to others, and could be someone's secret
RIDGE = 8.0
MAX_RESIDUAL = 1.5  # in log seconds; a few very long turns would otherwise set the weights
FADES_AFTER_S = 60  # a long turn repeats its words, so its later rows count for less
WORDLESS_SHARE = 0.06  # of turns are shown without any words, as in a log that has none
FOREIGN_SHARE = 0.08  # and without their prose, as in another language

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


class WordTable:
    """Takes a collector's places out of some rows' word columns, and writes scores there instead."""

    def __init__(self, collector: WordCollector, rows: Rows, user: Places) -> None:
        self._rows, self._user = rows, user
        self._kinds = [_Texts(speech, collector, rows.features, user) for speech in Speech]
        rows.features[:, [column for columns in COLUMNS.values() for column in columns]] = np.nan

    def fit(self, residual: Array, fold: Places) -> Lexicon:
        """The lexicon of all rows. Each fold's rows are scored by weights from the others, as a new user's will be."""
        weight = self._rows.weight * np.sqrt(FADES_AFTER_S / np.maximum(self._rows.elapsed, FADES_AFTER_S))
        # A user's own level is learned online, and must not be put down to the words that they like.
        levels = np.bincount(self._user, weight * residual) / np.bincount(self._user, weight).clip(1e-9)
        residual = (residual - levels[self._user]).clip(-MAX_RESIDUAL, MAX_RESIDUAL)
        weights = {}
        for texts in self._kinds:
            texts.choose_terms(texts.shared_terms())
            for held in np.unique(fold):
                texts.fill(self._rows.features, texts.fit(residual, weight, fold != held), fold == held)
            weights[texts.speech] = dict(zip(texts.terms, texts.fit(residual, weight, fold >= 0).tolist(), strict=True))
        return Lexicon(weights)

    def score_with(self, lexicon: Lexicon) -> None:
        for texts in self._kinds:
            weights = lexicon.weights.get(texts.speech, {})
            texts.choose_terms(list(weights))
            texts.fill(self._rows.features, np.array(list(weights.values())), self._user >= 0)

    def hide_some(self, seed: int) -> None:
        example = self._rows.example
        draws = np.random.default_rng(seed).random(example.max() + 1)[example]
        for speech, columns in COLUMNS.items():
            share = WORDLESS_SHARE if speech in ENGLISH_ANYWHERE else WORDLESS_SHARE + FOREIGN_SHARE
            self._rows.features[np.ix_(draws < share, columns)] = np.nan


class _Texts:
    """One kind of text in some rows, whose columns for it hold a collector's places."""

    def __init__(self, speech: Speech, collector: WordCollector, features: NDArray[np.float32], user: Places) -> None:
        self.speech, self._user = speech, user
        self._texts = [*collector.texts[speech], ""]
        self.places = {
            column: np.nan_to_num(features[:, column], nan=len(self._texts) - 1).astype(np.intp)
            for column in COLUMNS[speech]
        }
        self._latest = self.places[COLUMNS[speech][0]]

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
