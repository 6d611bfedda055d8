import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprox.core.linear_systems import solve_symmetric, whitener

CASES = {
    "solve": (lambda a: solve_symmetric(a, a[0] ** 2), lambda a: jnp.linalg.solve(a, a[0] ** 2)),
    "whitener": (whitener, lambda a: jnp.linalg.inv(jnp.linalg.cholesky(a))),
}


@pytest.mark.parametrize("case", CASES)
def test_a_batch_equals_jaxs_own_to_second_order_without_a_batched_call(case):
    def derivatives(function):
        def scalar(x):
            return jnp.sum(jnp.sin(function(x @ x.T + jnp.eye(3))))

        return jax.jit(jax.vmap(lambda x: (scalar(x), jax.grad(scalar)(x), jax.hessian(scalar)(x))))

    roots = np.random.default_rng(0).normal(size=(7, 3, 3)).astype(np.float32)
    ours, theirs = map(derivatives, CASES[case])
    for found, expected in zip(ours(roots), theirs(roots), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    calls = [line for line in ours.lower(roots).as_text().splitlines() if "@lapack" in line]
    assert calls and not any("tensor<7x" in line for line in calls)
