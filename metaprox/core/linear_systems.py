"""Symmetric linear systems, which under `vmap` a CPU takes one by one.

JAX 0.10 would hand parts of a batch to other threads and wait for them, for ever if those are doing
the same.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp


def solve_symmetric(matrix: jax.Array, targets: jax.Array) -> jax.Array:
    """`matrix⁻¹ targets`, for a symmetric `matrix` `[n, n]` and `targets` `[n]` or `[n, d]`."""
    solve = functools.partial(_in_turn(jnp.linalg.solve), jax.lax.stop_gradient(matrix))
    return jax.lax.custom_linear_solve(
        lambda x: matrix @ x, targets, lambda _, x: solve(x), symmetric=True
    )


@jax.custom_jvp
def whitener(matrix: jax.Array) -> jax.Array:
    """W = L⁻¹, where LLᵀ is the positive definite `matrix` `[n, n]` and L is lower triangular."""

    def invert_factor(matrix: jax.Array) -> jax.Array:
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)

    return _in_turn(invert_factor)(matrix)


@whitener.defjvp
def _whitener_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # dW = −Φ(W dA Wᵀ) W, where Φ keeps the lower triangle and half of the diagonal.
    root, (change,) = whitener(*primals), tangents
    whitened = root @ (0.5 * (change + change.T)) @ root.T
    return root, -(jnp.tril(whitened) - 0.5 * jnp.diag(jnp.diag(whitened))) @ root


def _in_turn(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    on_cpu = jax.default_backend() == "cpu"
    return jax.custom_batching.sequential_vmap(function) if on_cpu else function
