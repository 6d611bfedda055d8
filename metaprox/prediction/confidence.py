"""What a head's scores mean, judged from how its examples fare when they are left out."""

import dataclasses
import math

import numpy as np
import scipy.optimize
import scipy.special

from metaprox.evaluation.calibration import least_plausible
from metaprox.prediction.folds import TUNING_FOLDS, HeldOut, hold_out
from metaprox.prediction.kernel_head import KernelHead
from metaprox.prediction.similarity import Points

# docs/predicting.md says on which data these were chosen.
# The scale of the logits before any example is seen, for two classes, and its log's spread.
USUAL_SCALE, SCALE_SPREAD = 7.0, 0.7
# Left out, an example meets classes that are one short. With n examples a class, the odds of
# beating chance grow as n to the first power here, and the logits' scale as n to the second.
SKILL_GROWTH, SCALE_GROWTH = 1.05, -0.3
# The share of a known class's queries that may be called "none of these".
FALSE_ALARMS = 0.05
# Where classes overlap, a stranger scores as high as a member does.
_BELOW_STRANGERS = 0.7
# The share of labels that the fit allows to be wrong, so that a few do not flatten it.
_LABEL_NOISE = 0.01
# How much likelier than its label another class must be, for an example to look mislabelled.
SUSPICIOUS_ODDS = 50
# Left-out examples share their teachers, so this many are worth one independent test.
_DEPENDENCE = 1.2
# A middling score on few examples is partly luck: it is drawn towards chance as by so many more.
_LUCK = 4
# A class with one example cannot be checked. Its odds are taken as this share of the others'.
_ODDS_OF_ONE_EXAMPLE = 0.4
# How far guesses are trusted when nothing shows how good they are.
_UNCHECKED_TRUST = 0.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The accuracy to expect if all classes are equally common.

    Attributes:
        mean: The estimate, from the classes with two or more examples.
        low: The lower end of its 95% interval, which allows any recall for the other classes.
        high: The upper end.
        examples: How many examples it rests on, counting copies once.
    """

    mean: float
    low: float
    high: float
    examples: int


class Confidence:
    """Probabilities, label sets, "none of these" and the accuracy to expect.

    Args:
        head: Fitted to the examples, and then to the free ones.
        labels: `[n]`, the examples' classes.
        free_examples: `[classes]`, how many more each class has, such as its name.
        held: As for `Judge`.

    Attributes:
        accuracy: `None` if no class has two examples.
        recalls: `[classes]`, the share of each class that it should find, or NaN.
        log_loss: Of the left-out examples, in nats for each, or NaN.
    """

    def __init__(
        self,
        head: KernelHead,
        labels: np.ndarray,
        free_examples: np.ndarray,
        held: np.ndarray | None = None,
    ) -> None:
        self._head, counts = head, np.bincount(labels)
        sizes, checked = counts + free_examples, counts > 1
        if held is None:
            familiar, short = hold_out(head, labels, sizes), np.ones(len(counts))
        else:
            familiar = HeldOut(rows=np.arange(len(held)), labels=labels, scores=held).of(checked)
            short = (counts / TUNING_FOLDS).clip(1)
        self._held = familiar.of(checked)
        if familiar.size:
            self._least_score = familiar.floor(familiar.scores.max(-1), FALSE_ALARMS)
        else:
            self._least_score = _BELOW_STRANGERS * np.quantile(head.stranger_scores(), 0.25)

        self._scale = USUAL_SCALE * math.log2(len(counts)) ** 0.7
        self.accuracy: Accuracy | None = None
        self._trust, self.log_loss = _UNCHECKED_TRUST, math.nan
        self.recalls = np.full(len(counts), np.nan)
        if checked.any():
            growth = sizes[checked] / (sizes - short)[checked]
            self._held_scale = self._fit_scale()
            self._held_chances = self._held.own(self._held_probabilities())
            self.log_loss = float(-self._held.weights @ np.log(self._held_chances.clip(1e-4)))
            # The smallest class sets the size of all scores.
            self._scale = self._held_scale * growth.max() ** (SCALE_GROWTH * (sizes.min() > 1))
            self._estimate(checked, growth)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """`[m, classes]`, given that the class is a known one, in NumPy or in JAX."""
        odds = scores.__array_namespace__().exp(self._scale * (scores - scores.max(-1)[:, None]))
        return odds / odds.sum(-1, keepdims=True)

    def learn_from(self, queries: Points) -> np.ndarray:
        """The `probabilities` of queries that are examples for each other.

        A guess is no new evidence, so on average they are only as sure as the plain ones.
        """
        wanted = self.probabilities(self._head.scores(queries)).max(-1).mean()

        def as_sure(scores: np.ndarray) -> np.ndarray:
            def gap(ratio: float) -> float:
                return abs(self.probabilities(ratio * scores).max(-1).mean() - wanted)

            ratio = scipy.optimize.minimize_scalar(gap, bounds=(0.05, 1.5)).x
            return self.probabilities(ratio * scores)

        return as_sure(self._head.transductive_scores(queries, as_sure, self._trust))

    def is_unknown(self, scores: np.ndarray) -> np.ndarray:
        """`[m]`: whether even the best class scores less than nearly all examples' best did."""
        return scores.max(-1) < self._least_score

    def label_sets(self, probabilities: np.ndarray, level: float) -> np.ndarray:
        """Booleans `[m, classes]` that mark the true class for about `level` of the queries.

        A class is in if it is at least as likely as all but the worst 1 − `level` of the examples
        found their own, and the likeliest always is. With too few examples for that quantile,
        further classes are taken until their probabilities add up to `level`.
        """
        held, least = self._held, probabilities.max(-1, keepdims=True)
        if held.size:
            least = least.clip(max=held.floor(self._held_chances, 1 - level))
        if (held.size + 1) * (1 - level) < 1 - 1e-9 or np.isnan(self.recalls).any():
            least = least.clip(max=least_plausible(probabilities, level))
        return probabilities >= least

    def suspects(self) -> list[tuple[int, int, float]]:
        """Each example that looks mislabelled, with its likeliest class and that probability."""
        if not self._held.size:
            return []
        rows, first, places = np.unique(self._held.rows, return_index=True, return_inverse=True)
        mean = np.zeros((len(rows), len(self.recalls)))
        np.add.at(mean, places, self._held_probabilities() / np.bincount(places)[places, None])
        best = mean.max(-1)
        doubt = mean[np.arange(len(rows)), self._held.labels[first]] / best
        return [
            (int(rows[i]), int(mean[i].argmax()), float(best[i]))
            for i in np.argsort(doubt)
            if doubt[i] < 1 / SUSPICIOUS_ODDS and best[i] > 0.5
        ]

    def _held_probabilities(self) -> np.ndarray:
        return scipy.special.softmax(self._held_scale * self._held.scores, axis=-1)

    def _fit_scale(self) -> float:
        held, usual = self._held, self._scale
        weights = held.size * held.weights

        def loss(log_ratio: float) -> float:
            logits = usual * math.exp(log_ratio) * held.scores
            own = held.own(scipy.special.softmax(logits, axis=-1))
            likelihood = (1 - _LABEL_NOISE) * own + _LABEL_NOISE / logits.shape[1]
            return (log_ratio / SCALE_SPREAD) ** 2 / 2 - weights @ np.log(likelihood)

        return usual * math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-4, 3)).x)

    def _estimate(self, checked: np.ndarray, growth: np.ndarray) -> None:
        held, chance = self._held, 1 / len(checked)
        hits = held.scores.argmax(-1) == held.labels
        found = np.bincount(held.labels, hits * held.weights, len(checked))[checked] * len(growth)
        # Skill is 0 at chance and 1 without a mistake.
        skill = np.clip((found.mean() - chance) / (1 - chance), 0, 1)
        skill *= held.size / (held.size + _LUCK * (1 - skill))

        def recall(odds: float) -> float:
            return float(chance + (1 - chance) * skill * odds / (1 + (odds - 1) * skill))

        mean = recall(np.exp(np.log(growth).mean()) ** SKILL_GROWTH)
        self.recalls[checked] = (1 - (1 - found) * (1 - mean) / max(1 - found.mean(), 1e-9)).clip(0)
        self._trust = ((mean - chance) / (1 - chance)) ** 2 * checked.mean()
        size, share = held.size / _DEPENDENCE, checked.mean()
        right = size * np.array([(found.mean() + mean) / 2, mean])
        low = scipy.special.betaincinv(max(right[0], 1e-9), size - right[0] + 1, 0.025)
        high = scipy.special.betaincinv(right[1] + 1, max(size - right[1], 1e-9), 0.975)
        self.accuracy = Accuracy(
            mean=float(mean * share + recall(_ODDS_OF_ONE_EXAMPLE) * (1 - share)),
            low=math.floor(1000 * low * share) / 1000,
            high=min(math.ceil(1000 * (high * share + 1 - share)) / 1000, 1.0),
            examples=len(np.unique(held.rows)),
        )
