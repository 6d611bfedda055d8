import jax
import numpy as np
import pytest


def _derivatives(function, arguments):
    """The value, the gradient, and a Hessian-vector product taken both ways, of a scalar of it."""

    def scalar(arguments):
        outputs = function(*arguments)
        weights = np.random.default_rng(1).normal(size=outputs.shape).astype(outputs.dtype)
        return (weights * outputs + 0.1 * outputs**2).sum()

    rng = np.random.default_rng(2)
    direction = tuple(rng.normal(size=x.shape).astype(x.dtype) for x in arguments)
    gradient, forward = jax.jvp(jax.grad(scalar), (arguments,), (direction,))
    (reverse,) = jax.vjp(jax.grad(scalar), arguments)[1](direction)
    return function(*arguments), gradient, forward, reverse


@pytest.fixture
def assert_same_to_second_order():
    def check(function, reference, *arguments, tolerance=2e-5):
        both = jax.jit(lambda xs: (_derivatives(function, xs), _derivatives(reference, xs)))
        found, expected = both(arguments)
        for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            assert a.dtype == b.dtype
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max())

    return check


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.normal(size=shape).astype(np.float32)
