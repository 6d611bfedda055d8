"""Reptile, MinibatchProx, FOMAML and iMAML on a quadratic."""

import dataclasses

import numpy as np
import optax
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

from metaprox.core import Solver, l21, log_l21, lp_norm, squared_l2
from metaprox.errors import InputError
from metaprox.learners import fomaml, imaml, minibatch_prox, reptile

pytestmark = pytest.mark.usefixtures("float64")

FEW = Solver(optimizer=optax.sgd(0.1), steps=3)
EXACT = Solver(optimizer=optax.sgd(0.1), steps=2000)


def test_reptile_pulls_towards_the_adapted_parameters(task, meta_gradient):
    _, gradient = meta_gradient(reptile(task.model, FEW), task.episode)
    assert_allclose(gradient, task.start - task.support.descend(task.start, [0.1] * 3))


def test_fomaml_takes_the_query_gradient_at_the_adapted_parameters(task, meta_gradient):
    _, gradient = meta_gradient(fomaml(task.model, FEW), task.episode)
    assert_allclose(gradient, task.query.gradient(task.support.descend(task.start, [0.1] * 3)))


@pytest.mark.parametrize("divide", [False, True])
def test_minibatch_prox_pulls_towards_the_proximal_optimum(task, meta_gradient, divide):
    learner = minibatch_prox(task.model, EXACT, prox_strength=0.7, divide_by_strength=divide)
    pull = task.start - task.support.proximal_optimum(task.start, 0.7)
    assert_allclose(meta_gradient(learner, task.episode)[1], pull if divide else 0.7 * pull)


@pytest.mark.parametrize(
    ("regularizer", "reference"),
    [
        (squared_l2, lambda d: 0.5 * d @ d),
        (l21, lambda d: 0.5 * np.sqrt(d @ d)),
        (log_l21, lambda d: 0.5 * np.log1p(d @ d)),
        (lp_norm(p=3.0, q=1.5), lambda d: 0.5 * np.linalg.norm(d, 3) ** 1.5),
    ],
    ids=["squared_l2", "l21", "log_l21", "lp_norm"],
)
def test_minibatch_prox_gives_the_gradient_of_the_envelope(
    task, meta_gradient, finite_difference, regularizer, reference
):
    def envelope(anchor):
        return scipy.optimize.minimize(
            lambda v: task.support.loss(v) + 0.7 * reference(v - anchor), np.zeros(3), tol=1e-10
        ).fun

    learner = minibatch_prox(task.model, EXACT, prox_strength=0.7, regularizer=regularizer)
    expected = finite_difference(envelope, task.start, 1e-3)
    assert_allclose(meta_gradient(learner, task.episode)[1], expected, atol=1e-6)


def test_minibatch_prox_at_strength_zero_is_reptile(task, meta_gradient):
    solver = Solver(optimizer=optax.adam(0.05, b1=0), steps=4, batch_size=3)
    prox = minibatch_prox(task.model, solver, prox_strength=0.0, divide_by_strength=True)
    expected = meta_gradient(reptile(task.model, solver), task.episode)[1]
    assert np.abs(expected).min() > 0.01
    assert_allclose(meta_gradient(prox, task.episode)[1], expected)


def test_the_penalty_stays_on_for_the_test_solver(task, adapt):
    learner = minibatch_prox(task.model, FEW, prox_strength=0.7, test_solver=EXACT)
    _, adapted, predictions = adapt(learner, task.episode)
    assert_allclose(adapted, task.support.proximal_optimum(task.start, 0.7))
    assert_allclose(predictions[0, :, 0], task.query.x @ adapted)


def test_imaml_differentiates_through_the_proximal_optimum(task, meta_gradient, finite_difference):
    expected = finite_difference(
        lambda w: task.query.loss(task.support.proximal_optimum(w, 2.0)), task.start
    )
    learner = imaml(task.model, EXACT, prox_strength=2.0, cg_steps=8)
    assert_allclose(meta_gradient(learner, task.episode)[1], expected, rtol=1e-6)


def test_heavily_damped_imaml_tends_to_fomaml(task, meta_gradient):
    learner = imaml(task.model, EXACT, prox_strength=2.0, damping=1e8)
    expected = task.query.gradient(task.support.proximal_optimum(task.start, 2.0))
    assert_allclose(meta_gradient(learner, task.episode)[1], expected, rtol=1e-6)


def test_imaml_falls_back_on_the_query_gradient_at_negative_curvature(task, meta_gradient):
    concave = dataclasses.replace(task.model, loss=lambda a, b: -((a - b) ** 2)[:, 0])
    learner = imaml(concave, Solver(optimizer=optax.sgd(0.0), steps=1), prox_strength=0.01)
    assert_allclose(meta_gradient(learner, task.episode)[1], -task.query.gradient(task.start))


def test_imaml_refuses_frozen_parameters(task):
    with pytest.raises(InputError, match="cannot freeze"):
        imaml(task.model, FEW.freezing("body"))
