import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from metaprox.errors import InputError
from metaprox.layers import convolve


def plain(inputs, kernel, stride=1):
    return lax.conv_general_dilated(
        inputs, kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def kernel_gradient(convolution, stride=2):
    return jax.grad(lambda kernel, x: jnp.sum(convolution(x, kernel, stride=stride) ** 2))


@pytest.mark.parametrize(
    ("images", "kernel", "stride"),
    [
        pytest.param((2, 5, 4, 3), (3, 3, 3, 4), 1, id="few channels"),
        pytest.param((2, 4, 5, 16), (3, 5, 16, 17), 1, id="many channels"),
        pytest.param((6, 7, 8, 20), (3, 3, 20, 33), 1, id="Winograd, with ragged tiles"),
        pytest.param((2, 7, 6, 3), (4, 4, 3, 5), 2, id="an even kernel"),
        pytest.param((8, 7, 8, 16), (3, 3, 16, 2), 2, id="strided, many pixels"),
        pytest.param((2, 2, 1, 2), (3, 3, 2, 3), 2, id="smaller than the kernel"),
        pytest.param((2, 4, 5, 2), (1, 1, 2, 3), 2, id="pixels that no tap reads"),
    ],
)
def test_equals_lax_to_second_order(assert_same_to_second_order, normal, images, kernel, stride):
    assert_same_to_second_order(
        functools.partial(convolve, stride=stride),
        functools.partial(plain, stride=stride),
        normal(*images),
        normal(*kernel),
    )


def test_float64_keeps_its_precision(assert_same_to_second_order, normal):
    with jax.enable_x64():
        arguments = normal(1, 3, 3, 16).astype(float), normal(3, 3, 16, 2).astype(float)
        assert_same_to_second_order(convolve, plain, *arguments, tolerance=1e-13)


def test_bfloat16_stays_bfloat16(normal):
    images, kernel = normal(2, 4, 4, 16), normal(3, 3, 16, 16)
    found = jax.jit(kernel_gradient(convolve, 1))(jnp.bfloat16(kernel), jnp.bfloat16(images))
    expected = jax.jit(kernel_gradient(plain, 1))(kernel, images)
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(found), expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize("compiled", [True, False])
def test_nested_vmap_over_kernels_and_images(normal, compiled):
    def mapped(convolution):
        return jax.vmap(jax.vmap(kernel_gradient(convolution), (None, 1)), (0, None))

    arguments = normal(2, 3, 3, 2, 3), normal(2, 3, 4, 4, 2)
    found = (jax.jit(mapped(convolve)) if compiled else mapped(convolve))(*arguments)
    np.testing.assert_allclose(found, jax.jit(mapped(plain))(*arguments), rtol=1e-4, atol=1e-4)


def test_shard_map_with_a_replicated_kernel(normal):
    arguments = normal(3, 3, 2, 3), normal(2, 4, 4, 2)
    sharded = jax.shard_map(
        kernel_gradient(convolve),
        mesh=Mesh(np.array(jax.devices()[:2]), ("rows",)),
        in_specs=(PartitionSpec(), PartitionSpec("rows")),
        out_specs=PartitionSpec(),
    )
    expected = jax.jit(kernel_gradient(plain))(*arguments)
    np.testing.assert_allclose(jax.jit(sharded)(*arguments), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_their_own_convolution(normal, platform):
    traced = jax.jit(kernel_gradient(convolve)).trace(normal(3, 3, 2, 3), normal(2, 4, 4, 2))
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert program.count("stablehlo.convolution") == 2
    assert "gather" not in program


@pytest.mark.parametrize("precision", [None, "highest"])
@pytest.mark.parametrize("mapped", [False, True], ids=["convolutions", "products of patches"])
def test_the_precision_at_the_call_holds_for_it_and_its_gradient(normal, precision, mapped):
    gradient = kernel_gradient(jax.default_matmul_precision(precision)(convolve))
    arguments = normal(3, 3, 2, 3), normal(2, 4, 4, 2)
    if mapped:
        gradient, arguments = jax.vmap(gradient), [jnp.stack([x, x]) for x in arguments]
    program = jax.jit(gradient).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:convolution|dot_general).*", program)
    assert ["HIGHEST" in product for product in products] == [bool(precision)] * 2


@pytest.mark.parametrize(
    ("images", "kernel", "message"),
    [
        ((2, 4, 4), (3, 3, 4, 2), r"not \[2, 4, 4\]"),
        ((2, 4, 4, 3), (3, 3, 1, 2), r"\[3, 3, 1, 2\]"),
    ],
)
def test_bad_shapes_are_named(normal, images, kernel, message):
    with pytest.raises(InputError, match=message):
        convolve(normal(*images), normal(*kernel))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("axes", [(0, 0), (1, None)], ids=["a kernel each", "shared"])
def test_the_accelerators_forms_equal_lax(
    assert_same_to_second_order, normal, monkeypatch, stride, axes
):
    monkeypatch.setenv("METAPROX_PATCHES", "on")
    ours, theirs = (jax.vmap(functools.partial(f, stride=stride), axes) for f in (convolve, plain))
    kernel = normal(3, 3, 3, 2, 4) if axes[1] == 0 else normal(3, 3, 2, 4)
    assert_same_to_second_order(ours, theirs, normal(3, 2, 5, 4, 2), kernel)
