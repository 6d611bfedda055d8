import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprox.layers import max_pool, normalize
from metaprox.layers.normalization import normalize_and_pool

CONTEXT = np.array([True, False, True, True, False])


def plain(inputs, scale, offset, context=None):
    rows = inputs if context is None else inputs[np.flatnonzero(context)]
    rows = rows.reshape(-1, rows.shape[-1])
    return scale * (inputs - rows.mean(0)) / jnp.sqrt(rows.var(0) + 1e-3) + offset


@pytest.mark.parametrize(("shape", "context"), [((5, 3), None), ((5, 2, 3, 3), CONTEXT)])
def test_equals_the_definition_to_second_order(assert_same_to_second_order, normal, shape, context):
    assert_same_to_second_order(
        functools.partial(normalize, context=context),
        functools.partial(plain, context=context),
        normal(*shape) + 1,
        normal(3),
        normal(3),
    )


def test_pooling_first_changes_nothing_even_for_negative_scales(
    assert_same_to_second_order, normal
):
    assert_same_to_second_order(
        functools.partial(normalize_and_pool, context=CONTEXT),
        lambda *arguments: max_pool(plain(*arguments, CONTEXT)),
        normal(5, 3, 4, 2),
        np.float32([1.5, -0.5]),
        normal(2),
    )


def test_other_rows_leave_the_context_rows_alone(normal):
    apply = jax.jit(lambda x: normalize(x, jnp.ones(3), jnp.zeros(3), context=CONTEXT)[CONTEXT])
    inputs = normal(5, 3)
    np.testing.assert_array_equal(apply(inputs), apply(np.where(CONTEXT[:, None], inputs, 1e30)))


@pytest.mark.parametrize("rows", [0, 5])
def test_constant_channels_and_empty_contexts_stay_finite(rows):
    def total(inputs):
        return normalize(inputs, jnp.ones(1), jnp.zeros(1), context=np.arange(5) < rows).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(jnp.full((5, 1), 1234.567))
    assert np.isfinite(value) and np.isfinite(gradient).all()


def test_bfloat16_has_float32_statistics(normal):
    inputs = jnp.bfloat16(normal(2000, 2) + 20)
    found = jax.jit(normalize)(inputs, jnp.ones(2), jnp.zeros(2))
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(found), plain(np.float32(inputs), 1, 0), atol=0.02)
