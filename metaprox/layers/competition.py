"""Local winner-takes-all (LWTA) activations and the KL divergence of their winners.

With `c` channels and block size `J` there are `B = c / J` blocks. Block `b` holds the channels
`b, b + B, b + 2B, ...`, so that rivals are compared as contiguous slices.
"""

import math

import jax
import jax.numpy as jnp

from metaprox.errors import InputError
from metaprox.layers import noise


def lwta(inputs: jax.Array, *, block_size: int = 2) -> jax.Array:
    """Keeps the largest unit of each block of `inputs` `[n, ..., c]` and zeroes the others."""
    blocks = _blocks(inputs, block_size)
    return jnp.where(_is_winner(blocks), blocks, 0).reshape(inputs.shape)


def stochastic_lwta(
    key: jax.Array,
    inputs: jax.Array,
    *,
    block_size: int = 2,
    temperature: float | jax.Array = 0.67,
    train: bool,
) -> jax.Array:
    """Multiplies `inputs` `[n, ..., c]` by winners drawn from the softmax of each block."""
    blocks = _blocks(inputs, block_size)
    if train:
        winners = _relaxed_winners(key, blocks, temperature)
    else:
        winners = _is_winner(blocks + _gumbel(key, blocks.shape[1:], blocks.dtype))
    return (blocks * winners).reshape(inputs.shape).astype(inputs.dtype)


def winner_kl(inputs: jax.Array, *, block_size: int = 2) -> jax.Array:
    """KL(softmax(block) ‖ uniform) `= Σⱼ qⱼ log(J qⱼ)`, summed over each row's blocks: `[n]`."""
    log_posterior = jax.nn.log_softmax(_blocks(inputs, block_size), axis=-2)
    terms = jnp.exp(log_posterior) * (log_posterior + math.log(block_size))
    return terms.reshape(len(inputs), -1).sum(1)


def sampled_winner_kl(
    key: jax.Array,
    inputs: jax.Array,
    *,
    block_size: int = 2,
    temperature: float | jax.Array = 0.67,
) -> jax.Array:
    """The one-sample estimate `Σⱼ ξⱼ log(J qⱼ)` of `winner_kl`: `[n]`."""
    blocks = _blocks(inputs, block_size)
    log_ratio = jax.nn.log_softmax(blocks, axis=-2) + math.log(block_size)
    return (_relaxed_winners(key, blocks, temperature) * log_ratio).reshape(len(inputs), -1).sum(1)


def _blocks(inputs, block_size):
    channels = inputs.shape[-1]
    if block_size < 1 or channels % block_size:
        raise InputError(f"{channels} units cannot compete in blocks of {block_size}.")
    return inputs.reshape(*inputs.shape[:-1], block_size, -1)


def _is_winner(scores):
    return jax.nn.one_hot(scores.argmax(-2), scores.shape[-2], dtype=bool, axis=-2)


def _gumbel(key, shape, dtype):
    return -jnp.log(-jnp.log(noise.uniform(key, shape, dtype)))


def _relaxed_winners(key, blocks, temperature):
    return jax.nn.softmax((blocks + _gumbel(key, blocks.shape, blocks.dtype)) / temperature, -2)
