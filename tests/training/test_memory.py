"""The compiler's own account of the memory that a program needs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from metaprox import learners
from metaprox.core import Batch, Episode, Meta, Model, Output, Solver
from metaprox.evaluation.scoring import _predict

ROWS = Batch(inputs=np.ones((256, 1), "f"), targets=np.ones((256, 1), "f"), mask=np.ones(256, bool))
EPISODE = Episode(support=ROWS, query=ROWS)
MODEL = Model(
    init=lambda key, inputs: jnp.ones((1, 256)),
    apply=lambda w, key, x, *, train, context=None: Output(value=jnp.tanh(x @ w) @ w.T),
)
# Less than keeping the 1 kB of parameters for each of the 495 further steps would take.
SLACK = 20_000


def training_bytes(method, steps, *, remat=False, **options):
    learner = method(MODEL, Solver(optimizer=optax.sgd(0.1), steps=steps, remat=remat), **options)

    def gradient(meta, episode):
        def loss(params):
            return learner.meta_loss(
                Meta(params=params, state=meta.state), jax.random.key(0), episode
            )[0]

        return jax.grad(loss)(meta.params)

    meta = jax.eval_shape(learner.init, jax.random.key(0), ROWS)
    return jax.jit(gradient).lower(meta, EPISODE).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (learners.reptile, {}),
        (learners.minibatch_prox, {"prox_strength": 1.0}),
        (learners.variational_prox, {"prox_strength": 1.0}),
        (learners.fomaml, {}),
        (learners.imaml, {}),
    ],
)
def test_first_order_and_implicit_training_is_flat_in_inner_steps(method, options):
    few, many = (training_bytes(method, steps, **options) for steps in (5, 500))
    assert many - few < SLACK < few


def test_maml_grows_with_inner_steps_and_far_less_with_rematerialisation():
    few, many = (training_bytes(learners.maml, steps) for steps in (5, 500))
    assert many > 20 * few
    assert training_bytes(learners.maml, 500, remat=True) < many / 20


def test_evaluation_is_flat_in_inner_steps_even_for_maml():
    def evaluation_bytes(steps):
        learner = learners.maml(MODEL, Solver(optimizer=optax.sgd(0.1), steps=steps))
        meta = jax.eval_shape(learner.init, jax.random.key(0), ROWS)
        keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0)))
        block = jax.tree.map(lambda x: np.stack([x, x]), EPISODE)
        program = _predict.lower(
            learner, meta, "support", (None, None), False, keys, block
        ).compile()
        return program.memory_analysis().temp_size_in_bytes

    few, many = evaluation_bytes(5), evaluation_bytes(500)
    assert many - few < SLACK < few
