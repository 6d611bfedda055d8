"""How the labelled examples fare when they are left out: all that shows how good a head is."""

import dataclasses
import math

import numpy as np

from metaprox.prediction.kernel_head import KernelHead

# Fine-tuning has no closed form for leaving examples out, so it is repeated this many times.
TUNING_FOLDS = 3
_ROUNDS = 20
_MOST_SCORES = 20_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeldOut:
    """Scores of examples that were left out, most of them several times.

    Averages count every class alike, since how many examples were labelled says nothing of how
    common a class is.

    Attributes:
        rows: `[m]`, which example each is.
        labels: `[m]`, its class.
        scores: `[m, classes]`.
    """

    rows: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """`[m]`. They sum to 1, and each class has an equal part."""
        weights = 1 / np.bincount(self.labels)[self.labels]
        return weights / weights.sum()

    @property
    def size(self) -> float:
        """How many examples of equal weight would give as precise an average."""
        return 1 / (np.bincount(self.rows, self.weights) ** 2).sum() if len(self.rows) else 0.0

    def own(self, values: np.ndarray) -> np.ndarray:
        """Of `values` `[m, classes]`, each row's entry for its own class."""
        return values[np.arange(len(values)), self.labels]

    def floor(self, values: np.ndarray, share: float) -> float:
        """What at most `share` of new examples' `values` fall below, or else the least of them."""
        rank = math.floor((self.size + 1) * share + 1e-9)
        place = np.clip((rank - 0.5) / self.size, 0, 1)
        return float(np.quantile(values, place, weights=self.weights, method="inverted_cdf"))

    def of(self, classes: np.ndarray) -> "HeldOut":
        """Only the examples of the classes that these booleans mark."""
        kept = classes[self.labels]
        return HeldOut(rows=self.rows[kept], labels=self.labels[kept], scores=self.scores[kept])


def hold_out(head: KernelHead, labels: np.ndarray, sizes: np.ndarray) -> HeldOut:
    """Leaves out examples of every class at once, in rounds, until each has had a turn.

    Leaving out one example alone would make its class the smallest, and count against it.

    Args:
        head: Fitted to the examples, and then to any that are never left out, such as names.
        labels: `[n]`, the classes of the former.
        sizes: `[classes]`, how many each class has of both. A class of one is never left out.
    """
    random = np.random.default_rng(0)
    rounds = int(np.clip(_MOST_SCORES // len(sizes) ** 2, 2, _ROUNDS))
    folds: list[list[int]] = [[] for _ in range(rounds)]
    # In the order of the examples, so that the classes' names change nothing.
    for label in dict.fromkeys(labels[sizes[labels] > 1].tolist()):
        members = np.flatnonzero(labels == label)
        parts = min(len(members), rounds)
        for start in range(0, rounds, parts):
            shuffled = np.array_split(random.permutation(members), parts)
            for fold, part in zip(folds[start:], shuffled, strict=False):
                fold.extend(part)
    chosen = [np.array(fold, int) for fold in folds]
    rows = np.concatenate(chosen)
    scores = np.concatenate([head.held_out(fold) for fold in chosen])
    return HeldOut(rows=rows, labels=labels[rows], scores=scores)
