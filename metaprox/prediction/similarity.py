"""How alike two examples are: the kernel of a classifier that needs no training."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from metaprox.core.ridge import mean_distance, rbf

# docs/predicting.md says on which data these were chosen.
WORDING_WEIGHT = 0.05
_GRAM = 4
_BLOCK = 128  # Rows of a kernel matrix at a time, so that it is the only array of its size.


class Points(NamedTuple):
    """Examples as an encoder's `vectors` `[n, d]`, with their `texts` if they have any."""

    vectors: np.ndarray
    texts: Sequence[str] | None = None

    def take(self, rows: np.ndarray) -> "Points":
        """Those at these positions."""
        return Points(self.vectors[rows], self.texts and [self.texts[row] for row in rows])

    def joined(self, others: "Points") -> "Points":
        """These, and then the others."""
        texts = self.texts and [*self.texts, *(others.texts or ())]
        return Points(np.concatenate([self.vectors, others.vectors]), texts)


class Kernel:
    """k(x, y) = `rbf`(x, y) + β · wording(x, y).

    Wording is the cosine between TF-IDF counts of character 4-grams, which keeps the names and
    codes that an encoder blurs.
    """

    def __init__(self, support: Points) -> None:
        self._spread = spread(unit(support.vectors))
        self._wording = wording().fit(support.texts) if support.texts else None
        self._support = self._features(support)

    def to_support(self, points: Points) -> np.ndarray:
        """`[m, n]`."""
        return self._between(self._features(points), self._support)

    def among(self, points: Points) -> np.ndarray:
        """`[m, m]`."""
        features = self._features(points)
        return self._between(features, features)

    def _between(self, left: tuple, right: tuple) -> np.ndarray:
        values = np.empty((len(left[0]), len(right[0])))
        for start in range(0, len(values), _BLOCK):
            rows = slice(start, start + _BLOCK)
            values[rows] = rbf(left[0][rows], right[0], self._spread)
            if self._wording:
                values[rows] += WORDING_WEIGHT * cosines(left[1][rows], right[1])
        return values

    def _features(self, points: Points) -> tuple[np.ndarray, Any]:
        return unit(points.vectors), self._wording and self._wording.transform(points.texts)


def wording() -> TfidfVectorizer:
    """What turns texts into sparse unit rows over their character 4-grams."""
    return TfidfVectorizer(analyzer=_grams, sublinear_tf=True)


def cosines(left: Any, right: Any) -> np.ndarray:
    """`[m, n]` between unit rows, dense or sparse."""
    if isinstance(left, np.ndarray):
        return left @ right.T
    # Most pairs share a 4-gram, so a sparse result would be both slower and larger.
    blocks = (left[at : at + _BLOCK].T.toarray("C") for at in range(0, left.shape[0], _BLOCK))
    return np.concatenate([(right @ block).T for block in blocks])


def unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1, in float64."""
    vectors = vectors.astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def spread(rows: Any) -> float:
    """The `mean_distance` of unit rows, dense or sparse."""
    return float(mean_distance(np.asarray(rows.sum(0)).ravel(), rows.shape[0]))


def _grams(text: str) -> list[str]:
    text = f" {' '.join(text.casefold().split())} "
    return [text[i : i + _GRAM] for i in range(max(1, len(text) - _GRAM + 1))]
