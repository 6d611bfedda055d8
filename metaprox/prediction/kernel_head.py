"""The proximal head in a kernel's space, and what its closed form gives for free."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from metaprox.prediction.similarity import Kernel, Points

# These were chosen on validation data; docs/few-examples.md says which.
STRENGTH = 0.05
GUESS_NOISE = 0.3
ROUNDS = 5


class KernelHead:
    """f = argmin Σᵢ ‖f(xᵢ) − yᵢ‖² + λ‖f‖², for one-hot y: a Gaussian process's posterior mean.

    A class's score is near 1 at its examples, and all scores fall to 0 far from every example.

    Attributes:
        held_out: `[n, classes]`, each example's scores from a head fitted to all the others.
    """

    def __init__(self, support: Points, targets: np.ndarray) -> None:
        self._kernel = Kernel(support)
        self._inverse = _inverse(self._kernel.among(support), STRENGTH)
        self._weights = self._inverse @ targets
        self.held_out = targets - self._weights / self._inverse.diagonal()[:, None]

    def scores(self, queries: Points) -> np.ndarray:
        """`[m, classes]`. Each row depends on that query alone."""
        return self._kernel.to_support(queries) @ self._weights

    def transductive_scores(
        self, queries: Points, probabilities: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The scores when every other query is an example too, labelled by its `probabilities`.

        A query is left out of its own fit, so that no guess confirms itself. Nothing pulls the
        classes towards equal shares.
        """
        scores = start = self.scores(queries)
        inverse = _inverse(self._covariance(queries), GUESS_NOISE)
        for _ in range(ROUNDS):
            guesses = probabilities(scores)
            scores = guesses - inverse @ (guesses - start) / inverse.diagonal()[:, None]
        return scores

    def most_informative(self, queries: Points, doubt: np.ndarray, count: int) -> list[int]:
        """The queries whose labels would, one after another, most reduce Σⱼ doubtⱼ · Var f(xⱼ).

        That prefers doubtful queries that resemble many others, and never two of a kind.
        """
        covariance, chosen = self._covariance(queries), list[int]()
        for _ in range(min(count, len(doubt))):
            variance = covariance.diagonal() + STRENGTH
            gains = doubt * (doubt @ covariance**2) / variance
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            covariance -= np.outer(covariance[best], covariance[best] / variance[best])
        return chosen

    def _covariance(self, queries: Points) -> np.ndarray:
        across, covariance = self._kernel.to_support(queries), self._kernel.among(queries)
        covariance -= across @ self._inverse @ across.T
        return covariance


def _inverse(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """(matrix + ridge · I)⁻¹, in the place of the symmetric `matrix`."""
    matrix[np.diag_indices_from(matrix)] += ridge
    return scipy.linalg.inv(matrix.T, overwrite_a=True)
