"""The methods that differentiate through their inner steps."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit

from metaprox.core import Meta, Model, Output, Solver, with_head
from metaprox.learners import anil, maml, meta_lstm, meta_sgd

pytestmark = pytest.mark.usefixtures("float64")

SGD = Solver(optimizer=optax.sgd(0.1), steps=3)
KERNEL = np.random.default_rng(1).normal(size=(3, 2))
BODY = Model(
    init=lambda key, inputs: jnp.asarray(KERNEL),
    apply=lambda w, key, inputs, *, train, context=None: Output(value=jnp.tanh(inputs @ w)),
)


def with_params(**changes):
    return lambda meta: Meta(params=meta.params | changes, state=meta.state)


@pytest.mark.parametrize("remat", [False, True])
def test_maml_carries_the_query_gradient_back_through_each_step(task, meta_gradient, remat):
    learner = maml(task.model, dataclasses.replace(SGD, remat=remat))
    jacobian = np.linalg.matrix_power(np.eye(3) - 0.1 * task.support.hessian, 3)
    expected = jacobian @ task.query.gradient(task.support.descend(task.start, [0.1] * 3))
    assert_allclose(meta_gradient(learner, task.episode)[1], expected)


def test_maml_learns_a_rate_for_each_step(task, meta_gradient, finite_difference):
    def loss(w, rates):
        return task.query.loss(task.support.descend(w, 0.1 * rates))

    rates = np.array([0.5, 1.5, 2.0])
    learner = maml(task.model, SGD, learn_rates=True)
    _, gradient = meta_gradient(learner, task.episode, with_params(rates=rates))
    assert_allclose(gradient["rates"], finite_difference(lambda r: loss(task.start, r), rates))
    assert_allclose(gradient["model"], finite_difference(lambda w: loss(w, rates), task.start))


def test_further_test_steps_reuse_the_last_learned_rate(task, adapt):
    learner = maml(task.model, SGD, learn_rates=True, test_solver=dataclasses.replace(SGD, steps=5))
    _, adapted, _ = adapt(learner, task.episode, with_params(rates=jnp.array([0.5, 1.5, 2.0])))
    assert_allclose(adapted, task.support.descend(task.start, [0.05, 0.15, 0.2, 0.2, 0.2]))


def test_the_multi_step_loss_anneals_to_the_last_step(task):
    learner = maml(task.model, SGD, multi_step_until=4)

    def losses(key):
        def advance(state, _):
            loss, (state, _) = learner.meta_loss(
                Meta(params=meta.params, state=state), key, task.episode
            )
            return state, loss

        meta = learner.init(key, task.episode.support)
        return jax.lax.scan(advance, meta.state, length=6)[1]

    each = [task.query.loss(task.support.descend(task.start, [0.1] * k)) for k in (1, 2, 3)]
    early = np.array([1, 0.75, 0.5, 0.25, 0, 0])
    expected = early * np.mean(each) + (1 - early) * each[-1]
    assert_allclose(jax.jit(losses)(jax.random.key(0)), expected, rtol=1e-6)


@pytest.mark.parametrize("transductive", [False, True])
def test_maml_normalises_queries_by_the_support_set_unless_transductive(
    task, meta_gradient, transductive
):
    def centred(w, key, inputs, *, train, context=None):
        return Output(value=(inputs - jnp.mean(inputs, 0, where=context[:, None])) @ w[:, None])

    still = Solver(optimizer=optax.sgd(0.0), steps=1)
    learner = maml(Model(init=task.model.init, apply=centred), still, transductive=transductive)
    centre = (task.query if transductive else task.support).x.mean(0)
    expected = np.mean(((task.query.x - centre) @ task.start - task.query.y) ** 2)
    assert_allclose(meta_gradient(learner, task.episode)[0], expected)


def test_meta_sgd_has_the_closed_form_gradients_of_its_rates_and_start(task, meta_gradient):
    rates = np.array([0.1, -0.05, 0.2])
    _, gradient = meta_gradient(meta_sgd(task.model), task.episode, with_params(rates=rates))
    inner = task.support.gradient(task.start)
    outer = task.query.gradient(task.start - rates * inner)
    assert_allclose(gradient["rates"], -inner * outer)
    assert_allclose(gradient["model"], outer - task.support.hessian @ (rates * outer))


def test_anil_is_maml_with_the_body_frozen(task, meta_gradient, adapt):
    learner = anil(BODY, SGD, outputs=1)
    reference = maml(with_head(BODY, 1), SGD.freezing("body"))
    gradients = [meta_gradient(x, task.episode)[1] for x in (learner, reference)]
    jax.tree.map(assert_allclose, *gradients)
    start, adapted, _ = adapt(learner, task.episode)
    assert_array_equal(adapted["body"], start["body"])
    assert np.abs(adapted["head"]["kernel"] - start["head"]["kernel"]).min() > 1e-3


def test_meta_lstm_with_constant_gates_is_sgd_with_fomaml_or_maml_gradient(
    task, meta_gradient, adapt
):
    def constant(meta):
        gates = {"gates": np.zeros((2, 4)), "gate_bias": np.array([[50.0], [logit(0.1)]])}
        return with_params(rule=meta.params["rule"] | gates)(meta)

    learner = meta_lstm(task.model, inner_steps=3, hidden=2)
    expected = task.support.descend(task.start, [0.1] * 3)
    assert_allclose(adapt(learner, task.episode, constant)[1], expected)
    _, gradient = meta_gradient(learner, task.episode, constant)
    assert_allclose(gradient["model"], task.query.gradient(expected))

    learner = meta_lstm(task.model, inner_steps=3, hidden=2, second_order=True)
    through_steps = maml(task.model, Solver(optimizer=optax.sgd(0.1), steps=3))
    _, gradient = meta_gradient(learner, task.episode, constant)
    assert_allclose(gradient["model"], meta_gradient(through_steps, task.episode)[1])


def test_meta_lstm_follows_its_gates(task, adapt):
    def preprocess(z):
        return np.stack([np.log(np.abs(z)) / 10, np.sign(z)])

    def large_gates(meta):
        return with_params(rule=meta.params["rule"] | {"gates": gates})(meta)

    gates = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 4))
    start, adapted, _ = adapt(
        meta_lstm(task.model, inner_steps=3, hidden=2), task.episode, large_gates
    )
    rule, w = start["rule"], task.start
    cell = output = logits = np.zeros((2, 3))
    for _ in range(3):
        gradient, loss = task.support.gradient(w), np.full(3, task.support.loss(w))
        inputs = np.vstack([preprocess(loss), preprocess(gradient), output])
        write, forget, read, candidate = np.split(rule["lstm"]["kernel"] @ inputs, 4)
        cell = expit(forget) * cell + expit(write) * np.tanh(candidate)
        output = expit(read) * np.tanh(cell)
        logits = (
            np.stack([g @ np.vstack([output, w, z]) for g, z in zip(gates, logits, strict=True)])
            + rule["gate_bias"]
        )
        w = expit(logits[0]) * w - expit(logits[1]) * gradient
    assert_allclose(adapted, w)
