"""What scores mean, judged from how each labelled example fares when it is left out."""

import math

import numpy as np
import scipy.optimize
import scipy.special

# The scale of the logits before any example is seen, and its log's standard deviation.
USUAL_SCALE, _SCALE_SPREAD = 18.0, 0.35
# The share of labels that the fit allows to be wrong, so that a few do not flatten it.
_LABEL_NOISE = 0.01
# The share of a known class's queries that may be called "none of these".
FALSE_ALARMS = 0.05
# How much likelier than its label another class must be, for an example to look mislabelled.
_SUSPICIOUS_ODDS = 50


class Confidence:
    """Probabilities, label sets and "none of these".

    Args:
        held_out: `[n, classes]`, each example's scores when it is left out.
        labels: `[n]`, their classes.
        free_examples: `[classes]`, how many more each class has, such as its name.

    Attributes:
        checked: The examples whose class has another. Only they show how good the head is.
    """

    def __init__(self, held_out: np.ndarray, labels: np.ndarray, free_examples: np.ndarray) -> None:
        counts = np.bincount(labels, minlength=held_out.shape[1])
        self.checked = np.flatnonzero(counts[labels] > 1)
        self._scores, self._labels = held_out[self.checked], labels[self.checked]
        self._scale = self._fit_scale()
        best, familiar = held_out.max(-1), (counts + free_examples)[labels] > 1
        # The only example of a class, once left out, is a stranger: it shows how those score.
        self._least_score = (
            np.quantile(best[familiar], FALSE_ALARMS, method="lower")
            if familiar.sum() >= len(counts)
            else np.quantile(best, 0.25)
        )

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """`[m, classes]`, given that the class is a known one."""
        return scipy.special.softmax(self._scale * scores, axis=-1)

    def is_unknown(self, scores: np.ndarray) -> np.ndarray:
        """`[m]`: whether even the best class scores less than nearly all examples' best did."""
        return scores.max(-1) < self._least_score

    def label_sets(self, probabilities: np.ndarray, level: float) -> np.ndarray:
        """Booleans `[m, classes]` that mark the true class for about `level` of the queries.

        A class is in if it is at least as likely as all but the worst 1 − `level` of the examples
        found their own, and the likeliest always is. With too few examples for that quantile,
        the likeliest classes are taken until their probabilities add up to `level`.
        """
        own = np.sort(self._of_own_label(self.probabilities(self._scores)))
        if rank := math.floor((len(own) + 1) * (1 - level) + 1e-9):
            least = own[min(rank, len(own)) - 1] if len(own) else 1.0
            return probabilities >= np.minimum(least, probabilities.max(-1, keepdims=True))
        ordered = -np.sort(-probabilities)
        last = (ordered.cumsum(-1)[:, :-1] < level).sum(-1, keepdims=True)
        return probabilities >= np.take_along_axis(ordered, last, -1)

    def correct(self) -> np.ndarray:
        """Whether each `checked` example is given its own label."""
        return self._scores.argmax(-1) == self._labels

    def suspects(self) -> list[tuple[int, int, float]]:
        """Each example that looks mislabelled, with its likeliest class and that probability."""
        probabilities = self.probabilities(self._scores)
        lead = self._scale * (self._scores.max(-1) - self._of_own_label(self._scores))
        return [
            (int(self.checked[i]), int(probabilities[i].argmax()), float(probabilities[i].max()))
            for i in np.argsort(-lead)
            if lead[i] > math.log(_SUSPICIOUS_ODDS) and probabilities[i].max() > 0.5
        ]

    def _of_own_label(self, values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(values)), self._labels]

    def _fit_scale(self) -> float:
        def loss(log_ratio: float) -> float:
            logits = USUAL_SCALE * math.exp(log_ratio) * self._scores
            own = self._of_own_label(scipy.special.softmax(logits, axis=-1))
            likelihood = (1 - _LABEL_NOISE) * own + _LABEL_NOISE / logits.shape[1]
            return (log_ratio / _SCALE_SPREAD) ** 2 / 2 - np.log(likelihood).sum()

        return USUAL_SCALE * math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-4, 2)).x)
