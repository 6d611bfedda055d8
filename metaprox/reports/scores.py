"""A mean over test episodes, with each of its sources of doubt kept apart."""

import dataclasses
import math
import statistics
from collections.abc import Sequence

import numpy as np

from metaprox.evaluation.estimates import estimate


@dataclasses.dataclass(frozen=True, kw_only=True)
class Score:
    """A `mean`, and the half-widths of its 95% intervals.

    Attributes:
        mean: Over episodes.
        ci95: Counts episodes as independent: it holds for these test classes or tasks.
        ci95_over_tasks: For a table with two or more test tasks; it holds for new tasks.
    """

    mean: float
    ci95: float
    ci95_over_tasks: float | None = None


def score_of(values: np.ndarray, tasks: Sequence[int] | None) -> Score:
    """From one value for each episode, and for a table each episode's task."""
    plain = estimate(values)
    wider = estimate(values, groups=np.array(tasks)).ci95 if tasks else math.nan
    over_tasks = wider if math.isfinite(wider) else None
    return Score(mean=plain.mean, ci95=plain.ci95, ci95_over_tasks=over_tasks)


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation over seeds, which one seed cannot give."""
    return statistics.stdev(values) if len(values) > 1 else None


def as_loss(metric: str, value: float) -> float:
    """`value` with the sign that makes lower better."""
    return -value if metric == "accuracy" else value
