import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from metaprox.core import Batch, Episode, Solver, query_loss
from metaprox.errors import InputError
from metaprox.learners import maml
from metaprox.models import Activate, Activation, NNXActivate, from_linen, from_nnx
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


KEY = jax.random.key(0)
SEQUENCES = np.random.default_rng(1).normal(size=(3, 5, 4)).astype("f")
PADDED = {"mask": SEQUENCES[..., :1] > -1}
# Each is a Linen layer, the NNX one, and what they are called with.
LAYERS = {
    "dense": (nn.Dense(2), lambda **r: nnx.Linear(4, 2, **r), {}),
    "convolution": (nn.Conv(2, (3,)), lambda **r: nnx.Conv(4, 2, (3,), **r), {}),
    "layer norm": (nn.LayerNorm(), lambda **r: nnx.LayerNorm(4, **r), {}),
    "group norm": (nn.GroupNorm(2), lambda **r: nnx.GroupNorm(4, 2, **r), {}),
    "attention": (
        nn.MultiHeadAttention(2),
        lambda **r: nnx.MultiHeadAttention(2, 4, decode=False, **r),
        {},
    ),
    "masked batch norm": (nn.BatchNorm(False), lambda **r: nnx.BatchNorm(4, **r), PADDED),
    "bare batch norm": (
        nn.BatchNorm(False, axis=1, use_scale=False, epsilon=0.5),
        lambda **r: nnx.BatchNorm(5, axis=1, use_scale=False, epsilon=0.5, **r),
        {},
    ),
    "batch norm of two axes": (
        nn.BatchNorm(False, axis=(1, -1)),
        lambda **r: nnx.BatchNorm(20, axis=(1, -1), **r),
        {},
    ),
}


class Calling(nnx.Module):
    def __init__(self, layer, call):
        self.layer, self.call = layer, call

    def __call__(self, x):
        return self.call(self.layer, x)


def nudged(params):
    return jax.tree.map(lambda x: x + np.linspace(0, 1, x.size, dtype="f").reshape(x.shape), params)


@pytest.mark.parametrize("name", LAYERS)
def test_an_adapter_computes_what_flax_computes(name):
    linen, make, options = LAYERS[name]

    class Linen(nn.Module):
        layer: nn.Module

        def __call__(self, x):
            return self.layer(x, **options)

    def build(rngs):
        return Calling(make(rngs=rngs), lambda layer, x: layer(x, **options))

    def both(model, own):
        params = nudged(model.init(KEY, SEQUENCES))
        everything = jnp.ones(3, bool)
        return model.apply(params, KEY, SEQUENCES, train=True, context=everything).value, own(
            params
        )

    def by_linen(params):
        variables = Linen(linen).init(KEY, SEQUENCES) | {"params": params}
        return Linen(linen).apply(variables, SEQUENCES, mutable=True)[0]

    def by_nnx(params):
        nnx.update(module := build(nnx.Rngs(0)), params)
        if name == "batch norm of two axes":  # NNX's running averages have only one.
            return by_linen(jax.tree.map(lambda x: x.reshape(5, 4), params))
        return module(SEQUENCES)

    pairs = jax.jit(
        lambda: (both(from_linen(Linen(linen)), by_linen), both(from_nnx(build), by_nnx))
    )
    for adapted, own in pairs():
        assert_allclose(adapted, own, atol=1e-4)


def test_an_nnx_buffer_is_the_same_under_every_key():
    def build(rngs):
        return Calling(nnx.Variable(jax.random.normal(rngs(), (4, 2))), lambda w, x: x @ w[...])

    def apply(seed):
        return from_nnx(build).apply({}, jax.random.key(seed), ROWS, train=False).value

    for value in jax.jit(jax.vmap(apply))(np.arange(1, 3)):
        assert_allclose(value, build(nnx.Rngs(0))(ROWS), atol=1e-5)


