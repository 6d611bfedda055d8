"""Factorised Gaussian weights: samples and KL divergences."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from metaprox.layers import noise


def sample_gaussian(key: jax.Array, mean: jax.Array, std: ArrayLike) -> jax.Array:
    """Draws `mean + std ε` with ε ~ N(0, 1), so that gradients reach `mean` and `std`."""
    shape = jnp.broadcast_shapes(jnp.shape(mean), jnp.shape(std))
    dtype = jnp.result_type(mean, std)
    return mean + std * noise.normal(key, shape, dtype).astype(dtype)


def gaussian_kl(
    mean: jax.Array, std: ArrayLike, prior_mean: ArrayLike = 0.0, prior_std: ArrayLike = 1.0
) -> jax.Array:
    """KL(N(mean, std²) ‖ N(prior_mean, prior_std²)), summed over all elements."""
    ratio = _widen(std) / prior_std
    distance = (_widen(mean) - prior_mean) / prior_std
    return jnp.sum(0.5 * (jnp.square(distance) + jnp.square(ratio) - 1) - jnp.log(ratio))


def sampled_gaussian_kl(sample: jax.Array, mean: jax.Array, std: ArrayLike) -> jax.Array:
    """The one-sample estimate `log q(sample) − log p(sample)` of `gaussian_kl(mean, std)`."""
    sample, std = _widen(sample), _widen(std)
    standardised = (sample - mean) / std
    return jnp.sum(0.5 * (jnp.square(sample) - jnp.square(standardised)) - jnp.log(std))


def _widen(values: ArrayLike) -> jax.Array:
    return jnp.asarray(values, jnp.promote_types(jnp.result_type(values), jnp.float32))
