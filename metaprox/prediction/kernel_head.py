"""The proximal head in a kernel's space, and what its closed form gives for free."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from metaprox.prediction.similarity import Kernel, Points

# docs/few-examples.md says on which data these were chosen.
STRENGTH = 0.05
GUESS_NOISE = 0.3
DRIFT_REMOVED = 0.75
ROUNDS = 3


class KernelHead:
    """f = argmin Σᵢ ‖f(xᵢ) − yᵢ‖² + λ‖f‖² for one-hot y, made blind to the classes' sizes.

    With A = (K + λI)⁻¹, that is f(x) = h(x) G⁻¹. Here G = (YᵀAY)⁻¹ holds the inner products of the
    classes' prototypes, and h(x) those of x with each prototype. The prototype of n examples
    carries their noise, which adds σ²/n to its diagonal entry of G, and so a small class loses
    every doubtful query. The head raises each class's entry to that of the smallest class. Classes
    of equal size are left as they are.

    A class's score is highest at its examples, and all scores fall to 0 far from every example.

    Args:
        support: `n` examples.
        labels: `[n]`, their classes, counted from 0. Each class has an example.
    """

    def __init__(self, support: Points, labels: np.ndarray) -> None:
        self._kernel = Kernel(support)
        self._inverse = _inverse(self._kernel.among(support), STRENGTH)
        self._targets = np.eye(labels.max() + 1)[labels]
        self._ridge_weights = self._inverse @ self._targets
        self._precision = self._targets.T @ self._ridge_weights
        self._counts = np.bincount(labels)
        self._noise = self._fit_noise(labels)
        self._weights = self._balanced(self._ridge_weights, self._precision, self._counts)

    def scores(self, queries: Points) -> np.ndarray:
        """`[m, classes]`. Each row depends on that query alone."""
        return self._kernel.to_support(queries) @ self._weights

    def held_out(self, rows: np.ndarray) -> np.ndarray:
        """The scores of these examples, from a head that is fitted to the others.

        Every class must keep an example.
        """
        weights, targets = self._ridge_weights[rows], self._targets[rows]
        errors = np.linalg.solve(self._inverse[np.ix_(rows, rows)], weights)
        precision = self._precision - weights.T @ errors
        return self._balanced(targets - errors, precision, self._counts - targets.sum(0))

    def stranger_scores(self) -> np.ndarray:
        """The best score of each class's only example, when that class is left out."""
        left_out = self._targets - self._ridge_weights / self._inverse.diagonal()[:, None]
        alone = self._targets @ self._counts == 1
        return self._balanced(left_out[alone], self._precision, self._counts).max(-1)

    def transductive_scores(
        self, queries: Points, probabilities: Callable[[np.ndarray], np.ndarray], trust: float
    ) -> np.ndarray:
        """The scores when every other query is an example too, labelled by its `probabilities`.

        A query is left out of its own fit, so that no guess confirms itself. Most of the pull that
        all guesses share is removed, or the class that starts ahead would take every query. Scores
        move by the fraction `trust`.
        """
        scores = start = self.scores(queries)
        inverse = _inverse(self._covariance(queries), GUESS_NOISE)
        for _ in range(ROUNDS):
            pull = probabilities(scores) - start
            pull -= DRIFT_REMOVED * pull.mean(0)
            scores = start + trust * (pull - inverse @ pull / inverse.diagonal()[:, None])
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

    def _fit_noise(self, labels: np.ndarray) -> float:
        """σ², from how far each example's own h falls when it is left out; every class counts once.

        With B = AYG, that fall is B(1 − B) / (A − AYGYᵀA)ᵢᵢ, and a class's entries of B sum to 1.
        """
        rows = np.flatnonzero(self._counts[labels] > 1)
        if not len(rows):
            return 0.0
        weights, own = self._ridge_weights[rows], labels[rows]
        shares = np.linalg.solve(self._precision, weights.T).T
        precisions = self._inverse.diagonal()[rows] - (shares * weights).sum(-1)
        variances = (1 - shares[np.arange(len(rows)), own]) / precisions
        return max(float(np.average(variances, weights=1 / self._counts[own])), 0.0)

    def _balanced(self, ridge: np.ndarray, precision: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """From the rows h G⁻¹ to h (G + D)⁻¹, where `precision` is G⁻¹ and D evens the noise."""
        added = self._noise * (1 / counts.min() - 1 / counts)
        return np.linalg.solve(np.eye(len(counts)) + precision * added, ridge.T).T

    def _covariance(self, queries: Points) -> np.ndarray:
        across, covariance = self._kernel.to_support(queries), self._kernel.among(queries)
        covariance -= across @ self._inverse @ across.T
        return covariance


def _inverse(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """(matrix + ridge · I)⁻¹, in the place of the symmetric `matrix`."""
    matrix[np.diag_indices_from(matrix)] += ridge
    return scipy.linalg.inv(matrix.T, overwrite_a=True)
