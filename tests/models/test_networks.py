import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erf, expit, softmax

from metaprox.core.gaussians import is_gaussian
from metaprox.errors import InputError
from metaprox.models import Activation, centered, conv4, fixed_length, gaussian, mlp, resnet12

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(5, 4)).astype("f")
IMAGES = RNG.random((5, 6, 6, 1), "f")
CONTEXT = np.arange(5) < 3
PASS_THROUGH = {"dense_0": {"kernel": np.eye(4, dtype="f"), "bias": np.zeros(4, "f")}}


def shapes(model, *image):
    def run(inputs):
        params = model.init(jax.random.key(0), inputs)
        return params, model.apply(params, jax.random.key(0), inputs, train=False).value

    return jax.eval_shape(run, np.zeros((2, *image), "f"))


def size(params):
    return sum(x.size for x in jax.tree.leaves(params))


def random_params(model, *shape):
    """Drawn on the host, since compiling the initialisers costs more than the test."""
    rng = np.random.default_rng(1)
    return jax.tree.map(
        lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes(model, *shape)[0]
    )


def forward(model, params, inputs, *, train=False, context=None):
    apply = jax.jit(lambda key: model.apply(params, key, inputs, train=train, context=context))
    return jax.device_get(apply(jax.random.key(0)))


@pytest.mark.parametrize(("ways", "count"), [(20, 53_476), (5, 52_981)])
def test_the_dense_stochastic_network_has_the_published_size(ways, count):
    network = mlp((32, 16), outputs=ways, activation="stochastic_lwta", input_scaling=True)
    assert size(shapes(gaussian(network), 28, 28, 1)[0]) == count


@pytest.mark.parametrize(
    ("model", "image", "features"),
    [
        (conv4(), (28, 28, 1), 256),
        (conv4(average_pool=True), (28, 28, 1), 64),
        (conv4(downsample="valid_max_pool"), (28, 28, 1), 64),
        (conv4((32,) * 4, downsample="max_pool"), (84, 84, 3), 1152),
        (conv4((32,) * 4, downsample="valid_max_pool"), (84, 84, 3), 800),
    ],
)
def test_conv4_has_the_usual_number_of_features(model, image, features):
    assert shapes(model, *image)[1].shape == (2, features)


@pytest.mark.parametrize("size", [(6, 6), (7, 5)])
def test_the_stem_is_a_four_by_four_convolution_of_stride_two(size):
    model, images = conv4((), stem=3), RNG.random((5, *size, 2), "f")
    params = random_params(model, *size, 2)
    padded = np.pad(images.astype(float), [(0, 0), (1, 2), (1, 2), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (4, 4), (1, 2))[:, ::2, ::2]
    sums = np.einsum("nhwcij,ijcf->nhwf", windows, params["conv_stem"]["kernel"])
    standard = (sums - sums.mean((0, 1, 2))) / np.sqrt(sums.var((0, 1, 2)) + 1e-3)
    expected = np.maximum(
        standard * params["norm_stem"]["scale"] + params["norm_stem"]["offset"], 0
    )
    assert_allclose(forward(model, params, images).value, expected.reshape(5, -1), atol=1e-4)


def test_a_linear_end_leaves_out_the_last_activation_alone():
    plain, linear = (conv4((4, 4), linear_end=choice) for choice in (False, True))
    params = random_params(plain, 6, 6, 1)
    features = forward(linear, params, IMAGES).value
    assert features.min() < 0
    assert_allclose(forward(plain, params, IMAGES).value, np.maximum(features, 0), atol=1e-6)


def test_a_residual_layer_is_the_plain_one_plus_its_input():
    summed, plain = (conv4((4,), depths=(1,), residual=choice) for choice in (True, False))
    params = random_params(plain, 6, 6, 1)
    block = forward(conv4((4,)), params, IMAGES).value
    expected = forward(plain, params, IMAGES).value + block
    assert_allclose(forward(summed, params, IMAGES).value, expected, atol=1e-6)
    assert block.any()


def test_conv4_has_reptiles_parameters_less_the_biases_that_normalisation_cancels():
    assert size(shapes(conv4(outputs=5), 28, 28, 1)[0]) == 113_221 - 4 * 64


def test_resnet12_has_the_usual_size():
    params, features = shapes(resnet12(), 84, 84, 3)
    assert (size(params), features.shape) == (12_424_320, (2, 640))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("relu", np.maximum(ROWS, 0)),
        ("tanh", np.tanh(ROWS)),
        ("leaky_relu", np.maximum(ROWS, 0.01 * ROWS)),
        ("gelu", ROWS * (1 + erf(ROWS / 2**0.5)) / 2),
        ("silu", ROWS * expit(ROWS)),
        ("lwta", ROWS * (np.roll(ROWS, 2, axis=1) < ROWS)),
    ],
)
def test_each_activation_is_its_formula(name, expected):
    assert_allclose(
        forward(mlp((4,), activation=name), PASS_THROUGH, ROWS).value, expected, atol=1e-3
    )


def test_stochastic_winners_are_relaxed_in_training_and_hard_in_prediction():
    model = mlp((4,), activation=Activation("stochastic_lwta", block_size=4))
    soft, hard = (forward(model, PASS_THROUGH, ROWS, train=x).value / ROWS for x in (True, False))
    assert_allclose([soft.sum(1), hard.sum(1)], 1, rtol=1e-5)
    assert (soft > 0).all()
    assert set(hard.round(5).flat) == {0, 1}


