"""What a statistician would fit instead. Each adapts to a new group by Bayes' rule.

A peer gives the mean and variance of a split's queries, or their chance of `yes` and `None`.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gpboost
import numpy as np
import pandas as pd
import scipy.linalg
import scipy.optimize
import scipy.special
import statsmodels.api as sm

from tables.catalogue import Problem, Split, split

Forecast = tuple[np.ndarray, np.ndarray | None]
GP_ROWS = 700
_ROUNDS = (10, 20, 40, 80, 160)


@dataclasses.dataclass(frozen=True)
class Rows:
    """Standardised inputs `x`, whose first column has the random slope; targets; and groups."""

    x: np.ndarray
    y: np.ndarray
    group: np.ndarray

    @property
    def with_constant(self) -> np.ndarray:
        """A column of ones and then `x`."""
        return np.column_stack([np.ones(len(self.x)), self.x])


def mixed_model(problem: Problem, data: Split) -> Forecast:
    """`MixedLM` with a correlated intercept and slope. For yes/no, GPBoost's logistic one."""
    (train, support, query), restore = _encode(problem, data)
    design = train.with_constant
    variances: Any
    if problem.binary:
        model = _random_effects(problem, train)
        model.fit(y=train.y, X=design)
        weights, variances = np.ravel(model.get_coef()), np.ravel(model.get_cov_pars())
    else:
        with warnings.catch_warnings(action="ignore"):
            fit = sm.MixedLM(train.y, design, train.group, design[:, :2]).fit(method="powell")
        weights, variances = fit.fe_params, (fit.scale, fit.cov_re)
    return restore(*_adapt(problem, lambda r: r.with_constant @ weights, variances, support, query))


def boosting(problem: Problem, data: Split) -> Forecast:
    """GPBoost with a random intercept and slope. Held-out training groups choose its rounds."""

    def fitted(data: Split, rounds: int) -> Callable[[int], Forecast]:
        (train, support, query), restore = _encode(problem, data)
        model = _random_effects(problem, train)
        settings = {"learning_rate": 0.1, "max_depth": 4, "min_data_in_leaf": 10, "verbose": -1}
        # A line search sizes each tree, which plain steps leave too small under random effects.
        settings["line_search_step_length"] = True
        trees = gpboost.train(settings, gpboost.Dataset(train.x, train.y), rounds, gp_model=model)
        variances: Any = np.ravel(model.get_cov_pars())
        if not problem.binary:
            variances = variances[0], np.diag(variances[1:])

        def forecast(used: int) -> Forecast:
            def fixed(rows: Rows) -> np.ndarray:
                return trees.predict(
                    rows.x, num_iteration=used, ignore_gp_model=True, pred_latent=True
                )

            return restore(*_adapt(problem, fixed, variances, support, query))

        return forecast

    inner = split(problem, data.train, seed=0)
    forecast = fitted(inner, max(_ROUNDS))
    rounds = min(_ROUNDS, key=lambda used: error(problem, inner.query.y, forecast(used)[0]))
    return fitted(data, rounds)(rounds)


def gaussian_process(problem: Problem, data: Split) -> Forecast:
    """RBF + linear + [same group] × (constant + slope + RBF) + noise, a length scale per input.

    L-BFGS maximises the exact marginal likelihood of whole groups with up to `GP_ROWS` rows in all.
    Predictions are given all training rows.
    """
    (train, support, query), restore = _encode(problem, data)
    rank = np.random.default_rng(0).permutation(train.group.max() + 1)[train.group]
    first = np.argsort(rank, kind="stable")[:GP_ROWS]
    sample = Rows(train.x[first], train.y[first], train.group[first])
    width = train.x.shape[1]
    start = np.log([0.3, 0.1, 0.2, 0.05, 0.05, 0.2, *[1 / width] * width])
    bounds = [(-12, 5)] * len(start)
    logs = scipy.optimize.minimize(
        _gp_loss,
        start,
        (sample,),
        "L-BFGS-B",
        True,
        bounds=bounds,
        options={"maxfun": 40},
        tol=1e-6,
    ).x

    def kernel(a: Rows, b: Rows, same: np.ndarray | bool) -> np.ndarray:
        return sum(_gp_terms(logs, a.x, b.x, same))  # type: ignore[return-value]

    noise = np.exp(logs[5])
    covariance = kernel(train, train, train.group[:, None] == train.group)
    lower = np.linalg.cholesky(covariance + noise * np.eye(len(train.y)))
    distinct, place = np.unique(np.vstack([support.x, query.x]), axis=0, return_inverse=True)
    cross = sum(_gp_terms(logs, train.x, distinct, False))
    whitened = scipy.linalg.solve_triangular(lower, np.column_stack([cross, train.y]), lower=True).T
    mean, variance = np.zeros((2, len(query.y)))
    for known, asked in _episodes(support, query):
        rows = place[np.concatenate([known, len(support.y) + asked])]
        x, seen = distinct[rows], whitened[rows]
        prior = sum(_gp_terms(logs, x, x, True)) - seen @ seen.T + noise * np.eye(len(x))
        mean[asked], variance[asked] = _conditional(seen @ whitened[-1], prior, support.y[known])
    return restore(mean, variance)


PEERS = {"Mixed model": mixed_model, "GPBoost": boosting, "GP": gaussian_process}


