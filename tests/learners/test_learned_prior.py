"""The learned prior against dense Gaussian algebra, quadrature and finite differences."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from metaprox.core import Batch
from metaprox.core.groups import Groups
from metaprox.errors import InputError
from metaprox.learners.learned_prior import MEMBERS, learned_prior
from metaprox.learners.prior import process
from metaprox.learners.prior.evidence import Evidence, Slab
from metaprox.learners.prior.fitting import Fitter
from metaprox.learners.prior.frames import Frame
from metaprox.learners.prior.likelihoods import Sites, Warp
from metaprox.learners.prior.stacking import Folds, stacking_weights

NUMBERS = process.Setting(np.array([[-2.0, -2], [2, 1.5]]), np.array([-2.0, 3]), np.False_)
YES_NO = NUMBERS._replace(target_range=np.array([0.0, 1]), binary=np.True_)


def problem(setting, seed=0):
    rng = np.random.default_rng(seed)
    hyper = process.initial(rng, 2, MEMBERS["network"])
    hyper = {name: x + 0.3 * rng.normal(size=x.shape) for name, x in hyper.items()}
    y = rng.normal(size=(3, 4))
    y = 1.0 * (y > 0) if setting.binary else y
    slab = Slab(rng.normal(size=(3, 4, 2)), y, np.arange(4) < [[4], [2], [3]], np.ones(3))
    return hyper, slab, Sites.first(setting.signs(y))


def dense(hyper, setting, slab):
    """The covariance of all real rows' latents, and their noise."""
    rows = process.Features(hyper, setting, slab.inputs[slab.mask]).rows
    task = np.nonzero(slab.mask)[0]
    own = process.kernel(rows, rows) * (task[:, None] == task)
    return rows.shared @ rows.shared.T + own, rows.noise + 1e-6


def lines(tasks, rows, *, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(tasks, rows, 2))
    intercept, slope = rng.normal(size=(2, tasks, 1)) * [[[0.7]], [[0.4]]]
    y = intercept + (0.5 + slope) * x[..., 0] + noise * rng.normal(size=(tasks, rows))
    inputs, targets = x.reshape(-1, 2).astype("f"), y.reshape(-1, 1).astype("f")
    return Groups(inputs=inputs, targets=targets, counts=np.full(tasks, rows), shots=3)


def test_the_evidence_is_that_of_one_gaussian_over_all_rows():
    hyper, slab, sites = problem(NUMBERS)
    covariance, noise = dense(hyper, NUMBERS, slab)
    warp, y = process.target_warp(hyper, NUMBERS), slab.targets[slab.mask]
    density = stats.multivariate_normal(cov=covariance + np.diag(noise)).logpdf(warp(y))
    density += np.log((warp(y + 1e-6) - warp(y - 1e-6)) / 2e-6).sum()
    loss = Evidence(hyper, NUMBERS, slab, sites).loss()
    assert loss + len(y) * np.log(2 * np.pi) / 2 == pytest.approx(-density)


@pytest.mark.parametrize("setting", [NUMBERS, YES_NO], ids=["numbers", "yes/no"])
@pytest.mark.parametrize("seed", range(2))
def test_the_gradient_matches_finite_differences(setting, seed):
    hyper, slab, sites = problem(setting, seed)
    gradient, rng = Evidence(hyper, setting, slab, sites).gradient(), np.random.default_rng(seed)
    for name, value in hyper.items():
        step = 1e-4 * rng.normal(size=value.shape)
        up, down = (
            Evidence(hyper | {name: value + s}, setting, slab, sites) for s in (step, -step)
        )
        expected = (up.loss() - down.loss()) / 2
        assert np.vdot(gradient[name], step) == pytest.approx(expected, rel=1e-3, abs=1e-9), name


def test_a_new_task_gets_what_one_process_over_all_rows_would_give():
    hyper, slab, _ = problem(NUMBERS)
    hyper["bends"][0], (x, y, mask, _) = 0, slab
    old = mask & [[True], [True], [False]]
    groups = Groups(inputs=x[old], targets=y[old][:, None], counts=np.array([4, 2]), shots=2)
    options = {"setting": NUMBERS, "terms": MEMBERS["network"], "rng": np.random.default_rng(0)}
    prior = Fitter(groups=groups, start=hyper, **options).fit(np.arange(2), steps=0)
    posterior = process.condition(prior, NUMBERS, x[2], y[2], np.arange(4) < 2)
    found = process.forecast(prior, NUMBERS, posterior, x[2, 2:3])

    covariance, noise = dense(hyper, NUMBERS, slab)
    covariance += np.diag(noise)
    gain = np.linalg.solve(covariance[:-1, :-1], covariance[-1, :-1])
    expected = gain @ y[mask][:-1], covariance[-1, -1] - gain @ covariance[-1, :-1]
    assert_allclose(np.ravel(found), expected, rtol=1e-5)