def test_the_winner_kl_is_weighted_and_averaged_over_the_context_rows():
    activation = Activation("stochastic_lwta", block_size=4, kl="closed_form", kl_weight=0.3)
    output = forward(
        mlp((4,), activation=activation), PASS_THROUGH, ROWS, train=True, context=CONTEXT
    )
    q = softmax(ROWS[CONTEXT], axis=1)
    assert_allclose(output.penalty, 0.3 * np.sum(q * np.log(4 * q), axis=1).mean(), rtol=1e-5)


def test_the_sampled_winner_kl_uses_the_winners_that_were_drawn():
    model = mlp(
        (4,), activation=Activation("stochastic_lwta", block_size=4, kl="sampled", kl_weight=1.0)
    )
    output = forward(model, PASS_THROUGH, ROWS, train=True)
    terms = output.value / ROWS * np.log(4 * softmax(ROWS, axis=1))
    assert_allclose(output.penalty, terms.sum(1).mean(), rtol=1e-4)


def test_centred_features_lose_the_mean_of_the_context_rows():
    features = forward(centered(mlp((4,))), PASS_THROUGH, ROWS, context=CONTEXT).value
    assert_allclose(features, np.maximum(ROWS, 0) - np.maximum(ROWS[:3], 0).mean(0), atol=1e-6)


def test_features_of_fixed_length_keep_their_direction():
    features = forward(fixed_length(centered(mlp((4,))), 3.0), PASS_THROUGH, ROWS).value
    centred = np.maximum(ROWS, 0) - np.maximum(ROWS, 0).mean(0)
    assert_allclose(features, 3 * centred / np.linalg.norm(centred, axis=1)[:, None], atol=1e-5)


@pytest.mark.parametrize("kl", ["none", "closed_form", "sampled"])
def test_gaussian_weights_have_their_spread_and_their_kl(kl):
    model = gaussian(mlp((), outputs=2), initial_std=0.3, kl=kl, kl_weight=0.5)

    @jax.jit
    def draw(key):
        params = model.init(key, ROWS)
        keys = jax.random.split(key, 4000)
        return params, jax.vmap(lambda key: model.apply(params, key, ROWS, train=True))(keys)

    params, outputs = jax.device_get(draw(jax.random.key(0)))
    assert not is_gaussian(params["head"]["bias"])
    mean = params["head"]["kernel"].mean
    assert_allclose(outputs.value.mean(0), ROWS @ mean, atol=0.05)
    assert_allclose(outputs.value.std(0) / np.linalg.norm(ROWS, axis=1)[:, None], 0.3, rtol=0.05)
    exact = np.sum(0.5 * (mean**2 + 0.3**2 - 1) - np.log(0.3))
    assert_allclose(outputs.penalty.mean(), 0 if kl == "none" else 0.5 * exact, rtol=0.02)


@pytest.mark.parametrize(
    "model",
    [
        gaussian(conv4((2,), activation="stochastic_lwta", downsample="max_pool")),
        resnet12((2,), activation="lwta"),
    ],
    ids=["conv4", "resnet12"],
)
def test_one_image_alone_gets_the_same_answer_as_in_a_batch(model):
    params = random_params(model, 6, 6, 1)
    whole = forward(model, params, IMAGES, context=CONTEXT).value
    alone = forward(model, params, IMAGES[[0, 1, 2, 4]], context=CONTEXT[:4]).value
    assert_allclose(alone[3], whole[4], atol=1e-4)
    assert np.abs(whole[3] - whole[4]).max() > 0.01


@pytest.mark.parametrize("network", [mlp, conv4, resnet12])
def test_an_accelerators_bfloat16_is_internal_and_close_to_float32(network, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    full, half = (network((4,), activation="tanh", dtype=x) for x in (None, "bfloat16"))
    params = random_params(half, 6, 6, 1)
    expected, actual = (forward(model, params, IMAGES).value for model in (full, half))
    assert {x.dtype for x in [actual, *jax.tree.leaves(params)]} == {np.dtype("f")}
    assert 1e-5 < np.abs(actual - expected).max() < 0.1


@pytest.mark.parametrize(
    ("build", "inputs", "message"),
    [
        (lambda: mlp((4,), activation="swish"), ROWS, "activation must be one of"),
        (lambda: mlp((3,), activation="lwta"), ROWS, "3 units cannot compete"),
        (lambda: gaussian(mlp((4,)), kl="exact"), ROWS, "kl must be one of"),
        (lambda: conv4(downsample="average"), IMAGES, "downsample must be one of"),
        (conv4, ROWS, "needs images"),
        (conv4, IMAGES.astype(np.uint8), "needs floats"),
    ],
)
def test_a_network_that_makes_no_sense_is_refused(build, inputs, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(lambda: build().init(jax.random.key(0), inputs))


def test_a_residual_layer_adds_to_its_block():
    plain, deep = conv4((4, 6)), conv4((4, 6), depths=(0, 2))
    params = random_params(deep, 6, 6, 1)
    assert size(params) == size(shapes(plain, 6, 6, 1)[0]) + 2 * (9 * 6 * 6 + 2 * 6)
    silent = {"scale": np.zeros(6, "f"), "offset": np.full(6, 0.5, "f")}
    params |= {"norm_1_0": silent, "norm_1_1": silent}
    assert_allclose(
        forward(deep, params, IMAGES).value, forward(plain, params, IMAGES).value + 1, rtol=1e-5
    )
    with pytest.raises(InputError, match="one entry for each"):
        conv4((4, 6), depths=(1,))


def test_by_default_the_kl_terms_leave_the_fit_to_decide():
    activation = Activation("stochastic_lwta", kl="closed_form")
    model, key = gaussian(mlp((32, 32), activation=activation), kl="closed_form"), jax.random.key(0)
    penalty = jax.jit(lambda: model.apply(model.init(key, ROWS), key, ROWS, train=True).penalty)()
    assert 0 < penalty < 0.02
