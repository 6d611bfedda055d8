"""Means with 95% confidence intervals."""

import dataclasses

import numpy as np
import scipy.special


@dataclasses.dataclass(frozen=True, kw_only=True)
class Estimate:
    """A `mean`, and the half-width `ci95` of its 95% confidence interval."""

    mean: float
    ci95: float


def estimate(values: np.ndarray, *, groups: np.ndarray | None = None) -> Estimate:
    """The mean of `values` `[n]`, with Student's interval.

    Args:
        values: One score per episode. For a paired comparison, one difference per episode.
        groups: `[n]`. Values in one group, such as episodes of one task, are not independent;
            the interval then counts groups (the cluster-robust standard error).
    """
    values = np.asarray(values, np.float64)
    deviations = values - values.mean()
    if groups is not None:
        deviations = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    units = len(deviations)
    if units < 2:
        return Estimate(mean=float(values.mean()), ci95=float("nan"))
    error = np.sqrt(np.sum(deviations**2) * units / (units - 1)) / len(values)
    return Estimate(
        mean=float(values.mean()), ci95=float(scipy.special.stdtrit(units - 1, 0.975) * error)
    )
