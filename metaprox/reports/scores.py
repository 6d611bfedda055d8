"""A mean over test episodes, with each of its sources of doubt kept apart."""

import dataclasses
import math
import statistics
from collections.abc import Sequence

import numpy as np

from metaprox.evaluation.estimates import Estimate, estimate


@dataclasses.dataclass(frozen=True, kw_only=True)
class Score(Estimate):
    """A `mean` over episodes, and the half-widths of its 95% intervals.

    `ci95` counts episodes as independent: it holds for these test classes or tasks.
    `ci95_over_tasks`, for a table with two or more test tasks, holds for new tasks.
    """

    ci95_over_tasks: float | None = None


def score_of(values: np.ndarray, tasks: Sequence[int] | None) -> Score:
    """From one value for each episode, and for a table each episode's task."""
    wider = estimate(values, groups=np.array(tasks)).ci95 if tasks else math.nan
    return Score(**vars(estimate(values)), ci95_over_tasks=wider if math.isfinite(wider) else None)


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation over seeds, which one seed cannot give."""
    return statistics.stdev(values) if len(values) > 1 else None


def as_loss(metric: str, value: float) -> float:
    """`value` with the sign that makes lower better."""
    return -value if metric in ("accuracy", "return") else value
