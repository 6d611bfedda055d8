"""Penalties on the distance d = params − anchor, taken over the whole parameter vector.

All carry the factor ½, so that a strength λ gives the (λ/2)‖d‖ₚ^q of the paper.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from metaprox.core.types import PyTree, Scalar

Regularizer = Callable[[PyTree, PyTree], jax.Array]


def squared_l2(params: PyTree, anchor: PyTree) -> jax.Array:
    """½‖d‖²."""
    return 0.5 * jnp.asarray(optax.tree.norm(optax.tree.sub(params, anchor), squared=True))


def l21(params: PyTree, anchor: PyTree) -> jax.Array:
    """½‖d‖, whose mean over tasks is the ℓ2,1 norm: a distant task pulls no harder than a near one.

    At d = 0, where every inner solve starts, the gradient is the subgradient 0.
    """
    return 0.5 * _power(2 * squared_l2(params, anchor), 0.5)


def log_l21(params: PyTree, anchor: PyTree) -> jax.Array:
    """½ log(1 + ‖d‖²), the smooth surrogate of `l21`. Its gradient is d / (1 + ‖d‖²)."""
    return 0.5 * jnp.log1p(2 * squared_l2(params, anchor))


def lp_norm(*, p: Scalar, q: Scalar) -> Regularizer:
    """The regulariser ½‖d‖ₚ^q, with subgradient 0 wherever it has no derivative."""

    def regularizer(params: PyTree, anchor: PyTree) -> jax.Array:
        powers = jax.tree.map(lambda a, b: _power(jnp.abs(a - b), p), params, anchor)
        return 0.5 * _power(jnp.asarray(optax.tree.sum(powers)), q / p)

    return regularizer


def _power(base: jax.Array, exponent: Scalar) -> jax.Array:
    # The inner `where` keeps the infinite slope at 0 out of the backward pass.
    at_zero = base == 0
    return jnp.where(at_zero, 0, jnp.where(at_zero, 1, base) ** exponent)