def error(problem: Problem, truth: pd.Series, predicted: np.ndarray) -> float:
    """The log loss of chances of `yes`, or the RMSE."""
    if problem.binary:
        return float(-np.log(np.where(truth == "yes", predicted, 1 - predicted)).mean())
    return float(np.sqrt(np.mean((truth.to_numpy() - predicted) ** 2)))


def _encode(problem: Problem, data: Split) -> tuple[list[Rows], Callable[..., Forecast]]:
    """One-hot categories, and the mean and an indicator for a missing number; and the way back."""
    parts, count = (data.train, data.support, data.query), len(data.train)
    rows = pd.concat(parts, ignore_index=True)
    x = pd.get_dummies(rows[problem.features.split()], drop_first=True).astype(float)
    x = x.join(x.isna().add_suffix(" missing").astype(float))
    x = x.loc[:, x[:count].std() > 0]
    x = ((x - x[:count].mean()) / x[:count].std()).fillna(0).to_numpy()
    y = (rows.y == "yes" if problem.binary else rows.y).to_numpy(float)
    centre, scale = (0, 1) if problem.binary else (y[:count].mean(), y[:count].std())
    ends = np.cumsum([len(part) for part in parts])[:-1]
    columns = (np.split(c, ends) for c in (x, (y - centre) / scale, pd.factorize(rows.group)[0]))

    def restore(mean: np.ndarray, variance: np.ndarray | None) -> Forecast:
        return mean * scale + centre, None if variance is None else variance * scale**2

    return [Rows(*part) for part in zip(*columns, strict=True)], restore


def _random_effects(problem: Problem, train: Rows) -> gpboost.GPModel:
    if problem.binary:
        return gpboost.GPModel(group_data=train.group, likelihood="bernoulli_logit")
    return gpboost.GPModel(
        group_data=train.group,
        group_rand_coef_data=train.x[:, 0],
        ind_effect_group_rand_coef=[1],
        matrix_inversion_method="cholesky",
    )


def _episodes(support: Rows, query: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    known, asked = (pd.Series(r.group).groupby(r.group).indices for r in (support, query))
    return ((known[group], asked[group]) for group in asked)


def _adapt(
    problem: Problem,
    fixed: Callable[[Rows], np.ndarray],
    variances: np.ndarray | tuple[float, np.ndarray],
    support: Rows,
    query: Rows,
) -> Forecast:
    """Adds each group's random effects to the `fixed` ones: by quadrature, or in closed form."""
    at_known, at_asked, (mean, variance) = fixed(support), fixed(query), np.zeros((2, len(query.y)))
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    for known, asked in _episodes(support, query):
        prior_mean, y = np.concatenate([at_known[known], at_asked[asked]]), support.y[known]
        if problem.binary:
            chances = scipy.special.expit(prior_mean + np.sqrt(variances[0]) * nodes[:, None])
            posterior = weights * np.abs(1 - y - chances[:, : len(y)]).prod(1)
            mean[asked] = posterior @ chances[:, len(y) :] / posterior.sum()
        else:
            z = np.vander(np.concatenate([support.x[known, 0], query.x[asked, 0]]), 2, True)
            prior = z @ variances[1] @ z.T + variances[0] * np.eye(len(z))
            mean[asked], variance[asked] = _conditional(prior_mean, prior, y)
    return mean, None if problem.binary else variance


def _conditional(mean: np.ndarray, covariance: np.ndarray, first: np.ndarray) -> Forecast:
    """The means and variances of the rest of a Gaussian vector, given its `first` entries."""
    n = len(first)
    gain = np.linalg.solve(covariance[:n, :n], covariance[:n, n:])
    variance = np.diag(covariance)[n:] - np.sum(gain * covariance[:n, n:], axis=0)
    return mean[n:] + (first - mean[:n]) @ gain, variance


def _gp_terms(
    logs: np.ndarray, a: np.ndarray, b: np.ndarray, same: np.ndarray | bool
) -> Iterator[np.ndarray]:
    sizes, precisions = np.exp(logs[:5]), np.exp(logs[6:])
    rbf = (a * precisions) @ b.T
    rbf -= (a**2 @ precisions)[:, None] / 2
    rbf -= b**2 @ precisions / 2
    np.exp(rbf.clip(min=-60), out=rbf)  # Subnormal numbers are slow.
    yield sizes[0] * rbf
    yield sizes[1] * (1 + a @ b.T)
    if same is not False:
        yield sizes[2] * same
        yield sizes[3] * same * np.outer(a[:, 0], b[:, 0])
        yield sizes[4] * same * rbf


def _gp_loss(logs: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
    x, noise = rows.x, np.exp(logs[5])
    terms = list(_gp_terms(logs, x, x, rows.group[:, None] == rows.group))
    lower = scipy.linalg.cholesky(sum(terms) + noise * np.eye(len(x)), lower=True)
    half = scipy.linalg.lapack.dpotri(lower, lower=True)[0]
    inverse = half + np.tril(half, -1).T
    solved = inverse @ rows.y
    slope = (inverse - np.outer(solved, solved)) / 2
    by_rbf = slope * (terms[0] + terms[4])
    by_length = np.exp(logs[6:]) * (np.sum(x * (by_rbf @ x), axis=0) - by_rbf.sum(0) @ x**2)
    gradient = [*(np.vdot(slope, term) for term in terms), noise * np.trace(slope), *by_length]
    return rows.y @ solved / 2 + np.log(np.diag(lower)).sum(), np.array(gradient)
