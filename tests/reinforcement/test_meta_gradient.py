"""The estimators against exact derivatives, on a problem with eight trajectories."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from metaprox import Meta, Model, Output, Solver
from metaprox import reinforcement as rl
from metaprox.training import trust_region

# The state is the last action, so that an early action changes what a later one earns.
REWARDS = jnp.array([[0.2, -1.0], [-0.5, 2.0]])
HORIZON, RATE = 3, 1.0
SWITCH = rl.Environment(
    draw_task=lambda key: REWARDS,
    reset=lambda key, task: (jnp.eye(2)[0], 0),
    step=lambda key, state, action, task: (jnp.eye(2)[action], action, task[state, action], False),
    horizon=HORIZON,
    actions=2,
    categorical=True,
)
TABLE = rl.categorical_policy(
    Model(
        init=lambda *_: START, apply=lambda params, key, inputs, **_: Output(value=inputs @ params)
    )
)
START = jnp.array([[0.6, -0.2], [0.5, 0.1]])
ACTIONS = np.array(list(itertools.product((0, 1), repeat=HORIZON))).T
STATES = np.vstack([np.zeros(8, int), ACTIONS[:-1]])
PLAIN = {"discount": 1.0, "standardize": False}


def probabilities(params):
    return jax.nn.softmax(params)[STATES, ACTIONS].prod(0)


def expected_return(params):
    return probabilities(params) @ REWARDS[STATES, ACTIONS].sum(0)


def adapted(params):
    return params + RATE * jax.grad(expected_return)(params)


def expected_loss_hessian(memory):
    def hessian(states, actions):
        one = rl.Trajectories(
            observations=jnp.eye(2)[states, None],
            actions=actions[:, None],
            rewards=REWARDS[states, actions, None],
            alive=jnp.ones((HORIZON, 1), bool),
            keys=jax.random.split(jax.random.key(0), HORIZON),
        )
        estimator = rl.PolicyGradient(memory=memory, baseline=False, **PLAIN)
        return jax.hessian(lambda params: estimator.loss(TABLE, params, one))(START)

    return jax.jit(jax.vmap(hessian, 1, -1))(STATES, ACTIONS) @ probabilities(START)


def test_the_second_derivative_is_unbiased_only_with_full_memory():
    exact = -jax.hessian(expected_return)(START)
    np.testing.assert_allclose(expected_loss_hessian(1.0), exact, atol=1e-5)
    assert np.abs(expected_loss_hessian(0.0) - exact).max() > 0.1


def meta_gradient(method, steps=1, **options):
    solver = Solver(optimizer=optax.sgd(RATE), steps=steps)
    estimator = rl.PolicyGradient(memory=options.pop("memory", 1.0), **PLAIN)
    learner = method(TABLE, solver, estimator=estimator, **options)
    trials = rl.EnvironmentTasks(SWITCH, shots=200_000, queries=200_000).sample(jax.random.key(0))

    def loss(params):
        meta = Meta(params=params, state=learner.init(jax.random.key(0), trials.support).state)
        return learner.meta_loss(meta, jax.random.key(1), trials)[0]

    return jax.jit(jax.grad(loss))(START)


def test_maml_and_fomaml_estimate_their_exact_meta_gradients():
    second = -jax.grad(lambda params: expected_return(adapted(params)))(START)
    first = -jax.grad(expected_return)(adapted(START))
    np.testing.assert_allclose(meta_gradient(rl.maml), second, atol=0.02)
    np.testing.assert_allclose(meta_gradient(rl.fomaml), first, atol=0.02)
    assert np.abs(second - first).max() > 0.1
    assert np.abs(meta_gradient(rl.maml, memory=0.0) - second).max() > 0.05


def test_the_first_order_rules_move_towards_their_exact_solutions():
    once = adapted(START)
    pulled = adapted(once) - RATE * 0.5 * (once - START)
    found = meta_gradient(rl.minibatch_prox, steps=2, prox_strength=0.5)
    np.testing.assert_allclose(found, 0.5 * (START - pulled), atol=0.01)
    np.testing.assert_allclose(meta_gradient(rl.reptile, 2), START - adapted(once), atol=0.02)
    exact = -jax.grad(expected_return)(START)
    np.testing.assert_allclose(meta_gradient(rl.finetune), exact, atol=0.01)


def test_advantages_match_a_float64_reference():
    rng = np.random.default_rng(0)
    seen, alive = rng.normal(3, 1, (30, 8, 2)), np.arange(30)[:, None] < rng.integers(9, 31, 8)
    rewards = (seen[..., 0] ** 2 + rng.normal(size=(30, 8))) * alive
    to_go = np.array([0.9 ** np.arange(30 - t) @ rewards[t:] for t in range(30)])[alive]
    time = np.nonzero(alive)[0][:, None] / 30
    features = np.hstack([seen[alive], seen[alive] ** 2, time ** np.arange(4)])
    left = to_go - features @ np.linalg.lstsq(features, to_go)[0]
    trajectories = rl.Trajectories(*map(jnp.asarray, (seen, 0, rewards, alive, 0)))
    found = rl.PolicyGradient(discount=0.9).advantages(trajectories)
    np.testing.assert_allclose(found[alive], left / left.std(), atol=0.01)


@pytest.mark.parametrize(("length", "kept"), [(0.01, True), (1.0, False), (300.0, False)])
def test_a_trust_region_shortens_only_a_step_that_leaves_it(length, kept):
    def divergence(params):
        return jnp.expm1(jnp.sum((params - START) ** 2))

    step = length * jnp.ones((2, 2))
    taken, _ = trust_region(0.01).update(step, (), START, divergence_fn=divergence)
    assert np.array_equal(taken, step) == kept
    assert kept or 1e-4 < divergence(START + taken) <= 0.01
