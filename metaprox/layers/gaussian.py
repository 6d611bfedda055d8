"""Factorised Gaussian weights: samples and KL divergences."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from metaprox.layers import noise


@jax.custom_jvp
def softplus(rho: jax.Array) -> jax.Array:
    """log(1 + exp ρ), the standard deviation of a weight, at under half the cost of `jax.nn`'s."""
    if rho.dtype != jnp.float32:
        return jax.nn.softplus(rho)
    # log(1 + e) = 2 artanh(z) for z = e / (2 + e) ≤ ⅓, where seven terms exhaust float32.
    small = jnp.exp(-jnp.abs(rho))
    z = small / (2 + small)
    series = jnp.zeros_like(z)
    for power in range(13, 0, -2):
        series = series * jnp.square(z) + 1 / power
    return jnp.maximum(rho, 0) + 2 * z * series


softplus.defjvps(lambda tangent, _, rho: tangent * jax.nn.sigmoid(rho))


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
