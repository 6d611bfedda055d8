"""Each compiled build that this processor can run, against a convolution in float64."""

import functools
import platform
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprox import models
from metaprox.layers import convolve, cpu_convolution, native

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or platform.machine() not in ("x86_64", "aarch64", "arm64"),
    reason="No kernels are built here.",
)
FORMS = [(build, False) for build in native.available()]
FORMS += [(build, True) for build in native.available() if build.has_pairs]


def products(inputs, kernel, cotangent, stride):
    """The gradients of Σ conv(inputs, kernel) · cotangent for each of the three, tap by tap."""
    (_, h, w, _), (rows, columns) = inputs.shape, cotangent.shape[1:3]
    pads = jax.lax.padtype_to_pads((h, w), kernel.shape[:2], (stride, stride), "SAME")
    padded = np.pad(inputs.astype(float), [(0, 0), *pads, (0, 0)])
    found = [np.zeros(x.shape) for x in (padded, kernel, cotangent)]
    for i, j in np.ndindex(kernel.shape[:2]):
        read = np.s_[:, i : i + rows * stride : stride, j : j + columns * stride : stride]
        found[0][read] += cotangent @ kernel[i, j].T.astype(float)
        found[1][i, j] = np.tensordot(padded[read], cotangent, [range(3)] * 2)
        found[2] += padded[read] @ kernel[i, j]
    return found[0][:, pads[0][0] :, pads[1][0] :][:, :h, :w], *found[1:]


def cases():
    """Images, a kernel and a stride: one of each path, and then random ones."""
    yield (5, 14, 11, 19), (3, 3, 19, 40), 1  # Winograd: inner tiles, edges, several chunks.
    yield (3, 8, 8, 256), (3, 3, 256, 176), 1  # Blocks of filters, on one chunk.
    yield (9, 16, 16, 176), (3, 3, 176, 240), 1  # And on several.
    yield (3, 12, 13, 3), (4, 4, 3, 7), 2
    rng = np.random.default_rng(0)
    for _ in range(4):
        n, h, w, c, kh, kw, f, stride = map(int, rng.integers(1, [5, 12, 12, 40, 6, 6, 90, 4]))
        yield (n, h, w, c), (kh, kw, c, f), stride


def test_the_install_has_a_build_for_this_processor():
    assert native.available()


@pytest.mark.parametrize(("build", "paired"), FORMS, ids=lambda x: getattr(x, "name", x))
@pytest.mark.parametrize("threads", [1, 3])
def test_all_three_products_are_right(monkeypatch, build, paired, threads):
    monkeypatch.setattr(cpu_convolution, "_PER_THREAD", 1)
    rng = np.random.default_rng(0)
    for images, kernel, stride in cases():
        outputs = (images[0], -(-images[1] // stride), -(-images[2] // stride), kernel[3])
        shapes = images, kernel, outputs
        factors = [rng.standard_normal(shape, np.float32) for shape in shapes]
        product = functools.partial(
            cpu_convolution.product,
            build,
            shapes=shapes,
            stride=stride,
            paired=paired,
            threads=threads,
        )

        def each(*x, product=product):
            return [product(*x[:i], *x[i + 1 :], result=i) for i in range(3)]

        for found, expected in zip(
            jax.jit(each)(*factors), products(*factors, stride), strict=True
        ):
            error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            assert (1e-4 < error < 0.02) if paired else error < 5e-6, (shapes, stride)


def test_an_image_that_is_not_finite_spoils_no_other():
    images = np.ones((8, 8, 8, 16), np.float32)
    images[3] = np.nan
    for stride in (1, 2):
        found = jax.jit(functools.partial(convolve, stride=stride))(
            images, jnp.ones((3, 3, 16, 16))
        )
        assert np.isfinite(found).all((1, 2, 3)).tolist() == [i != 3 for i in range(8)]


def test_no_images_give_a_gradient_of_zero():
    gradient = jax.grad(lambda kernel: convolve(jnp.ones((0, 4, 4, 2)), kernel).sum())
    assert not jax.jit(gradient)(jnp.ones((3, 3, 2, 2))).any()


def test_without_a_build_the_answer_is_the_same(monkeypatch, normal):
    arguments = normal(2, 5, 5, 3), normal(3, 3, 3, 4)
    compiled = jax.jit(lambda *x: convolve(*x))(*arguments)
    monkeypatch.setattr(native, "available", tuple)
    lowered = jax.jit(lambda *x: convolve(*x)).lower(*arguments)
    assert "metaprox_" not in lowered.as_text()
    np.testing.assert_allclose(lowered.compile()(*arguments), compiled, atol=1e-5)


def test_bfloat16_rounds_only_on_a_processor_that_gains_by_it(monkeypatch, normal):
    images, key = normal(4, 8, 8, 16), jax.random.key(0)
    params = models.conv4((16, 16)).init(key, images)

    def features(dtype):
        apply = models.conv4((16, 16), dtype=dtype).apply
        return jax.jit(lambda p: apply(p, key, images, train=True).value)(params)

    exact = features(None)
    if native.available()[0].has_pairs:
        assert 1e-4 < np.linalg.norm(features("bfloat16") - exact) / np.linalg.norm(exact) < 0.03
    others = tuple(build for build in native.available() if not build.has_pairs)
    monkeypatch.setattr(native, "available", lambda: others)
    np.testing.assert_allclose(features("bfloat16"), exact, atol=1e-4)