def test_yes_and_no_get_the_chances_of_the_probit_model():
    hyper, slab, _ = problem(YES_NO)
    size = process.shared_size(hyper)
    prior = {"hyper": hyper, "mean": np.zeros(size), "root": np.eye(size)}
    x, y = slab.inputs[0], np.array([1.0, 1, 0, 1])
    posterior = process.condition(prior, YES_NO, x, y, np.arange(4) < 3)
    chance = process.forecast(prior, YES_NO, posterior, x[3:]).value[0]
    # Each answer is the sign of its latent plus unit noise, so its chance is that of an orthant.
    signs = 2 * y - 1
    covariance = (dense(hyper, YES_NO, slab)[0][:4, :4] + np.eye(4)) * np.outer(signs, signs)
    with_it, without = (
        stats.multivariate_normal(cov=covariance[:n, :n], seed=0).cdf(np.zeros(n)) for n in (4, 3)
    )
    assert chance == pytest.approx(with_it / without, abs=0.005)


@pytest.mark.parametrize("bend", [-1.0, 0.0, 2.0])
def test_the_moments_under_a_warp_are_those_of_its_density(bend):
    warp = Warp(np.float64(bend), np.float64(-1), np.float64(4))
    x = np.linspace(-6, 12, 20001)
    density = stats.norm(0.2, 0.4).pdf(warp(x)) * warp.slope(x)
    mean = integrate.trapezoid(x * density, x)
    expected = mean, integrate.trapezoid((x - mean) ** 2 * density, x)
    assert_allclose(warp.moments(np.array(0.2), np.array(0.16)), expected, rtol=2e-3)


def test_the_linear_member_finds_the_variances_that_made_the_data():
    groups, rng = lines(300, 8), np.random.default_rng(0)
    setting, terms = Frame.of(groups).setting(0), MEMBERS["linear"]
    start = process.initial(rng, 2, terms)
    fitter = Fitter(groups=groups, setting=setting, terms=terms, start=start, rng=rng)
    prior = fitter.fit(np.arange(300), steps=45)
    rows = process.Features(prior["hyper"], setting, np.array([[0.0, 0], [1, 0], [0, 1]])).rows
    assert_allclose(rows.shared @ prior["mean"], [0, 0.5, 0], atol=0.1)
    assert_allclose(np.diag(process.kernel(rows, rows)), [0.49, 0.65, 0.49], rtol=0.2)
    assert_allclose(rows.noise, 0.04, rtol=0.15)


def test_stacking_finds_the_best_mixture():
    rng = np.random.default_rng(0)
    truth, mask = rng.normal(size=(400, 4)), np.ones((400, 4), bool)
    errors = rng.normal(size=(3, 400, 4)) * np.array([1, 2**0.5, 9])[:, None, None]
    weights = stacking_weights(truth + errors, truth, mask, np.arange(400), NUMBERS, rng)
    assert_allclose(weights, [2 / 3, 1 / 3, 0], atol=0.05)


@pytest.mark.parametrize("ordered", [False, True])
def test_no_fold_is_scored_on_a_task_that_it_was_fitted_on(ordered):
    counts = np.array([1, 2, 9, 4, 30, 3, 5])
    task, empty = np.repeat(np.arange(7), counts), np.zeros((54, 1))
    groups = Groups(inputs=empty, targets=empty, counts=counts, shots=3, ordered=ordered)
    folds = Folds.deal(groups, np.random.default_rng(0), 3)
    for fitted, episodes in zip(folds.fitted, folds.rows, strict=True):
        assert not set(task[episodes[episodes >= 0]]) & set(fitted)
        for rows in episodes:
            real, asked = rows[rows >= 0], rows[3:][rows[3:] >= 0]
            assert len(set(real)) == len(real) and len(set(task[real])) == 1 and len(asked)
            assert not ordered or rows[:3].max() < asked.min()


def test_the_learner_in_jax_gives_the_mixture_of_its_processes_in_numpy():
    learner, groups = (
        learned_prior(members=("linear", "network"), folds=2, fit_steps=9),
        lines(9, 6),
    )
    meta, held_out = learner.fit(0, groups)
    assert np.square(held_out.outputs - held_out.targets)[held_out.mask].mean() < 0.4
    x, y, mask = groups.inputs[:6], groups.targets[:6], np.arange(6) < 3

    @jax.jit
    def answer(meta, mask):
        adapted = learner.adapt(meta, None, Batch(inputs=x, targets=y, mask=mask))
        return learner.distribution(adapted, None, x)

    parts, setting, inputs = [], meta.state.setting(0), meta.state.project(x).astype(float)
    for index in range(4):
        prior = jax.tree.map(lambda a, i=index: a[0, i].astype(float), meta.params["priors"])
        posterior = process.condition(prior, setting, inputs, y[:, 0].astype(float), mask)
        parts.append(process.forecast(prior, setting, posterior, inputs))
    average = functools.partial(np.average, axis=0, weights=meta.params["weights"][0])
    means, variances = np.stack(parts, axis=1)
    expected = average(means), average(variances + means**2) - average(means) ** 2
    assert_allclose(np.squeeze(answer(meta, mask)), expected, atol=2e-3)
    assert (answer(meta, mask & False)[1][:, 0] > expected[1]).all()


def test_images_and_unknown_members_are_refused():
    with pytest.raises(InputError, match="not 'cubic'"):
        learned_prior(members=("cubic",))
    with pytest.raises(InputError, match="not images"):
        learned_prior().init(None, Batch.from_values(np.zeros((1, 2, 2, 1)), [0.0]))
