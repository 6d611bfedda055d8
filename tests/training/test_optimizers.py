"""Any optax optimiser does, inside and outside, what it would do alone."""

import jax
import jax.numpy as jnp
import optax
import pytest

from metaprox import Learner, Meta, Solver, Trainer
from metaprox.tasks import Sinusoids

KEY, TASKS = jax.random.key(0), Sinusoids(shots=2, queries=2)
FALLING = optax.linear_schedule(1.0, 0.0, 2)


@pytest.mark.parametrize(
    "optimizer", [optax.sgd(FALLING), optax.inject_hyperparams(optax.sgd)(FALLING)]
)
def test_an_inner_schedule_restarts_on_request_and_otherwise_warns(optimizer):
    def second_task(restart):
        solver, state = Solver(optimizer=optimizer, steps=2, restart=restart), None
        for _ in range(2):
            rows = TASKS.sample(KEY).support
            solution = solver.minimize(lambda x, *_: x, jnp.zeros(()), KEY, rows, state=state)
            state = solution.state
        return solution.params

    assert jax.jit(lambda: (second_task(True), second_task(False)))() == (-1.5, 0)
    with pytest.warns(UserWarning, match="restart=True"):
        jax.eval_shape(lambda: second_task(None))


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
