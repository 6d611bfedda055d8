"""`prox_head` with its rbf kernel on the host, and what the closed form gives for free."""

from collections.abc import Callable
from typing import Any

import numpy as np

from metaprox.core.ridge import Ridge
from metaprox.prediction.similarity import Kernel, Points, Terms

# docs/predicting.md says on which data these were chosen.
STRENGTH = 0.05
# One of several labels often rests on a word or two, which a text's vector blurs.
WORDING_WEIGHT, WORDING_WEIGHT_FOR_SEVERAL = 0.05, 0.2
GUESS_NOISE = 0.3
DRIFT_REMOVED = 0.75
ROUNDS = 3


class KernelHead:
    """A `Ridge` on one-hot labels, made blind to the classes' sizes.

    A class's score is highest at its examples, and all scores fall to 0 far from every example.

    Args:
        support: `n` examples.
        labels: `[n]`, their classes, counted from 0. Each class has an example. Or booleans
            `[n, labels]` where an example may have several, whose sizes are then left to count.
        terms: As for `Kernel`.
    """

    def __init__(self, support: Points, labels: np.ndarray, terms: Terms | None = None) -> None:
        weight = WORDING_WEIGHT if labels.ndim == 1 else WORDING_WEIGHT_FOR_SEVERAL
        self._kernel = Kernel(support, weight, terms)
        targets = np.eye(labels.max() + 1)[labels] if labels.ndim == 1 else labels.astype(float)
        self._ridge = ridge = Ridge.fit(self._kernel.among(support), targets, STRENGTH)
        self._weights = ridge.weights
        if labels.ndim == 1:
            self._noise = ridge.class_noise()
            self._weights = ridge.evened(ridge.weights, self._noise)

    def in_jax(self) -> Callable[..., Any]:
        """`scores`, as `Kernel.weighted` gives them."""
        return self._kernel.weighted(self._weights)

    def each_left_out(self) -> np.ndarray:
        """`[n, classes]`: each example's scores from all the others, with nothing evened."""
        inverse, targets, weights = self._ridge
        return targets - weights / inverse.diagonal()[:, None]

    def scores(self, queries: Points) -> np.ndarray:
        """`[m, classes]`. Each row depends on that query alone."""
        return self._kernel.to_support(queries) @ self._weights

    def held_out(self, rows: np.ndarray) -> np.ndarray:
        """The scores of these examples, from a head that is fitted to the others.

        Every class must keep an example.
        """
        ridge = self._ridge
        return ridge.evened(ridge.targets[rows] - ridge.errors(rows), self._noise, without=rows)

    def stranger_scores(self) -> np.ndarray:
        """The best score of each class's only example, when that class is left out."""
        is_only = self._ridge.targets @ self._ridge.targets.sum(0) == 1
        return self._ridge.evened(self.each_left_out()[is_only], self._noise).max(-1)

    def transductive_scores(
        self, queries: Points, probabilities: Callable[[np.ndarray], np.ndarray], trust: float
    ) -> np.ndarray:
        """The scores when every other query is an example too, labelled by its `probabilities`.

        A query is left out of its own fit, so that no guess confirms itself. Most of the pull that
        all guesses share is removed, or the class that starts ahead would take every query. Scores
        move by the fraction `trust`.
        """
        scores = start = self.scores(queries)
        inverse = Ridge.fit(self._covariance(queries), start, GUESS_NOISE).inverse
        for _ in range(ROUNDS):
            pull = probabilities(scores) - start
            pull -= DRIFT_REMOVED * pull.mean(0)
            scores = start + trust * (pull - inverse @ pull / inverse.diagonal()[:, None])
        return scores

    def most_informative(self, queries: Points, doubt: np.ndarray, count: int) -> list[int]:
        """The queries whose labels would, one after another, most reduce Σⱼ doubtⱼ · Var f(xⱼ).

        That prefers doubtful queries that resemble many others, and never two of a kind.
        """
        if len(doubt) == 1:
            return [0][:count]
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
        covariance -= across @ self._ridge.inverse @ across.T
        return covariance
