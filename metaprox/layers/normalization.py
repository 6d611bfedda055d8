"""Batch normalisation with statistics from chosen rows."""

import jax
import jax.numpy as jnp
from jax import lax

from metaprox.layers.fusion import materialize
from metaprox.layers.pooling import max_pool


def normalize(
    inputs: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    *,
    context: jax.Array | None = None,
    epsilon: float = 1e-3,
) -> jax.Array:
    """Returns `scale (x − mean) / √(variance + epsilon) + offset`, channel by channel.

    There are no running averages. The statistics are computed in at least float32.

    Args:
        inputs: `[n, ..., c]`.
        scale: `[c]`.
        offset: `[c]`.
        context: `[n]` booleans that mark the rows to take statistics from; `None` means all.
        epsilon: Keeps a constant channel finite.
    """
    slope, intercept = _affine_map(inputs, scale, offset, context, epsilon)
    return (inputs * slope + intercept).astype(inputs.dtype)


def normalize_and_pool(
    inputs: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    *,
    context: jax.Array | None = None,
    epsilon: float = 1e-3,
    padding: str = "SAME",
) -> jax.Array:
    """`max_pool(normalize(...))` for images `[n, h, w, c]`, in fewer passes over them.

    Normalising keeps or reverses the order within a channel, so the winners can be chosen first
    and only that quarter of the values normalised.
    """
    slope, intercept = _affine_map(inputs, scale, offset, context, epsilon)
    sign = jnp.where(scale < 0, -1, 1)
    winners = max_pool(inputs * sign, padding=padding)
    return (winners * (sign * slope) + intercept).astype(inputs.dtype)


def _affine_map(
    inputs: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    context: jax.Array | None,
    epsilon: float,
) -> tuple[jax.Array, jax.Array]:
    values = inputs.astype(jnp.promote_types(inputs.dtype, jnp.float32))
    values = values.reshape(len(values), -1, values.shape[-1])

    def average(terms: jax.Array) -> jax.Array:
        if context is None:
            return terms.mean((0, 1))
        count = jnp.maximum(context.sum(), 1) * terms.shape[1]
        return jnp.where(context[:, None], terms.sum(1), 0).sum(0) / count

    mean = average(values)
    variance = jnp.maximum(average(values * values) - mean * mean, 0)
    slope = materialize(scale * lax.rsqrt(variance + epsilon))
    return slope, materialize(offset - mean * slope)
