"""How alike two examples are: the kernel of a classifier that needs no training."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from metaprox.core.ridge import SHARPNESS, mean_distance, rbf
from metaprox.encoders.encoder import unit

_GRAM = 4
_BLOCK = 128  # Rows of a kernel matrix at a time, so that it is the only array of its size.
Terms = Callable[[str], Sequence[Any]]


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
    """k(x, y) = `rbf`(x, y) + `weight` · wording(x, y).

    Wording is the cosine between TF-IDF counts of a text's `terms`, which keeps the names and codes
    that an encoder blurs. With token ids for terms, an exported model can compute it too.
    """

    def __init__(self, support: Points, weight: float, terms: Terms | None = None) -> None:
        self._spread, self._weight = spread(unit(support.vectors)), weight
        self._wording = wording(terms).fit(support.texts) if support.texts else None
        self._support = self._features(support)

    def weighted(self, weights: np.ndarray) -> Callable[..., Any]:
        """`to_support` times `weights` in JAX, from vectors and, for text, ids and their mask."""
        vectors, words = self._support
        if self._wording:
            known = np.array(list(self._wording.vocabulary_))
            places = np.full(known.max() + 2, len(known), np.int32)  # The last is for all others.
            places[known] = list(self._wording.vocabulary_.values())
            rarity = np.append(self._wording.idf_, 0)
            effects = np.pad(self._weight * (words.T @ weights), [(0, 1), (0, 0)])

        def scores(queries: Any, ids: Any, mask: Any = None) -> Any:
            # This is `rbf`. Vectors that crowd would lose their differences in a float32 cosine.
            own, known = unit(queries) - vectors.mean(0), vectors - vectors.mean(0)
            gaps = ((own**2).sum(-1, keepdims=True) + (known**2).sum(-1)) / 2 - own @ known.T
            found = jnp.exp(-SHARPNESS / self._spread * gaps) @ weights
            if not self._wording:
                return found
            term = jnp.asarray(places)[jnp.where(mask, ids, len(places)).clip(0, len(places) - 1)]
            # A term that occurs c times has the weight (1 + log c) · idf, and each place 1/c of it.
            counts = (term[:, :, None] == term[:, None]).astype(float).sum(-1)
            value = (1 + jnp.log(counts)) * jnp.asarray(rarity)[term]
            length = (value**2 / counts).sum(-1, keepdims=True).clip(1e-24) ** 0.5
            return found + ((value / counts / length)[..., None] * jnp.asarray(effects)[term]).sum(
                1
            )

        return scores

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
                values[rows] += self._weight * cosines(left[1][rows], right[1])
        return values

    def _features(self, points: Points) -> tuple[np.ndarray, Any]:
        return unit(points.vectors), self._wording and self._wording.transform(points.texts)


def wording(terms: Terms | None = None) -> TfidfVectorizer:
    """What turns texts into sparse unit rows over their `terms`, or their character 4-grams."""
    return TfidfVectorizer(analyzer=terms or _grams, sublinear_tf=True)


def cosines(left: Any, right: Any) -> np.ndarray:
    """`[m, n]` between unit rows, dense or sparse."""
    if isinstance(left, np.ndarray):
        return left @ right.T
    # Most pairs share a 4-gram, so a sparse result would be both slower and larger.
    blocks = (left[at : at + _BLOCK].T.toarray("C") for at in range(0, left.shape[0], _BLOCK))
    return np.concatenate([(right @ block).T for block in blocks])


def spread(rows: Any) -> float:
    """The `mean_distance` of unit rows, dense or sparse."""
    return float(mean_distance(np.asarray(rows.sum(0)).ravel(), rows.shape[0]))


def _grams(text: str) -> list[str]:
    text = f" {' '.join(text.casefold().split())} "
    return [text[i : i + _GRAM] for i in range(max(1, len(text) - _GRAM + 1))]
