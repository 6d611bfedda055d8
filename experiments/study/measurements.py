"""One arm's rows of the ledger as a cell of a table, and the gain of one arm over another."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from metaprox.evaluation import Estimate
from metaprox.reports import Contest, Setting

Record = dict[str, Any]
NOT_RUN = "not run"
_NEAR_POINTS, _NEAR_ERROR_RATIO = 5, 2


class Measurement(Setting):
    """A setting as the papers show one: in percent, and with no figure if a seed diverged."""

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """`[seeds, blocks]`, with accuracy in percent."""
        return super().scores * (100 if self.metric == "accuracy" else 1)

    @property
    def seeds(self) -> int:
        """How many have been run."""
        return self.finished + self.diverged

    @property
    def is_scored(self) -> bool:
        """Whether it has a figure."""
        return bool(self.finished) and not self.diverged

    def entry(self, column: str, style: str = ",.0f") -> str:
        """The mean of a column, as a cell of a table."""
        return "" if self.diverged or (mean := self.mean(column)) is None else format(mean, style)

    def part(self, pick: Callable[[Record], Record]) -> "Measurement":
        """The same seeds, with the other `scores` that `pick` finds in each finished row."""
        rows = self.runs.to_dict("records")
        return Measurement([r | pick(r) if r["status"] == "finished" else r for r in rows])

    def is_near(self, published: float) -> bool:
        """Whether it is at most 5 points below a published accuracy, or twice a published error."""
        if self.metric == "accuracy":
            return self.is_scored and self.score.mean >= published - _NEAR_POINTS
        return self.is_scored and self.score.mean <= published * _NEAR_ERROR_RATIO

    def __str__(self) -> str:
        if not self.is_scored:
            return "diverged" if self.diverged else NOT_RUN
        digits = 3 if self.metric == "mse" else 2
        partial = f" ({self.finished} of {len(self.runs)} seeds)" * bool(self.missing)
        return f"{self.score.mean:.{digits}f} ± {self.score.ci95:.{digits}f}{partial}"


Pair = tuple[Measurement, Measurement]


def gain(*pairs: Pair) -> Estimate | None:
    """How much better the first of a pair is than the second, in points or in less error.

    Seeds and episodes are paired. Several pairs give their mean gain: one comparison, not several.
    """
    if not all(each.is_scored for pair in pairs for each in pair):
        return None
    seeds, sides = shared_seeds(*pairs), []
    for side in zip(*pairs, strict=True):
        means = np.mean([each.scores[:seeds] for each in side], axis=0)
        sides.append(Setting(side[0].tests.head(seeds).assign(scores=means.tolist())))
    ours, theirs = sides
    return theirs.less(ours) if ours.metric == "mse" else ours.less(theirs)


def shared_seeds(*groups: Iterable[Measurement]) -> int:
    """The number of seeds that all of these have."""
    return min(each.seeds for group in groups for each in group)


def best_on_validation(rivals: dict[str, Measurement]) -> str:
    """The rival that a claim to beat them all is held against, or one that has not been run.

    Choosing it on the test episodes would give the claim one chance to fail for each rival.
    """
    rank = Contest(list(rivals.values())).rank
    return min(rivals, key=lambda name: (bool(rivals[name].seeds), rank(rivals[name])))
