"""Scores over seeds and episodes, paired differences, and what those say of a claim."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaprox.evaluation import estimate

Record = dict[str, Any]
HELD, FAILED, UNTOLD, NOT_RUN = "held", "did not hold", "could not be told", "not run"
_BLOCKS = 25


def block_means(scores: np.ndarray) -> list[float]:
    """Means of equal runs of episodes. They pair as episodes do, and are far smaller to keep."""
    count = _BLOCKS if len(scores) % _BLOCKS == 0 else len(scores)
    return [float(f"{mean:.5g}") for mean in scores.reshape(count, -1).mean(1)]


@dataclasses.dataclass(frozen=True)
class Score:
    """One arm's test records, one per seed. As text, `mean ± episodes (seeds)`."""

    records: Sequence[Record]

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

    def entry(self, name: str, style: str = ",") -> str:
        """The mean over seeds of another entry of the records."""
        values = [record[name] for record in self.records if name in record]
        return format(np.mean(values), style) if values else ""

    def __str__(self) -> str:
        if (blocks := self.blocks) is None:
            return "diverged" if self.records else NOT_RUN
        digits = 2 if self.is_accuracy else 3
        over_episodes = estimate(blocks.mean(0))
        spread = f" ({blocks.mean(1).std(ddof=1):.{digits}f})" if len(blocks) > 1 else ""
        return f"{over_episodes.mean:.{digits}f} ± {over_episodes.ci95:.{digits}f}{spread}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gain:
    """How much better one arm is than another: in points of accuracy, or in less error.

    Attributes:
        mean: Over paired seeds and episodes.
        margin: The wider of the two 95% intervals, over episodes and over seeds.
    """

    mean: float
    margin: float

    def __str__(self) -> str:
        return f"{round(self.mean, 6) + 0.0:+.3g} ± {self.margin:.2g}"


def gain(ours: Score, theirs: Score) -> Gain | None:
    """The paired gain of `ours` over `theirs`, if both have a score."""
    first, second = ours.blocks, theirs.blocks
    if first is None or second is None:
        return None
    seeds = min(len(first), len(second))
    return paired_gain((first[:seeds] - second[:seeds]) * (1 if ours.is_accuracy else -1))


def paired_gain(differences: np.ndarray) -> Gain:
    """From differences `[seeds, blocks]`. An axis of length 1 gives no interval."""
    margins = [estimate(differences.mean(axis)).ci95 for axis in (0, 1)]
    return Gain(mean=float(differences.mean()), margin=float(np.nanmax(margins)))


def above(found: Gain | None, threshold: float = 0.0) -> str:
    """The verdict on a claim that a gain exceeds `threshold`."""
    if found is None:
        return NOT_RUN
    if abs(found.mean - threshold) <= found.margin:
        return UNTOLD
    return HELD if found.mean > threshold else FAILED


def below(found: Gain | None, threshold: float) -> str:
    """The verdict on a claim that a gain is less than `threshold`."""
    verdict = above(found, threshold)
    return {HELD: FAILED, FAILED: HELD}.get(verdict, verdict)


def all_of(verdicts: Sequence[str]) -> str:
    """The verdict on a claim that needs each of these."""
    return next((worst for worst in (FAILED, NOT_RUN, UNTOLD) if worst in verdicts), HELD)


def true(condition: bool) -> str:
    """The verdict on a claim that needs no interval."""
    return HELD if condition else FAILED
