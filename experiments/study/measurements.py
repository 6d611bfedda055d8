"""What the ledger holds of one arm, and the gain of one arm over another."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metaprox.evaluation import Estimate, estimate_over_seeds
from metaprox.reports import paired_difference

Record = dict[str, Any]
NOT_RUN = "not run"
_BLOCKS = 25
_NEAR_POINTS, _NEAR_ERROR_RATIO = 5, 2


def block_means(scores: np.ndarray) -> list[float]:
    """Means of equal runs of episodes. They pair as episodes do, and are far smaller to keep."""
    count = _BLOCKS if len(scores) % _BLOCKS == 0 else len(scores)
    return [float(f"{mean:.5g}") for mean in scores.reshape(count, -1).mean(1)]


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One arm's records, one per seed. As text, its score with one interval over both axes.

    That text says so if there are fewer than the `wanted` seeds.
    """

    records: Sequence[Record]
    wanted: int = 1

    @property
    def blocks(self) -> np.ndarray | None:
        """`[seeds, blocks]`, with accuracy in percent; `None` unless every run has a score."""
        if not (self.records and all("blocks" in record for record in self.records)):
            return None
        blocks = np.array([record["blocks"] for record in self.records])
        return blocks * (100 if self.is_accuracy else 1) if np.isfinite(blocks).all() else None

    @property
    def is_accuracy(self) -> bool:
        """Whether higher is better."""
        return self.records[0]["metric"] == "accuracy"

    def mean(self, name: str) -> Any:
        """The mean over seeds of an entry of the records; `None` unless they all have it."""
        whole = self.records and all(name in record for record in self.records)
        return np.mean([record[name] for record in self.records], axis=0) if whole else None

    def entry(self, name: str, style: str = ",.0f") -> str:
        """That mean, as a cell of a table."""
        return "" if (value := self.mean(name)) is None else format(value, style)

    def is_near(self, published: float) -> bool:
        """Whether it is at most 5 points below a published accuracy, or twice a published error."""
        if (blocks := self.blocks) is None:
            return False
        if self.is_accuracy:
            return blocks.mean() >= published - _NEAR_POINTS
        return blocks.mean() <= published * _NEAR_ERROR_RATIO

    def __str__(self) -> str:
        if (blocks := self.blocks) is None:
            return "diverged" if self.records else NOT_RUN
        found, digits = estimate_over_seeds(blocks), 2 if self.is_accuracy else 3
        partial = f" ({len(blocks)} of {self.wanted} seeds)" * (len(blocks) < self.wanted)
        return f"{found.mean:.{digits}f} ± {found.ci95:.{digits}f}{partial}"


Pair = tuple[Measurement, Measurement]


def gain(*pairs: Pair) -> Estimate | None:
    """How much better the first of a pair is than the second, in points or in less error.

    Seeds and episodes are paired. Several pairs give their mean gain: one comparison, not several.
    """
    seeds, own, others = shared_seeds(*pairs), [], []
    for ours, theirs in pairs:
        if (first := ours.blocks) is None or (second := theirs.blocks) is None:
            return None
        sign = 1 if ours.is_accuracy else -1
        own.append(sign * first[:seeds])
        others.append(sign * second[:seeds])
    return paired_difference(np.mean(own, axis=0), np.mean(others, axis=0))


def shared_seeds(*groups: Iterable[Measurement]) -> int:
    """The number of seeds that all of these have."""
    return min(len(each.records) for group in groups for each in group)


def best_on_validation(rivals: dict[str, Measurement]) -> str:
    """The rival that a claim to beat them all is held against, or the first that lacks a score.

    Choosing it on the test episodes would give the claim one chance to fail for each rival.
    """

    def loss(name: str) -> float:
        rival = rivals[name]
        if rival.blocks is None:
            return np.inf if rival.records else -np.inf
        return rival.mean("validation") * (-1 if rival.is_accuracy else 1)

    return min(rivals, key=loss)
