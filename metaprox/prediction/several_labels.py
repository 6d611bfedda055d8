"""What a head's scores mean where an example may have several labels, or none."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.optimize
import scipy.special

from metaprox.kinds.codec import Columns
from metaprox.prediction.confidence import FALSE_ALARMS, SUSPICIOUS_ODDS, Accuracy

# docs/predicting.md says on which data these were chosen. Before any example is seen: the mean and
# the spread of the shared (a, b, c) below, and the spread of one label's departure from them.
USUAL, SPREAD, OWN_SPREAD = (8.0, 0.0, -3.0), (4.0, 2.0, 2.0), (3.0, 1.5, 1.0)


class LabelConfidence:
    """P(label l) = σ(aₗ s + bₗ r + cₗ), for its score s and the best score r of another label.

    The coefficients are fitted to the examples' left-out scores, and those of rare labels stay near
    what all labels share. Unlike a class, a label is taken to be as common as among the examples.

    Args:
        held: `[n, labels]`, each example's scores from a head that was fitted without it.
        marks: `[n, labels]`, its true labels.

    Attributes:
        accuracy: The share of examples with every label right.
        recalls: `[labels]`, the share of each label's examples that get it, or NaN.
        log_loss: Of the left-out examples, in nats for each.
    """

    def __init__(self, held: np.ndarray, marks: np.ndarray) -> None:
        self._marks, self.coefficients = marks, _fit(_terms(held), marks)
        self._held = chances = self.probabilities(held)
        self._least_score = np.quantile(held.max(-1)[marks.any(-1)], FALSE_ALARMS, method="lower")
        self.log_loss = float(-np.log(np.where(marks, chances, 1 - chances)).sum(-1).mean())
        counts, right = marks.sum(0), int(((chances > 0.5) == marks).all(-1).sum())
        self.recalls = np.where(counts > 1, ((chances > 0.5) & marks).sum(0) / counts, np.nan)
        wrong = len(marks) - right
        self.accuracy: Accuracy | None = Accuracy(
            mean=right / len(marks),
            low=float(scipy.special.betaincinv(max(right, 1e-9), wrong + 1, 0.025)),
            high=float(scipy.special.betaincinv(right + 1, max(wrong, 1e-9), 0.975)),
            examples=len(marks),
        )

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """`[m, labels]`, in NumPy or in JAX. A row need not add up to 1."""
        logits = (_terms(scores) * self.coefficients).sum(-1).clip(-30, 30)
        return 1 / (1 + scores.__array_namespace__().exp(-logits))

    def is_unknown(self, scores: np.ndarray) -> np.ndarray:
        """`[m]`: whether even the best label scores less than nearly all examples' best did."""
        return scores.max(-1) < self._least_score

    def label_sets(self, probabilities: np.ndarray, level: float) -> np.ndarray:
        """Booleans `[m, labels]` that mark about `level` of the true labels, or more."""
        own = np.sort(self._held[self._marks])
        rank = math.floor((len(own) + 1) * (1 - level) + 1e-9)
        return probabilities >= min(own[rank - 1] if rank else min(own[0], 1 - level), 0.5)

    def suspects(self) -> list[tuple[int, int, float]]:
        """Each example that seems to lack a label, with that label and its probability."""
        lacking = self._held * ~self._marks
        best = lacking.max(-1)
        rows = [i for i in np.argsort(-best) if best[i] > SUSPICIOUS_ODDS * (1 - best[i])]
        return [(int(i), int(lacking[i].argmax()), float(best[i])) for i in rows]


def label_columns(chances: np.ndarray, labels: Sequence[str], plausible: np.ndarray) -> Columns:
    """As `class_columns`. `probability` is that of the whole set, if labels are independent."""
    names, order = np.array(labels, object), np.argsort(-chances, kind="stable")

    def listed(marks: np.ndarray) -> np.ndarray:
        rows = zip(order, marks, strict=True)
        return np.array([" | ".join(names[own[kept[own]]]) or "[]" for own, kept in rows], object)

    return {
        "prediction": listed(chances > 0.5),
        "probability": np.maximum(chances, 1 - chances).prod(-1),
        "label_set": listed(plausible),
        "entropy": (scipy.special.entr(chances) + scipy.special.entr(1 - chances)).sum(-1),
        "disagreement": np.zeros(len(chances)),
    } | {f"p_{name}": column for name, column in zip(labels, chances.T, strict=True)}


def _terms(scores: np.ndarray) -> np.ndarray:
    """`[m, labels, 3]`: s, r and 1."""
    xp = scores.__array_namespace__()
    is_best = scores.argmax(-1)[:, None] == np.arange(scores.shape[1])
    second = xp.where(is_best, -1e9, scores).max(-1, keepdims=True)
    rival = xp.where(is_best, second, scores.max(-1, keepdims=True))
    return xp.stack([scores, rival, xp.ones_like(scores)], axis=-1)


def _fit(terms: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The likeliest coefficients `[labels, 3]`. Row 0 of what is solved for is the shared part."""
    spreads = np.array([SPREAD, *[OWN_SPREAD] * marks.shape[1]])

    def coefficients(standard: np.ndarray) -> np.ndarray:
        parts = standard.reshape(spreads.shape) * spreads
        return USUAL + parts[0] + parts[1:]

    def loss(standard: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("nlk,lk->nl", terms, coefficients(standard))
        slopes = np.einsum("nl,nlk->lk", scipy.special.expit(logits) - marks, terms)
        value = (np.logaddexp(0, logits) - marks * logits).sum() + standard @ standard / 2
        return value, (np.vstack([slopes.sum(0), slopes]) * spreads).ravel() + standard

    start, options = np.zeros(spreads.size), {"ftol": 1e-13}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return coefficients(found.x)
