"""How alike two examples are: the kernel of a classifier that needs no training."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

# These were chosen on validation data; docs/few-examples.md says which.
SHARPNESS = 2.5
WORDING_WEIGHT = 0.05
_GRAM = 4
_READ_CHARACTERS = 2000


class Points(NamedTuple):
    """Examples as an encoder's `vectors` `[n, d]`, with their `texts` if they have any."""

    vectors: np.ndarray
    texts: Sequence[str] | None = None

    def take(self, rows: np.ndarray) -> "Points":
        """Those at these positions."""
        return Points(self.vectors[rows], self.texts and [self.texts[row] for row in rows])


class Kernel:
    """k(x, y) = exp(−γ (1 − cos(x, y)) / s) + β · wording(x, y).

    s is the mean of 1 − cos between support examples, so one γ suits encoders whose vectors crowd
    together and those whose vectors spread. Wording is the cosine between TF-IDF counts of
    character 4-grams, which keeps the names and codes that an encoder blurs.
    """

    def __init__(self, support: Points) -> None:
        count, mean = len(support.vectors), _unit(support.vectors).mean(0)
        self._rate = SHARPNESS / max((1 - mean @ mean) * count / (count - 1), 1e-6)
        self._texts_with = collections.Counter(
            gram for text in support.texts or () for gram in _grams(text)
        )
        self._columns = {gram: column for column, gram in enumerate(self._texts_with)}
        self._count = count
        self._support = self._features(support)

    def to_support(self, points: Points) -> np.ndarray:
        """`[m, n]`."""
        return self._between(self._features(points), self._support)

    def among(self, points: Points) -> np.ndarray:
        """`[m, m]`."""
        features = self._features(points)
        return self._between(features, features)

    def _between(self, left: tuple, right: tuple) -> np.ndarray:
        values = left[0] @ right[0].T
        values -= 1
        values *= self._rate
        np.exp(values, out=values)
        if self._columns:
            values += WORDING_WEIGHT * (left[1] @ right[1].T).toarray()
        return values

    def _features(self, points: Points) -> tuple[np.ndarray, scipy.sparse.csr_array | None]:
        return _unit(points.vectors), self._wording(points.texts) if points.texts else None

    def _wording(self, texts: Sequence[str]) -> scipy.sparse.csr_array:
        """Unit rows over the support set's 4-grams."""
        counted = [
            (row, self._columns[gram], count, self._texts_with[gram])
            for row, text in enumerate(texts)
            for gram, count in _grams(text).items()
            if gram in self._columns
        ]
        rows, columns, counts, texts_with = np.array(counted, int).reshape(-1, 4).T
        weights = (1 + np.log(counts)) * (1 + np.log((1 + self._count) / (1 + texts_with)))
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        return scipy.sparse.csr_array((weights, (rows, columns)), (len(texts), len(self._columns)))


def _grams(text: str) -> collections.Counter[str]:
    text = f" {' '.join(text[:_READ_CHARACTERS].casefold().split())} "
    return collections.Counter(text[i : i + _GRAM] for i in range(len(text) - _GRAM + 1))


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
