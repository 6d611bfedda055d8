"""Symmetric linear systems, solved in a way that is safe on every core of a CPU at once."""

import jax
import jax.numpy as jnp


def solve_symmetric(matrix: jax.Array, targets: jax.Array) -> jax.Array:
    """`matrix⁻¹ targets`, for a symmetric `matrix` `[n, n]` and `targets` `[n]` or `[n, d]`.

    Under `vmap`, a CPU takes the systems one by one. JAX 0.10 would hand parts of a batch to other
    threads and wait for them, for ever if those are devices that do the same.
    """
    if jax.default_backend() != "cpu":
        return jnp.linalg.solve(matrix, targets)
    in_turn, fixed = (
        jax.custom_batching.sequential_vmap(jnp.linalg.solve),
        jax.lax.stop_gradient(matrix),
    )
    return jax.lax.custom_linear_solve(
        lambda x: matrix @ x, targets, lambda _, x: in_turn(fixed, x), symmetric=True
    )
