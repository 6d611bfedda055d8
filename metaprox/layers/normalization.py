"""Batch normalisation with statistics from chosen rows."""

import math

import jax
import jax.numpy as jnp


def normalize(
    inputs: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    *,
    context: jax.Array | None = None,
    epsilon: float = 1e-3,
) -> jax.Array:
    """Returns `scale (x − mean) / sqrt(variance + epsilon) + offset` for each channel."""
    x = inputs.astype(jnp.promote_types(inputs.dtype, jnp.float32))
    x = x.reshape(len(x), -1, x.shape[-1])
    rows = jnp.ones(len(x), x.dtype) if context is None else context.astype(x.dtype)
    weights = (rows / (jnp.maximum(rows.sum(), 1) * math.prod(inputs.shape[1:-1])))[:, None]
    centred = x - (weights * x.sum(1)).sum(0)
    variance = (weights * jnp.square(centred).sum(1)).sum(0)
    outputs = centred * (scale * jax.lax.rsqrt(variance + epsilon)) + offset
    return outputs.reshape(inputs.shape).astype(inputs.dtype)
