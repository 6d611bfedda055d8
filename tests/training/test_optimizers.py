"""Any optax optimiser does, inside and outside, what it would do alone."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from metaprox import Learner, Meta, Solver, Trainer, load_config
from metaprox.core.gaussians import Gaussian
from metaprox.runs.optimizers import build_optimizer
from metaprox.tasks import Sinusoids

KEY, TASKS = jax.random.key(0), Sinusoids(shots=2, queries=2)
FALLING = optax.linear_schedule(1.0, 0.0, 2)


def two_tasks(solver, second=None):
    """Where each of two tasks in turn ends on the objective (x + 1)⁴ / 4, from 0."""
    state, ends, rows = None, [], TASKS.sample(KEY).support
    for each in (solver, second or solver):
        solution = each.minimize(
            lambda x, *_: (x + 1) ** 4 / 4, jnp.zeros(()), KEY, rows, state=state
        )
        state, ends = solution.state, [*ends, solution.params]
    return ends


@pytest.mark.parametrize(
    "optimizer",
    [optax.sgd(FALLING), optax.inject_hyperparams(optax.sgd)(FALLING), optax.adagrad(0.5)],
)
def test_a_rate_that_falls_starts_anew_in_each_task(optimizer):
    first, second = jax.jit(lambda: two_tasks(Solver(optimizer=optimizer, steps=2)))()
    assert first == second < -0.5


@pytest.mark.parametrize(("restart", "expected"), [(False, -1.5), (True, -1)])
def test_momentum_carries_on_under_a_schedule_that_does_not(restart, expected):
    solver = Solver(optimizer=optax.sgd(FALLING, momentum=0.5), steps=1, restart=restart)
    assert jax.jit(lambda: two_tasks(solver))() == [-1, expected]


def test_a_test_solver_may_have_another_optimiser():
    solvers = (Solver(optimizer=x, steps=1) for x in (optax.sgd(1.0), optax.adam(0.25)))
    np.testing.assert_allclose(jax.jit(lambda: two_tasks(*solvers))(), [-1, -0.25], rtol=1e-4)


@pytest.mark.parametrize("name", ["adam", "amsgrad", "nadamw"])
def test_adam_is_differentiated_where_a_gradient_is_zero(name):
    solver = Solver(optimizer=getattr(optax, name)(0.1, eps=0.5), steps=3)

    def end(start):  # The second unit is dead.
        rows = TASKS.sample(KEY).support
        return solver.minimize(lambda x, *_: jnp.sum(jax.nn.relu(x) ** 2), start, KEY, rows).params

    start, nudge = jnp.array([0.5, -1.0]), 0.01
    slopes, above, below = jax.jit(
        lambda: (jax.grad(lambda x: end(x).sum())(start), end(start + nudge), end(start - nudge))
    )()
    np.testing.assert_allclose(slopes, (above - below) / (2 * nudge), rtol=2e-3)


@pytest.mark.parametrize(("metrics", "expected"), [({}, 9), ({"query_loss": jnp.float32(4)}, 4)])
def test_the_outer_optimiser_gets_the_loss(metrics, expected):
    learner = Learner(
        init=lambda *_: Meta(params=jnp.float32(3)),
        meta_loss=lambda meta, *_: (meta.params**2, ((), metrics)),
        adapt=None,
        predict=None,
    )
    optimizer = optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau())
    trainer = Trainer(learner=learner, optimizer=optimizer, tasks_per_step=2)
    state, _ = jax.jit(lambda: trainer.step(trainer.init(KEY, TASKS), KEY, TASKS))()
    assert state.optimizer_state[1].best_value == expected


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_weight_decay_shrinks_a_gaussians_mean_and_leaves_its_deviation(name):
    settings = {"train.optimizer": name, "train.learning_rate": 0.1, "train.weight_decay": 0.5}
    optimizer = build_optimizer(load_config("sinusoid:stoch_lwta_ml", settings).train)
    params = {"kernel": Gaussian.around(jnp.ones((2, 2)), std=0.01)}
    no_gradient = jax.tree.map(jnp.zeros_like, params)
    change, _ = optimizer.update(no_gradient, optimizer.init(params), params)
    np.testing.assert_allclose(change["kernel"].mean, -0.05, rtol=1e-5)
    np.testing.assert_array_equal(change["kernel"].rho, 0)
