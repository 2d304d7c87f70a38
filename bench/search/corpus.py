"""Seeded TF-IDF documents and queries whose words follow Zipf's law."""

from typing import Any

import numpy as np
import scipy.sparse

VOCABULARY = 200_000
# About as many as scikit-learn's English list has.
STOP_WORDS = 300
DOCUMENT_WORDS = 200
QUERY_WORDS = 6


class Corpus:
    """Its matrices are CSR, in float32, with a row of length 1 for each text."""

    def __init__(self, documents: int, *, stop_words: bool, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._stop_words = stop_words
        self._cumulative = np.cumsum(1 / np.arange(1, VOCABULARY + 1))
        # A word's column says nothing of its frequency.
        self._columns = self._random.permutation(VOCABULARY).astype(np.int32)
        counts = self._counts(documents, DOCUMENT_WORDS)
        frequencies = np.bincount(counts.indices, minlength=VOCABULARY)
        self._idf = 1 + np.log((1 + documents) / (1 + frequencies))
        self.documents = self._weighted(counts)

    def queries(self, count: int, words: int) -> Any:
        """They have so many words on average, before any stop words are dropped."""
        return self._weighted(self._counts(count, words))

    def _counts(self, texts: int, words: int) -> Any:
        spread = 0.5
        lengths = words * self._random.lognormal(-(spread**2) / 2, spread, texts)
        rows = np.repeat(np.arange(texts, dtype=np.int32), np.ceil(lengths).astype(int))
        draws = self._random.random(rows.size) * self._cumulative[-1]
        ranks = np.searchsorted(self._cumulative, draws)
        kept = ranks >= (0 if self._stop_words else STOP_WORDS)
        entries = np.ones(kept.sum(), np.float32), (rows[kept], self._columns[ranks[kept]])
        return scipy.sparse.csr_matrix(entries, shape=(texts, VOCABULARY))

    def _weighted(self, counts: Any) -> Any:
        weights = (1 + np.log(counts.data)) * self._idf[counts.indices]
        rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        counts.data = (weights / np.sqrt(np.bincount(rows, weights**2))[rows]).astype(np.float32)
        return counts
