"""Bulk noise from a counter-based hash, which costs a fraction of Threefry on a CPU.

Element `i` of a uniform, Gumbel or logistic draw, in row-major order, depends only on the key and
`i`. So a draw with more rows begins with the draw with fewer, and `part` k of a longer
draw can be made alone.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from metaprox.layers.kernels import materialize, reshape


def uniform(
    key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike, part: ArrayLike = 0
) -> jax.Array:
    """Draws from 2²³ evenly spaced values strictly inside (0, 1), in at least float32."""
    first, second = jnp.uint32(0x9E3779B9), jnp.uint32(0x7F4A7C15)
    for word in jax.random.key_data(key):
        first = _mix(first ^ word)
        second = _mix(second + first)
    counter = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    first += jnp.uint32(part) * jnp.uint32(math.prod(shape))
    bits = _mix(_mix(counter + first) ^ second)
    cells = (bits >> 9).astype(jnp.int32).astype(jnp.promote_types(dtype, jnp.float32))
    return (cells + 0.5) * 2.0**-23


def normal(key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    """Draws standard normal values by the Box-Muller transform, in at least float32."""
    count = math.prod(shape)
    radial, turns = materialize(uniform(key, (2, -(-count // 2)), dtype))
    radius = materialize(jnp.sqrt(-2 * jnp.log(radial)))
    pairs = materialize(radius * _cosine(turns - jnp.array([[0.0], [0.25]], turns.dtype)))
    return materialize(pairs.ravel()[:count].reshape(shape))


def gumbel(
    key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike, part: ArrayLike = 0
) -> jax.Array:
    """Draws standard Gumbel values, in at least float32."""
    return materialize(-jnp.log(-jnp.log(uniform(key, shape, dtype, part))))


def logistic(
    key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike, part: ArrayLike = 0
) -> jax.Array:
    """Draws standard logistic values, in at least float32."""
    values = uniform(key, (math.prod(shape),), dtype, part)  # A short last axis is slow.
    return reshape(jnp.log(values / (1 - values)), shape)


def _cosine(turns: jax.Array) -> jax.Array:
    """cos(2π turns) to 1e-6. Unlike `jnp.cos`, a series vectorises on a CPU."""
    angle = 2 * math.pi * (0.25 - jnp.abs(turns - jnp.floor(turns + 0.5)))
    series = jnp.ones_like(angle)
    for power in range(11, 1, -2):
        series = 1 - series * jnp.square(angle) * (1 / (power * (power - 1)))
    return angle * series


def _mix(word: jax.Array) -> jax.Array:
    """A bijection of 32-bit words, with the constants of Chris Wellons's `lowbias32`."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * jnp.uint32(0x846CA68B)
    return word ^ (word >> 16)
