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


def estimate_over_classes(values: np.ndarray, classes: np.ndarray) -> Estimate:
    """The mean of `values`, with an interval for other test classes from the same population.

    Episodes that share a class are not independent. The variance is that over episodes plus the
    leave-one-class-out jackknife's, less what the episodes' own noise contributes to the jackknife.
    It errs on the wide side, since a pair of confusable classes counts once for each of them.

    Args:
        values: One score, or one paired difference, per episode.
        classes: `[episodes, ways]`, integers that name the classes of each.

    Returns:
        A `ci95` of NaN if some class is in every episode.
    """
    values = np.asarray(values, np.float64)
    labels = np.unique(classes, return_inverse=True)[1].reshape(len(values), -1)
    episodes, count = len(values), labels.max() + 1
    holds = np.zeros((count, episodes), bool)
    holds[labels, np.arange(episodes)[:, None]] = True
    without, deviations = episodes - holds.sum(axis=1), values - values.mean()
    if not without.all():
        return Estimate(mean=float(values.mean()), ci95=float("nan"))
    noise = without / episodes * (holds @ deviations**2)
    over_classes = (count - 1) / count * np.sum(((holds @ deviations) ** 2 - noise) / without**2)
    variance = max(over_classes, 0) + values.var(ddof=1) / episodes
    ci95 = scipy.special.stdtrit(min(count, episodes) - 1, 0.975) * np.sqrt(variance)
    return Estimate(mean=float(values.mean()), ci95=float(ci95))


def estimate_over_seeds(scores: np.ndarray, *, groups: np.ndarray | None = None) -> Estimate:
    """The mean of `scores`, with one interval for new training seeds and new episodes.

    Seeds and episodes are crossed random effects, so the variance of the mean is
    `V_seeds + V_episodes - V_both`: that of the seeds' means and that of the episodes' means, less
    their interaction, which each of them includes. Few seeds say little about their own spread, so
    each part is widened by its own Student's factor (Banerjee's rule), which covers at least 95%
    whichever dominates. The result is never narrower than the interval over episodes.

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
    seed_factor, unit_factor = scipy.special.stdtrit([seeds - 1, units - 1], 0.975) ** 2
    square = seed_factor * over_seeds + unit_factor * max(over_units - both, 0)
    ci95 = np.sqrt(max(square, unit_factor * over_units))
    return Estimate(mean=float(scores.mean()), ci95=float(ci95))