class Spectral(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.SpectralNorm(nn.Dense(2))(x, update_stats=False)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (from_linen(nn.Sequential([nn.BatchNorm(True)])), "'layers_0' uses running averages"),
        (
            from_nnx(lambda r: nnx.Sequential(nnx.BatchNorm(4, use_running_average=True, rngs=r))),
            "'layers/0' uses running averages",
        ),
        (from_linen(nn.Sequential([jnp.transpose, nn.BatchNorm(False)])), "needs the 8 rows"),
        (from_linen(Spectral()), "SpectralNorm_0.*sigma"),
        (from_nnx(lambda _: Calling(nnx.Cache(jnp.zeros(1)), None)), r"has \['layer'\]"),
    ],
)
def test_what_an_adapter_cannot_keep_is_refused_by_name(model, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(
            lambda: model.apply(model.init(KEY, ROWS), KEY, ROWS, train=True, context=CONTEXT)
        )


def test_the_nnx_lwta_layer_competes_and_adds_the_kl_of_the_scored_rows():
    @jax.jit
    def run(weight):
        activation = Activation("stochastic_lwta", kl="closed_form", kl_weight=weight)
        model = from_nnx(lambda rngs: nnx.Sequential(NNXActivate(activation, rngs=rngs)))
        model = dataclasses.replace(model, loss=lambda outputs, _: 0 * outputs[:, 0])
        support, query = (Batch.from_values(x, x) for x in (ROWS[:5], ROWS[5:]))
        hard, other = (model.apply({}, jax.random.key(i), ROWS, train=False).value for i in (0, 1))
        soft = model.apply({}, KEY, ROWS, train=True, context=CONTEXT)
        return hard, other, soft, query_loss(model, {}, KEY, Episode(support=support, query=query))

    hard, other, soft, on_queries = jax.device_get(run(0.5))
    blocks = hard.reshape(8, 2, 2)
    assert ((blocks != 0).sum(1) == 1).all() and (hard != other).any() and soft.value.all()
    assert_array_equal(hard[hard != 0], ROWS[hard != 0])
    kl = winners_kl(ROWS)
    assert_allclose([soft.penalty, on_queries], [kl[:5].mean() / 2, kl[5:].mean() / 2], rtol=1e-4)


WINNERS = Activation("stochastic_lwta", kl="closed_form", kl_weight=1.0)


def winners_kl(inputs):
    q = softmax(np.float64(inputs).reshape(len(inputs), 2, -1), axis=1)
    return (q * np.log(2 * q)).sum((1, 2))


def test_the_nnx_lwta_layer_sows_its_kl_for_a_loop_of_ones_own():
    def sown():
        layer = NNXActivate(WINNERS, rngs=nnx.Rngs(0))
        return nnx.capture(layer, nnx.Intermediate)(ROWS)[1]["winner_kl"].get_value()

    assert_allclose(*jax.jit(sown)(), winners_kl(ROWS), rtol=1e-3)


def stacked_nnx(rngs):
    def run(layers, x):
        return nnx.scan(lambda x, layer: (2 * x, layer(x)))(x, layers)[0]

    keys = jax.random.split(rngs(), 2)
    return Calling(nnx.vmap(lambda key: NNXActivate(WINNERS, rngs=nnx.Rngs(key)))(keys), run)


class StackedLinen(nn.Module):
    collections: tuple = ("penalties", "penalty_offsets")

    @nn.compact
    def __call__(self, x):
        axes = dict.fromkeys(self.collections, 0)
        scan = nn.scan(
            lambda layer, x: (2 * x, layer(x, train=True)),
            variable_axes=axes,
            split_rngs={"noise": True},
            length=2,
        )
        return scan(Activate(WINNERS), x)[0]


@pytest.mark.parametrize("model", [from_nnx(stacked_nnx), from_linen(StackedLinen())])
def test_stacked_layers_add_up_their_kl_on_the_context_rows(model):
    output = jax.jit(lambda: model.apply({}, KEY, ROWS, train=True, context=CONTEXT))()
    expected = winners_kl(ROWS) + winners_kl(2 * ROWS)
    assert_allclose(output.penalty, expected[CONTEXT].mean(), rtol=1e-3)
    assert_allclose(output.penalty + output.penalty_offsets, expected, rtol=1e-3)


def test_a_kl_that_a_linen_scan_would_drop_is_refused():
    with pytest.raises(InputError, match="variable_axes"):
        jax.eval_shape(lambda: from_linen(StackedLinen(())).apply({}, KEY, ROWS, train=True))
