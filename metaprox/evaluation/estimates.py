"""Means with 95% confidence intervals."""

import dataclasses

import numpy as np
import scipy.special

from metaprox.errors import InputError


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


def estimate_over_seeds(scores: np.ndarray, *, groups: np.ndarray | None = None) -> Estimate:
    """The mean of `scores`, with one interval for new training seeds and new episodes.

    Seeds and episodes are crossed random effects, so the variance of the mean is
    `V_seeds + V_episodes - V_both`: that of the seeds' means and that of the episodes' means, less
    their interaction, which each of them includes. It is never taken as less than either. The
    degrees of freedom are Satterthwaite's. Few seeds say little about their own spread: where it
    matters, the interval covers about 89% with two seeds, 92% with three and 94% with five.

    Args:
        scores: `[seeds, episodes]`, each seed tested on the same episodes; or paired differences.
            One seed gives `estimate`.
        groups: `[episodes]`, as in `estimate`.

    Raises:
        InputError: `scores` has another number of axes.
    """
    scores = np.asarray(scores, np.float64)
    if scores.ndim != 2:
        raise InputError(f"scores must be [seeds, episodes], but has shape {scores.shape}.")
    seeds, episodes = scores.shape
    labels = np.unique(np.arange(episodes) if groups is None else groups, return_inverse=True)[1]
    units = labels.max() + 1
    if seeds < 2 or units < 2:
        return estimate(scores.mean(axis=0), groups=groups)
    by_seed = scores.mean(axis=1)
    # [seeds, units]: each unit's share of a seed's deviations from its own mean.
    shares = np.array([np.bincount(labels, row) for row in scores - by_seed[:, None]]) / episodes
    over_seeds = by_seed.var(ddof=1) / seeds
    over_units = np.sum(shares.mean(axis=0) ** 2) * units / (units - 1)
    both = np.sum(shares.var(axis=0, ddof=1)) / seeds * units / (units - 1)
    terms = np.array([over_seeds, over_units, -min(both, over_seeds, over_units)])
    if not (variance := terms.sum()):
        return Estimate(mean=float(scores.mean()), ci95=0.0)
    freedoms = [seeds - 1, units - 1, (seeds - 1) * (units - 1)]
    # The subtraction can take Satterthwaite's formula below what either source has alone.
    freedom = max(1 / np.sum((terms / variance) ** 2 / freedoms), min(freedoms))
    ci95 = scipy.special.stdtrit(freedom, 0.975) * np.sqrt(variance)
    return Estimate(mean=float(scores.mean()), ci95=float(ci95))
