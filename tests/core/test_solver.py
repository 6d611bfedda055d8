import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metaprox.core import Batch, Solver
from metaprox.errors import InputError

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(10, 2)).astype("f"), RNG.normal(size=(10, 1)).astype("f")
ROWS = Batch(inputs=X, targets=Y, mask=np.ones(10, bool))
START = {"body": {"kernel": np.ones((2, 1), "f")}, "head": {"bias": np.zeros(1, "f")}}
DESIGN = np.c_[X, np.ones(10)]
OPTIMUM = np.linalg.lstsq(DESIGN, Y[:, 0])[0]
SGD = Solver(optimizer=optax.sgd(0.1), steps=5)


def objective(params, key, batch):
    outputs = batch.inputs @ params["body"]["kernel"] + params["head"]["bias"]
    return batch.mean(jnp.square(outputs - batch.targets)[:, 0])


def flat(params):
    return jnp.concatenate([params["body"]["kernel"][:, 0], params["head"]["bias"]])


def gradient(w):
    return DESIGN.T @ (DESIGN @ w - Y[:, 0]) / 5


def solve(solver, start=START, state=None):
    """The solution, whose observations are the iterates."""

    def run(start, state):
        return solver.minimize(objective, start, jax.random.key(0), ROWS, state=state, observe=flat)

    return jax.device_get(jax.jit(run)(start, state))


def test_it_records_the_start_and_every_step_of_gradient_descent():
    iterates = [np.array([1.0, 1.0, 0.0])]
    for _ in range(5):
        iterates.append(iterates[-1] - 0.1 * gradient(iterates[-1]))
    solution = solve(SGD)
    assert_allclose(solution.observations, iterates, atol=1e-6)
    assert_allclose(solution.loss, np.mean((DESIGN @ iterates[-2] - Y[:, 0]) ** 2), rtol=1e-5)
    assert solution.steps == 5


@pytest.mark.parametrize(
    ("optimizer", "steps"),
    [
        (optax.adam(0.05), 400),
        (optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, momentum=0.5)), 200),
        (optax.lbfgs(memory_size=3), 15),
    ],
    ids=["adam", "clipped momentum", "lbfgs"],
)
def test_any_optax_optimiser_reaches_the_optimum(optimizer, steps):
    solution = solve(Solver(optimizer=optimizer, steps=steps))
    assert_allclose(solution.observations[-1], OPTIMUM, atol=1e-3)


@pytest.mark.parametrize("batch_size", [None, 5])
def test_it_stops_at_the_first_iterate_whose_full_gradient_is_within_tolerance(batch_size):
    solution = solve(dataclasses.replace(SGD, steps=60, tolerance=0.02, batch_size=batch_size))
    within = [np.sum(gradient(w) ** 2) <= 0.02 for w in solution.observations]
    assert 0 < solution.steps == within.index(True) < 60
    assert_array_equal(solution.observations[-1], solution.observations[solution.steps])


def test_going_on_from_its_state_equals_one_longer_solve():
    solver = Solver(optimizer=optax.adam(0.1), steps=3)
    first = solve(solver)
    second = solve(solver, first.params, first.state)
    whole = solve(dataclasses.replace(solver, steps=6))
    assert_allclose(second.observations, whole.observations[3:], atol=1e-6)


def test_frozen_parameters_escape_even_weight_decay():
    solver = Solver(optimizer=optax.adamw(0.1, weight_decay=0.5), steps=3, frozen="^body/kern")
    params = solve(solver).params
    assert_array_equal(params["body"]["kernel"], 1)
    assert abs(params["head"]["bias"]) > 0.05


def test_a_frozen_pattern_that_matches_nothing_lists_the_paths():
    with pytest.raises(InputError, match="body/kernel, head/bias"):
        SGD.freezing("conv").init(START)


def test_second_derivatives_pass_through_adam_where_a_gradient_is_zero():
    solver = Solver(optimizer=optax.adam(0.1, eps_root=1e-16), steps=2)

    def final(start):
        solution = solver.minimize(
            lambda w, *_: jnp.sum(jax.nn.relu(w) ** 2), start, jax.random.key(0), ROWS
        )
        return solution.params.sum()

    # The first weight never moves. Adam's first steps hardly depend on the size of a gradient.
    assert_allclose(jax.jit(jax.grad(final))(np.array([-1, 2], "f")), 1, atol=0.01)


def test_each_step_has_its_own_noise():
    def noisy(w, key, batch):
        return w * jax.random.normal(key)

    path = jax.jit(lambda key: SGD.minimize(noisy, jnp.zeros(()), key, ROWS, observe=lambda w: w))
    assert len(set(np.diff(path(jax.random.key(0)).observations).round(5))) == 5


@functools.partial(jax.jit, static_argnames="balanced")
def visits(mask, *, balanced=False):
    """How often each row has been used, after each of 14 steps on minibatches of 4."""

    def count(w, key, batch):
        return -jnp.sum(w[batch.inputs], where=batch.mask)

    solver = Solver(optimizer=optax.sgd(1.0), steps=14, batch_size=4, balanced=balanced)
    rows = Batch(inputs=np.arange(10), targets=np.eye(2, dtype=bool).repeat(5, 0), mask=mask)
    return solver.minimize(
        count, jnp.zeros(10), jax.random.key(0), rows, observe=lambda w: w
    ).observations


def test_minibatches_go_through_fresh_shuffles_of_the_real_rows():
    mask = np.arange(10) % 4 != 0
    counts = np.asarray(visits(mask))
    assert_array_equal(counts[:, mask].sum(1), 4 * np.arange(15))
    assert not counts[:, ~mask].any()
    assert np.ptp(counts[:, mask], axis=1).max() == 1
    assert (counts[8:] - counts[7] != counts[1:8]).any()


def test_a_task_smaller_than_the_minibatch_is_used_whole():
    mask = np.arange(10) >= 7
    assert_array_equal(visits(mask), np.outer(np.arange(15), mask))


def test_balanced_minibatches_hold_every_class_equally():
    mask = np.arange(10) % 5 != 0
    counts = np.asarray(visits(mask, balanced=True))
    assert (np.diff(counts, axis=0).reshape(14, 2, 5).sum(-1) == 2).all()
    assert_array_equal(counts[-1], 7 * mask)
