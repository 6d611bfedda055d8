import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from flax import nnx

import metaprox
from metaprox import InputError, linen, models

KEY = jax.random.key(0)
ROWS, IMAGES = (jax.random.normal(KEY, shape) for shape in ((5, 4), (2, 6, 6, 4)))
NAMES = ["GaussianDense", "GaussianConv", "LWTADense", "LWTAConv"]


def expected(name, params, inputs):
    """In float64: the outputs with mean weights and largest winners, and the penalty."""
    mean, std = np.float64(params["kernel"]), np.logaddexp(0, np.float64(params["rho"]))
    layout = ("NHWC", "HWIO", "NHWC")
    if "Conv" in name:
        x = jax.lax.conv_general_dilated(
            inputs, params["kernel"], (1, 1), "SAME", dimension_numbers=layout
        )
    else:
        x = inputs @ mean
    penalty = 1e-6 * np.sum((mean**2 + std**2 - 1) / 2 - np.log(std))
    if "LWTA" in name:
        pairs = np.float64(x).reshape(*x.shape[:-1], 2, -1)
        q = scipy.special.softmax(pairs, -2)
        penalty += 1e-4 * np.sum(q * np.log(2 * q)) / len(x)
        x = (pairs * (q > 0.5)).reshape(x.shape)
    return x, penalty


@pytest.mark.parametrize("name", NAMES)
def test_a_linen_layer_has_its_closed_form_and_draws_only_when_asked(name):
    layer, inputs = getattr(linen, name)(6), IMAGES if "Conv" in name else ROWS
    params = layer.init(KEY, inputs, deterministic=True)["params"]
    outputs, sown = layer.apply({"params": params}, inputs, True, mutable="penalties")
    for found, wanted in zip(
        (outputs, linen.penalty(sown)), expected(name, params, inputs), strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)
    for noisy in (layer, layer.clone(deterministic=True, always_sample=True)):
        first, second = (
            noisy.apply({"params": params}, inputs, rngs={"noise": jax.random.key(i)})
            for i in (1, 2)
        )
        assert not np.allclose(first, second)


@pytest.mark.parametrize("name", NAMES)
def test_an_nnx_layer_has_its_closed_form_and_follows_the_modes(name):
    layer = getattr(metaprox.nnx, name)(4, 6, rngs=nnx.Rngs(0))
    inputs = IMAGES if "Conv" in name else ROWS
    assert not np.allclose(layer(inputs), layer(inputs))
    viewed = nnx.view(layer, deterministic=True)(inputs)
    assert not layer.deterministic
    layer.eval()
    outputs, sown = nnx.capture(layer, nnx.Intermediate)(inputs)
    wanted, penalty = expected(name, nnx.to_pure_dict(nnx.state(layer, nnx.Param)), inputs)
    np.testing.assert_allclose([outputs, viewed], [wanted] * 2, atol=1e-5)
    np.testing.assert_allclose(metaprox.nnx.penalty(sown), penalty, rtol=1e-4)


class Step(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.remat(linen.LWTADense)(4, name="layer")(x, None), None


def test_linen_layers_keep_their_terms_under_scan_remat_and_vmap():
    axes = {"variable_axes": {"params": 0, "penalties": 0}}
    stack = nn.scan(Step, split_rngs={"params": True, "noise": True}, length=3, **axes)()
    params = {"params": stack.init(KEY, ROWS, None)["params"]}

    def penalty(params, rows):
        _, sown = stack.apply(params, rows, None, rngs={"noise": KEY}, mutable="penalties")
        assert sown["penalties"]["layer"]["weight_kl"].shape == (3,)
        return linen.penalty(sown)

    gradient = jax.jit(jax.vmap(jax.grad(penalty), (None, 0)))(params, ROWS)["params"]["layer"]
    assert gradient["rho"].shape == (5, 3, 4, 4) and (gradient["rho"] < 0).all()


class Stack(nnx.Module):
    def __init__(self, rngs):
        build = nnx.vmap(lambda rngs: metaprox.nnx.LWTADense(4, 4, rngs=rngs))
        self.layers = build(rngs.split(3))

    def __call__(self, x):
        step = nnx.remat(lambda x, layer: layer(x))
        return nnx.scan(step, in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)(x, self.layers)


def test_a_stack_of_nnx_layers_trains_in_a_loop_of_ones_own():
    model = Stack(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.05), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        def loss(model):
            outputs, sown = nnx.capture(model, nnx.Intermediate)(ROWS)
            return jnp.mean((outputs - 1) ** 2) + (kl := metaprox.nnx.penalty(sown)), kl

        losses, gradient = nnx.value_and_grad(loss, has_aux=True)(model)
        optimizer.update(model, gradient)
        return losses

    losses, kls = np.transpose([step(model, optimizer) for _ in range(60)])
    assert losses[-10:].mean() < 0.7 * losses[:3].mean()
    assert kls[0] > 3 * 16 * 4.5e-6  # Three layers of weights, each with log(1 / 0.0067) − ½.


def test_the_adapters_add_both_terms_to_the_penalty():
    made = (
        models.from_linen(linen.LWTADense(6)),
        models.from_nnx(lambda rngs: metaprox.nnx.LWTADense(4, 6, rngs=rngs)),
    )
    for model in made:
        params = model.init(KEY, ROWS)
        found = model.apply(params, KEY, ROWS, train=False).penalty
        np.testing.assert_allclose(found, expected("LWTADense", params, ROWS)[1], rtol=1e-4)


def test_features_that_make_no_blocks_are_refused():
    with pytest.raises(InputError, match="5 features cannot compete in blocks of 2"):
        metaprox.nnx.LWTAConv(3, 5, rngs=nnx.Rngs(0))


def test_options_that_mean_nothing_are_refused():
    with pytest.raises(InputError, match="no option block_size"):
        metaprox.nnx.GaussianDense(4, 4, block_size=2, rngs=nnx.Rngs(0))
    with pytest.raises(InputError, match="temperature must be above 0"):
        metaprox.nnx.LWTADense(4, 4, temperature=0.0, rngs=nnx.Rngs(0))


def test_terms_that_a_map_would_lose_are_missed():
    key, x = jax.random.key(0), jnp.ones((3, 4))
    streams = {"params": False, "noise": True}
    layer = nn.vmap(linen.GaussianDense, variable_axes={"params": None}, split_rngs=streams)(2)
    params = layer.init(key, x)["params"]
    _, sown = layer.apply({"params": params}, x, rngs={"noise": key}, mutable="penalties")
    with pytest.raises(InputError, match="variable_axes"):
        linen.penalty(sown)
    with pytest.raises(InputError, match="would be lost"):
        models.from_linen(layer).apply(params, key, x, train=True)
