"""The closed-form head: the proximal problem of a last layer, solved through its kernel matrix.

It takes JAX's arrays, to be trained through, or NumPy's, for float64 and for sizes that vary.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import scipy.linalg

from metaprox.core.linear_systems import solve_symmetric
from metaprox.core.types import Scalar

Array = Any

# docs/predicting.md says on which data this was chosen.
SHARPNESS = 2.5


class Ridge(NamedTuple):
    """f = argmin Σᵢ ‖f(xᵢ) − yᵢ‖² + λ‖f‖², which is f(x) = k(x)ᵀ A Y for A = (K + λI)⁻¹.

    Attributes:
        inverse: A, `[n, n]`.
        targets: Y, `[n, d]`. A row of padding is 0, here and in K.
        weights: A Y.
    """

    inverse: Array
    targets: Array
    weights: Array

    @classmethod
    def fit(cls, gram: Array, targets: Array, strength: Scalar) -> Self:
        """From K `[n, n]`, Y and λ. A NumPy K is overwritten, since it may be very large."""
        if isinstance(gram, np.ndarray):
            gram[np.diag_indices_from(gram)] += strength
            inverse: Array = _inverted_in_place(gram)
        else:
            identity = jnp.eye(len(gram))
            inverse = solve_symmetric(gram + strength * identity, identity)
        return cls(inverse, targets, inverse @ targets)

    def errors(self, rows: Array) -> Array:
        """The targets of these `rows` less their fit from the others: (A_FF)⁻¹ (AY)_F."""
        return _solve(self.inverse[rows[:, None], rows], self.weights[rows])

    def class_noise(self) -> Array:
        """σ² of one example in its class's prototype, from how far it falls when it is left out.

        With G = (YᵀAY)⁻¹ and B = AYG, that is (1 − B) / (A − AYGYᵀA)ᵢᵢ. Classes count alike.
        """
        xp, counts = self.targets.__array_namespace__(), self.targets.sum(0)
        precision = self.targets.T @ self.weights + xp.diag(counts == 0)
        shares = _solve(precision, self.weights.T).T
        parts = self.targets @ ((counts > 1) / counts.clip(1))
        own = xp.where(parts > 0, self.inverse.diagonal() - (shares * self.weights).sum(-1), 1)
        variances = (1 - (shares * self.targets).sum(-1)) / own
        return ((parts * variances).sum() / parts.sum().clip(1e-9)).clip(0)

    def evened(self, scores: Array, noise: Array, without: Array | None = None) -> Array:
        """`scores` `[m, classes]` of this fit, or of one `without` some rows, blind to class sizes.

        Scores are h G⁻¹, where G holds the inner products of the classes' prototypes, and h those
        of a query with each. The prototype of n examples carries their `noise` / n on G's diagonal,
        so a small class loses every doubtful query. This raises each entry to the smallest class's.
        """
        xp, counts = scores.__array_namespace__(), self.targets.sum(0)
        precision = self.targets.T @ self.weights
        if without is not None:
            counts = counts - self.targets[without].sum(0)
            precision = precision - self.weights[without].T @ self.errors(without)
        inverse_counts = (counts > 0) / counts.clip(1)
        added = noise * (counts > 0) * (inverse_counts.max() - inverse_counts)
        # (I + PD)⁻¹ = P (P + PDP)⁻¹, a symmetric solve. An absent class has the identity's row.
        precision = precision + xp.diag(counts == 0)
        return _solve(precision + precision * added @ precision, scores.T).T @ precision


def rbf(left: Array, right: Array, spread: Array) -> Array:
    """exp(−γ (1 − cos) / `spread`) `[m, n]` between rows of length 1.

    With their `mean_distance` for `spread`, one γ suits vectors that crowd and those that do not.
    """
    values = left @ right.T
    values -= 1
    values *= SHARPNESS / spread
    return values.__array_namespace__().exp(values)


def mean_distance(total: Array, count: Array) -> Array:
    """The mean of 1 − cos over all pairs of `count` rows of length 1, whose sum is `total`."""
    pairs = count * (count - 1)
    return ((count**2 - total @ total) / (pairs + (pairs == 0))).clip(1e-6)


def _inverted_in_place(matrix: np.ndarray) -> np.ndarray:
    """By Cholesky's factor, in half the operations of `scipy.linalg.inv`."""
    factor = scipy.linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)
    inverse = scipy.linalg.lapack.dpotri(factor, overwrite_c=True)[0].T
    for start in range(0, len(inverse), 256):  # LAPACK fills only one triangle.
        inverse[start : start + 256] += np.triu(inverse[:, start : start + 256].T, start + 1)
    return inverse


def _solve(matrix: Array, targets: Array) -> Array:
    return (np.linalg.solve if isinstance(matrix, np.ndarray) else solve_symmetric)(matrix, targets)
