import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal

from metaprox.core import Solver
from metaprox.errors import InputError
from metaprox.learners import maml
from metaprox.models import from_linen, from_nnx
from metaprox.tasks import Sinusoids
from metaprox.training import Trainer

ROWS = 3 + 2 * np.random.default_rng(0).normal(size=(8, 4)).astype("f")
CONTEXT = np.arange(8) < 5


class LinenNormalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(x)
        return nn.Dropout(0.5, deterministic=not train)(x)


class NnxNormalised(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.Sequential(nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    def __call__(self, x):
        return self.layers(x)


class LinenRecurrent(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic):
        cell = nn.SimpleCell(
            2, kernel_init=nn.initializers.ones, recurrent_kernel_init=nn.initializers.ones
        )
        x = nn.RNN(cell)(jnp.stack([x, -x], axis=1) / 5)[:, -1]
        x = nn.BatchNorm(use_running_average=deterministic)(x)
        return nn.Dropout(0.1)(x, deterministic).sum(-1, keepdims=True)


class NnxRecurrent(nnx.Module):
    def __init__(self, rngs):
        ones = nnx.initializers.ones
        self.rnn = nnx.RNN(
            nnx.SimpleCell(1, 2, kernel_init=ones, recurrent_kernel_init=ones, rngs=rngs)
        )
        self.norm = nnx.BatchNorm(2, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        x = self.rnn(jnp.stack([x, -x], axis=1) / 5)[:, -1]
        return self.dropout(self.norm(x)).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "model", [from_linen(LinenNormalised()), from_nnx(NnxNormalised)], ids=["linen", "nnx"]
)
def test_batch_norm_uses_the_context_rows_and_dropout_acts_only_in_training(model):
    @jax.jit
    def run(key):
        params = jax.tree.map(lambda x: x + 1, model.init(jax.random.key(0), ROWS))
        return [
            model.apply(params, key, ROWS, train=x, context=CONTEXT).value for x in (False, True)
        ]

    (predicted, trained), (again, other) = (jax.device_get(run(jax.random.key(i))) for i in (0, 1))
    expected = 2 * (ROWS - ROWS[CONTEXT].mean(0)) / ROWS[CONTEXT].std(0) + 1
    assert_allclose(predicted, expected, atol=1e-3)
    assert_array_equal(again, predicted)
    assert_allclose(trained, 2 * expected * (trained != 0), atol=2e-3)
    assert 0.2 < np.mean(trained == 0) < 0.8
    assert ((trained == 0) != (other == 0)).any()


@pytest.mark.parametrize(
    "model", [from_linen(LinenRecurrent()), from_nnx(NnxRecurrent)], ids=["linen", "nnx"]
)
def test_second_order_training_under_vmap_reaches_into_a_recurrent_module(model):
    learner = maml(model, Solver(optimizer=optax.sgd(0.01), steps=1))
    trainer = Trainer(learner=learner, optimizer=optax.sgd(1.0), tasks_per_step=2, chunk_size=2)
    tasks = Sinusoids(shots=4, queries=4)
    run = jax.jit(lambda key: trainer.gradient(trainer.init(key, tasks).meta, key, tasks))
    leaves = jax.tree.leaves(jax.device_get(run(jax.random.key(0))[0].params))
    assert len(leaves) == 5
    assert all(np.isfinite(x).all() and x.any() for x in leaves)


def test_a_linen_module_with_other_state_is_refused():
    class Counting(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x + self.variable("cache", "count", lambda: 0.0).value

    with pytest.raises(InputError, match="cache"):
        jax.eval_shape(from_linen(Counting()).init, jax.random.key(0), ROWS)
