"""The methods that predict with samples or particles."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp

from metaprox import layers
from metaprox.core import Meta, Model, Output, Solver
from metaprox.errors import InputError
from metaprox.evaluation.pooling import pool_samples
from metaprox.learners import abml, bmaml, minibatch_prox, platipus, stoch_lwta_ml, variational_prox
from metaprox.learners.svgd import svgd
from metaprox.models import gaussian

pytestmark = pytest.mark.usefixtures("float64")

SGD = Solver(optimizer=optax.sgd(0.1), steps=3)
STILL = Solver(optimizer=optax.sgd(0.0), steps=1)


def softplus(rho):
    return np.log1p(np.exp(rho))


def annealed(rate, steps):
    return Solver(optimizer=optax.sgd(lambda step: rate / (1 + step / 100)), steps=steps)


def mean_field_posterior(task, strength, std):
    """The q that minimises E_q[L] + strength · KL(q ‖ N(start, std²)) on the support set."""
    mean = task.support.proximal_optimum(task.start, strength / std**2)
    return mean, (1 / std**2 + np.diag(task.support.hessian) / strength) ** -0.5


def maml_reference(task):
    adapted = task.support.descend(task.start, [0.1] * 3)
    jacobian = np.linalg.matrix_power(np.eye(3) - 0.1 * task.support.hessian, 3)
    return task.query.loss(adapted), jacobian @ task.query.gradient(adapted)


def test_variational_prox_with_equal_fixed_variances_is_minibatch_prox(task, meta_gradient):
    std = 1e-7
    learner = variational_prox(
        task.model, SGD, prox_strength=0.7 * std**2, initial_std=std, learn_variance=False
    )
    _, gradient = meta_gradient(learner, task.episode)
    _, expected = meta_gradient(minibatch_prox(task.model, SGD, prox_strength=0.7), task.episode)
    assert_allclose(gradient.mean, expected, rtol=1e-4)
    assert not gradient.rho.any()


@pytest.mark.parametrize("natural", [False, True])
def test_variational_prox_gives_the_gradient_of_the_envelope(task, meta_gradient, natural):
    strength, std = 0.2, 0.5
    learner = variational_prox(
        task.model,
        annealed(0.1, 30_000),
        prox_strength=strength,
        initial_std=std,
        natural_gradient=natural,
    )
    _, gradient = meta_gradient(learner, task.episode)
    m, s = mean_field_posterior(task, strength, std)
    slope = expit(np.log(np.expm1(std)))
    by_mean = (task.start - m) / std**2
    by_rho = slope * (1 - (s**2 + (task.start - m) ** 2) / std**2) / std
    fisher = (1 / std**2, 2 * (slope / std) ** 2) if natural else (1 / strength, 1 / strength)
    for actual, exact, factor in zip(
        (gradient.mean, gradient.rho), (by_mean, by_rho), fisher, strict=True
    ):
        assert_allclose(actual, exact / factor, atol=0.05 * np.abs(exact / factor).max())


def test_abml_adapts_to_the_exact_mean_field_posterior(task, adapt):
    learner = abml(
        task.model, annealed(0.2, 4000), kl_weight=2.0, initial_std=0.5, train_samples=16
    )
    _, posterior, _ = adapt(learner, task.episode)
    mean, std = mean_field_posterior(task, 2.0 / len(task.support.y), 0.5)
    assert_allclose(posterior.mean, mean, atol=0.02)
    assert_allclose(softplus(posterior.rho), std, rtol=0.03)


def test_abml_before_any_step_has_no_kl_and_only_the_hyperprior_is_added(
    task, meta_gradient, finite_difference
):
    def hyperprior(mean, rho):
        precision = softplus(rho) ** -2
        return -(stats.norm.logpdf(mean) + stats.gamma.logpdf(precision, 3, scale=1 / 0.01)).sum()

    flat = dataclasses.replace(task.model, loss=lambda outputs, targets: 0 * outputs[:, 0])
    learner = abml(
        flat, STILL, kl_weight=5.0, initial_std=0.2, hyperprior_weight=0.1, precision_shape=3.0
    )
    _, gradient = meta_gradient(learner, task.episode)
    rho, weight = np.full(3, np.log(np.expm1(0.2))), 0.1 / len(task.both.y)
    assert_allclose(
        gradient.mean,
        weight * finite_difference(lambda m: hyperprior(m, rho), task.start),
        rtol=1e-6,
    )
    assert_allclose(
        gradient.rho,
        weight * finite_difference(lambda r: hyperprior(task.start, r), rho),
        rtol=1e-6,
    )


def test_abml_without_noise_is_maml_scored_on_all_rows(task, meta_gradient):
    learner = abml(task.model, SGD, kl_weight=0.0, initial_std=1e-8, hyperprior_weight=0.0)
    adapted = task.support.descend(task.start, [0.1] * 3)
    jacobian = np.linalg.matrix_power(np.eye(3) - 0.1 * task.support.hessian, 3)
    _, gradient = meta_gradient(learner, task.episode)
    assert_allclose(gradient.mean, jacobian @ task.both.gradient(adapted), rtol=1e-5)


def test_platipus_without_noise_or_shifts_is_maml(task, meta_gradient):
    learner = platipus(task.model, SGD, kl_weight=1.0, initial_std=1e-8, initial_step=0.0)
    loss, gradient = meta_gradient(learner, task.episode)
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, rtol=1e-5),
        (loss, gradient["model"]),
        maml_reference(task),
    )


def test_platipus_trains_from_the_posterior_and_tests_from_the_prior(task, meta_gradient, adapt):
    std = 1e-8
    learner = platipus(
        task.model, SGD, kl_weight=std**2, initial_std=std, initial_step=0.05, samples=2
    )
    prior, posterior = (rows.descend(task.start, [0.05]) for rows in (task.support, task.query))
    kl = 0.5 * np.sum((posterior - prior) ** 2)
    expected = task.query.loss(task.support.descend(posterior, [0.1] * 3)) + kl
    assert_allclose(meta_gradient(learner, task.episode)[0], expected, rtol=1e-6)
    assert_allclose(
        adapt(learner, task.episode)[1], [task.support.descend(prior, [0.1] * 3)] * 2, rtol=1e-5
    )


@pytest.mark.parametrize("samples", [1, 9])
def test_platipus_clips_each_draw_alone_as_in_training(task, adapt, samples):
    clipped = optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.1))
    solver = Solver(optimizer=clipped, steps=1)
    learner = platipus(task.model, solver, initial_std=1e-9, initial_step=0.0, samples=samples)
    gradient = task.support.gradient(task.start)
    expected = task.start - 0.1 * 0.5 * gradient / np.linalg.norm(gradient)
    assert_allclose(adapt(learner, task.episode)[1], [expected] * samples, rtol=1e-6)


def stein_direction(gradients, particles):
    count = len(particles)
    squared = np.square(particles[:, None] - particles).sum(-1)
    bandwidth = np.median(squared[np.triu_indices(count, 1)]) / np.log(count)
    kernel = np.exp(-squared / bandwidth)[..., None]
    return np.mean(kernel * (gradients - 2 / bandwidth * (particles[:, None] - particles)), axis=1)


@jax.jit
def run_svgd(gradients, particles):
    halves = [jnp.split(x, 2, axis=1) for x in (gradients, particles)]
    return jnp.hstack(svgd().update(halves[0], (), halves[1])[0])


def test_svgd_matches_its_formula_over_all_arrays_together():
    gradients, particles = np.random.default_rng(0).normal(size=(2, 4, 6))
    assert_allclose(run_svgd(gradients, particles), stein_direction(gradients, particles))
    assert_allclose(run_svgd(gradients[:1], particles[:1]), gradients[:1])


def test_without_gradients_particles_move_apart_around_a_fixed_centroid():
    particles = np.random.default_rng(0).normal(size=(4, 6))
    moved = particles - 0.1 * np.asarray(run_svgd(0 * particles, particles))
    assert_allclose(moved.mean(0), particles.mean(0))
    assert moved.var(0).sum() > 1.001 * particles.var(0).sum()


def test_svgd_has_moderate_derivatives_at_identical_particles():
    particles = np.full((3, 2), 0.1)
    jacobian = jax.jit(jax.jacfwd(run_svgd, 1))(np.ones((3, 2)), particles)
    assert np.abs(jacobian).max() < 10


@pytest.mark.parametrize("objective", ["chaser", "ensemble"])
def test_bmaml_matches_a_reference_built_from_the_densities(
    task, meta_gradient, finite_difference, objective
):
    def log_likelihoods(particle, rows):
        return stats.norm.logpdf(rows.y, rows.x @ particle[:3], np.exp(-0.5 * particle[3]))

    def energy(particle, rows):
        prior = stats.norm.logpdf(particle[:3], 0, np.exp(-0.5 * particle[4])).sum()
        # The density of a log precision includes the Jacobian of the logarithm.
        gammas = stats.gamma.logpdf(np.exp(particle[3:]), 2, scale=[5, 0.5]) + particle[3:]
        return -log_likelihoods(particle, rows).sum() - prior - gammas.sum()

    def step(particles, rows):
        gradients = [finite_difference(lambda p: energy(p, rows), p) for p in particles]
        return particles - 0.16 / len(rows.y) * stein_direction(np.stack(gradients), particles)

    start = np.random.default_rng(0).normal(scale=0.5, size=(3, 5))
    params = {
        "model": start[:, :3],
        "log_noise_precision": start[:, 3],
        "log_weight_precision": start[:, 4],
    }
    solver = Solver(optimizer=optax.sgd(0.16), steps=1)
    learner = bmaml(task.model, solver, particles=3, objective=objective)
    loss, gradient = meta_gradient(
        learner, task.episode, lambda meta: Meta(params=params, state=meta.state)
    )
    followers = step(start, task.support)
    if objective == "chaser":
        chase = (followers - step(followers, task.both))[:, :3]
        assert_allclose(loss, np.sum(chase**2), rtol=1e-6)
        # The leaders are constants, and one small step barely bends the followers' gradient.
        assert np.linalg.norm(gradient["model"] - 2 * chase) < 0.3 * np.linalg.norm(2 * chase)
    else:
        mixture = logsumexp([log_likelihoods(p, task.query) for p in followers], axis=0, b=1 / 3)
        assert_allclose(loss + 0.5 * np.log(2 * np.pi), -mixture.mean(), rtol=1e-6)


def test_bmaml_refuses_an_unknown_objective(task):
    with pytest.raises(InputError, match="chaser"):
        bmaml(task.model, SGD, objective="leader")


def test_stoch_lwta_ml_descends_the_weight_kl_and_the_winner_kl(task, meta_gradient):
    def apply(w, key, inputs, *, train, context=None):
        return Output(value=0 * inputs[:, :1], penalty=layers.winner_kl(w).sum())

    means = np.array([[1.0, -0.5]])
    network = Model(init=lambda key, inputs: jnp.asarray(means), apply=apply)
    model = gaussian(network, initial_std=1e-6, kl="closed_form", kl_weight=0.3)
    _, gradient = meta_gradient(
        stoch_lwta_ml(model, dataclasses.replace(SGD, steps=1)), task.episode
    )
    by_winner = expit(1.5) * expit(-1.5) * 1.5 * np.array([[1, -1]])
    assert_allclose(gradient.mean, 0.1 * (0.3 * means + by_winner), rtol=1e-4)
    assert_allclose(gradient.rho, -0.1 * 0.3, rtol=1e-4)


def test_stoch_lwta_ml_averages_the_logits_of_independent_draws(task, adapt):
    def apply(w, key, inputs, *, train, context=None):
        return Output(value=inputs @ w)

    network = Model(init=lambda key, inputs: jnp.zeros((3, 1)), apply=apply)
    learner = stoch_lwta_ml(gaussian(network, initial_std=0.5), STILL, samples=2000)
    _, _, members = adapt(learner, task.episode)
    assert members.shape == (2000, 6, 1)
    assert_allclose(members.std(0)[:, 0], 0.5 * np.linalg.norm(task.query.x, axis=1), rtol=0.06)
    logits = members[:4].mT
    pooled, _ = jax.jit(lambda x: pool_samples(learner, x, categorical=True))(logits)
    assert_allclose(pooled, logits.mean(0) - logsumexp(logits.mean(0)))
