"""Weighs several processes by cross-validation over tasks, and refits them on all tasks."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metaprox.core.groups import Groups
from metaprox.core.types import PyTree
from metaprox.learners.prior import process
from metaprox.learners.prior.fitting import Fitter, spread_out
from metaprox.learners.prior.process import Hyper, Setting, Terms

_EPISODES = 160
_QUERIES = 12
_RESAMPLES = 200
_PARTS = 6
_PRIOR_TASKS = 15
_LEAST_WEIGHT = 0.05


class Folds(NamedTuple):
    """For each fold the tasks to fit on; and of its held-out episodes, the tasks and the rows."""

    fitted: list[np.ndarray]
    tasks: np.ndarray
    rows: np.ndarray

    @classmethod
    def deal(cls, groups: Groups, rng: np.random.Generator, count: int) -> "Folds":
        """Deals the tasks into `count` folds. With fewer tasks than that, some serve twice."""
        order = rng.permutation(len(groups.counts))
        # Tasks that can fill a support set come first, so that every fold gets its share of them.
        order = order[np.argsort(groups.counts[order] <= groups.shots, kind="stable")]
        held = [order[fold % len(order) :: count] for fold in range(count)]
        asked = [part[groups.counts[part] >= min(2, groups.counts[part].max())] for part in held]
        tasks = np.stack([np.resize(rng.permutation(part), _EPISODES) for part in asked])
        rows = np.stack([groups.episodes(rng, part, _QUERIES) for part in tasks])
        return cls([np.setdiff1d(order, part) for part in held], tasks, rows)


class Stack(NamedTuple):
    """Fitted priors, each member's for each fold; their weights; and the held-out predictions."""

    priors: list[Hyper]
    weights: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def fit_stack(
    groups: Groups,
    setting: Setting,
    folds: Folds,
    starts: Sequence[tuple[Terms, Hyper]],
    *,
    steps: int,
    rng: np.random.Generator,
) -> Stack:
    """Fits the one target of `groups` from `starts`, which go through the folds for each member.

    Every fold's process goes on to be fitted on all tasks, and stays in the mixture: they differ in
    their starts, landmarks and samples of rows, so their average is steadier than any one.
    """
    x, y = groups.inputs[folds.rows].astype(float), groups.targets[folds.rows, 0].astype(float)
    mask, count, shots, fits, forecasts = folds.rows >= 0, len(folds.fitted), groups.shots, [], []
    for fold, (terms, start) in zip(itertools.cycle(range(count)), starts):
        start = start | {"landmarks": spread_out(groups, rng)}
        fitter = Fitter(groups=groups, setting=setting, terms=terms, start=start, rng=rng)
        prior = fitter.fit(folds.fitted[fold], steps=steps)
        posterior = process.condition(prior, setting, *(a[fold, :, :shots] for a in (x, y, mask)))
        forecasts.append(process.forecast(prior, setting, posterior, x[fold, :, shots:]))
        fits.append((fitter, prior))
    means, variances = np.stack(forecasts, axis=1).reshape(2, len(starts) // count, -1, _QUERIES)
    y, mask = (a[..., shots:].reshape(-1, _QUERIES) for a in (y, mask))
    weights = stacking_weights(means, y, mask, folds.tasks.ravel(), setting, rng)

    everything, shares = np.arange(len(groups.counts)), weights.repeat(count) / count
    priors = [
        fitter.fit(everything, steps=steps // 3, hyper=prior["hyper"]) if share else prior
        for (fitter, prior), share in zip(fits, shares, strict=True)
    ]
    return Stack(priors, shares, *mixture(weights, means, variances))


def mixture(weights: PyTree, means: PyTree, variances: PyTree) -> tuple[PyTree, PyTree]:
    """The mean and variance `[a, b]` of a mixture with `weights` `[k]` of parts `[k, a, b]`."""
    weights = weights[:, None, None]
    mean = (weights * means).sum(0)
    return mean, (weights * (variances + (means - mean) ** 2)).sum(0)


def stacking_weights(
    means: np.ndarray,
    targets: np.ndarray,
    mask: np.ndarray,
    tasks: np.ndarray,
    setting: Setting,
    rng: np.random.Generator,
) -> np.ndarray:
    """The mixture of `means` `[members, episodes, n]` with the least squared error or log loss.

    A few tasks cannot tell good members apart. So it is averaged over Bayesian bootstraps of the
    episodes' `tasks`, and drawn towards weights that fall with the square of each member's loss.
    """
    choices = itertools.combinations_with_replacement(range(len(means)), _PARTS)
    grid = np.array([np.bincount(choice, minlength=len(means)) for choice in choices]) / _PARTS
    errors = np.abs(np.tensordot(grid, means, 1) - targets) * mask
    losses = errors**2
    if setting.binary:
        losses = -np.log1p(-errors / np.ptp(setting.target_range))
    names, task_of = np.unique(tasks, return_inverse=True)
    resamples = rng.exponential(size=(len(names), _RESAMPLES))[task_of]
    weights = grid[(losses.sum(-1) @ resamples).argmin(0)].mean(0)
    alone = (losses.sum((1, 2))[grid.argmax(0)] + 1e-12) ** -2.0
    weights = len(names) * weights + _PRIOR_TASKS * alone / alone.sum()
    weights /= weights.sum()
    weights[weights < _LEAST_WEIGHT] = 0
    return weights / weights.sum()
