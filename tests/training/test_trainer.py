import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metaprox.core import Model, Output, Solver
from metaprox.learners import minibatch_prox, reptile
from metaprox.tasks import Sinusoids
from metaprox.training import Trainer

TASKS = Sinusoids(shots=6, queries=6, family="finn")
MODEL = Model(
    init=lambda key, inputs: jnp.zeros((2, 1)),
    apply=lambda w, key, x, *, train, context=None: Output(
        value=jnp.c_[jnp.sin(x), jnp.cos(x)] @ w
    ),
)
close = functools.partial(assert_allclose, rtol=1e-4, atol=1e-6)


def trainer(strength=0.5, inner_rate=0.1, outer_rate=0.3, chunk_size=None):
    solver = Solver(optimizer=optax.adam(inner_rate, b1=0), steps=3)
    return Trainer(
        learner=minibatch_prox(MODEL, solver, prox_strength=strength),
        optimizer=optax.sgd(outer_rate, momentum=0.5),
        tasks_per_step=5,
        chunk_size=chunk_size,
    )


def train(trainer, steps=4):
    key = jax.random.key(0)
    return trainer.run(trainer.init(key, TASKS), key, TASKS, steps=steps)


@pytest.fixture(scope="module")
def start():
    return jax.jit(trainer().init)(jax.random.key(0), TASKS)


@pytest.fixture(scope="module")
def run():
    """Takes up to four steps from a state."""
    compiled = jax.jit(
        lambda state, limit: trainer().run(state, jax.random.key(0), TASKS, steps=4, limit=limit)
    )
    return lambda state, limit: jax.device_get(compiled(state, limit))


def test_a_step_averages_the_gradients_and_the_states_of_tasks_that_start_alike(start, run):
    before, _ = run(start, 1)
    after, metrics = run(before, 1)

    @jax.jit
    def episode(index):
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), 1), index)
        return TASKS.sample(jax.random.split(key)[0]).support

    anchor, adam = before.meta.params, before.meta.state[0]
    pulls, moments = [], []
    for support in jax.device_get([episode(index) for index in range(5)]):
        basis = np.c_[np.sin(support.inputs), np.cos(support.inputs)]
        w, moment = anchor, adam.nu
        for count in (4, 5, 6):
            gradient = basis.T @ (basis @ w - support.targets) / 3 + 0.5 * (w - anchor)
            moment = 0.999 * moment + 0.001 * gradient**2
            w = w - 0.1 * gradient / np.sqrt(moment / (1 - 0.999**count))
        pulls.append(0.5 * (anchor - w))
        moments.append(moment)
    mean = np.mean(pulls, axis=0)
    close(after.meta.params, anchor - 0.3 * (mean + 0.5 * before.optimizer_state[0].trace))
    close(after.meta.state[0].nu, np.mean(moments, axis=0))
    close(metrics["gradient_norm"], [np.linalg.norm(mean), 0, 0, 0])
    assert (after.step, after.meta.state[0].count) == (2, 6)


def test_stopping_and_going_on_changes_no_bit(start, run):
    jax.tree.map(assert_array_equal, run(run(start, 1)[0], 3)[0], run(start, 4)[0])


@pytest.mark.parametrize("chunk_size", [2, 5])
def test_chunks_of_any_size_train_alike(start, run, chunk_size):
    jax.tree.map(close, jax.jit(lambda: train(trainer(chunk_size=chunk_size)))(), run(start, 4))


def test_a_sweep_is_a_vmap_over_traced_hyperparameters(start, run):
    grid = np.array([[0.5, 0.1, 0.3], [5.0, 0.1, 0.3], [0.5, 0.2, 0.3], [0.5, 0.1, 0.1]], "f")
    sweep = jax.jit(jax.vmap(lambda values: train(trainer(*values))[0].meta.params))
    first, *others = np.asarray(sweep(grid))
    close(first, run(start, 4)[0].meta.params)
    assert all(np.abs(other - first).max() > 0.01 for other in others)


def test_reptile_with_exact_inner_solves_learns_the_mean_task():
    solver = Solver(optimizer=optax.lbfgs(memory_size=2), steps=10)
    averaging = optax.sgd(lambda step: 1 / (1 + step))
    whole = Trainer(learner=reptile(MODEL, solver), optimizer=averaging, tasks_per_step=5)
    state, metrics = jax.device_get(jax.jit(lambda: train(whole, steps=200))())
    assert metrics["query_loss"].max() < 1e-3
    # E[A] E[cos b] and E[A] E[sin b], for b in [−π, 0].
    assert_allclose(state.meta.params[:, 0], [0, -2.55 * 2 / np.pi], atol=0.2)
