"""Batch normalisation with statistics from chosen rows."""

import jax
import jax.numpy as jnp
from jax import lax

from metaprox.layers import rows
from metaprox.layers.kernels import materialize
from metaprox.layers.pooling import max_pool

Moments = tuple[jax.Array, jax.Array]  # Each channel's mean and variance.


def normalize(
    inputs: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    *,
    context: jax.Array | None = None,
    moments: Moments | None = None,
    epsilon: float = 1e-3,
) -> jax.Array:
    """Returns `scale (x − mean) / √(variance + epsilon) + offset`, channel by channel.

    The statistics are computed in at least float32.

    Args:
        inputs: `[n, ..., c]`.
        scale: `[c]`.
        offset: `[c]`.
        context: `[n]` booleans that mark the rows to take statistics from; `None` means all.
        moments: A mean and a variance, each `[c]`, to use instead.
        epsilon: Keeps a constant channel finite.
    """
    slope, intercept = _affine_map(moments or moments_of(inputs, context), scale, offset, epsilon)
    return (inputs * slope + intercept).astype(inputs.dtype)


def normalize_and_pool(
    inputs: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    *,
    context: jax.Array | None = None,
    moments: Moments | None = None,
    epsilon: float = 1e-3,
    padding: str = "SAME",
) -> jax.Array:
    """`max_pool(normalize(...))` for images `[n, h, w, c]`, in fewer passes over them.

    Normalising keeps or reverses the order within a channel, so the winners can be chosen first
    and only that quarter of the values normalised.
    """
    slope, intercept = _affine_map(moments or moments_of(inputs, context), scale, offset, epsilon)
    sign = jnp.where(scale < 0, -1, 1)
    winners = max_pool(inputs * sign, padding=padding)
    return (winners * (sign * slope) + intercept).astype(inputs.dtype)


def moments_of(inputs: jax.Array, context: jax.Array | None) -> Moments:
    """The moments of the `context` rows of `inputs` `[n, ..., c]`."""
    values = inputs.astype(jnp.promote_types(inputs.dtype, jnp.float32))
    values = values.reshape(len(values), -1, values.shape[-1])

    def total(terms: jax.Array) -> jax.Array:
        return (
            terms.sum((0, 1))
            if context is None
            else jnp.where(context[:, None], terms.sum(1), 0).sum(0)
        )

    count = (len(values) if context is None else context.sum()) * values.shape[1]
    mean, square = rows.mean(jnp.stack([total(values), total(values * values)]), count)
    return mean, jnp.maximum(square - mean * mean, 0)


def _affine_map(
    moments: Moments, scale: jax.Array, offset: jax.Array, epsilon: float
) -> tuple[jax.Array, jax.Array]:
    mean, variance = moments
    slope = materialize(scale * lax.rsqrt(variance + epsilon))
    return slope, materialize(offset - mean * slope)
