"""Local winner-takes-all (LWTA) activations, and the KL divergence of their winners.

With `c` channels and block size `J` there are `B = c / J` blocks. Block `b` holds the channels
`b, b + B, b + 2B, ...`, so that rivals are compared as contiguous slices.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from metaprox.errors import InputError
from metaprox.layers import noise, rows
from metaprox.layers.kernels import materialize, reshape


def lwta(inputs: jax.Array, *, block_size: int = 2) -> jax.Array:
    """Keeps the largest unit of each block of `inputs` `[n, ..., c]`, and zeroes the others.

    Block `b` holds every `c / block_size`-th channel from `b`. The first of equal units wins.
    """
    blocks = _blocks(inputs, block_size)
    return _join(jnp.where(_is_largest(blocks), blocks, 0), inputs)


def stochastic_lwta(
    key: jax.Array,
    inputs: jax.Array,
    *,
    block_size: int = 2,
    temperature: float | jax.Array = 0.67,
    train: bool,
) -> jax.Array:
    """Multiplies each block x by a winner ξ drawn from the posterior q = softmax(x).

    Args:
        key: Drives the draw.
        inputs: `[n, ..., c]`, in blocks as for `lwta`.
        block_size: J, the number of units that compete.
        temperature: τ of the relaxation.
        train: If true, ξ = softmax((x + g) / τ), with Gumbel noise g for every row; appending
            rows leaves the earlier rows' noise as it was. If false, ξ is an exact one-hot sample
            and all rows share g, so that no row's output depends on its place in the batch.
    """
    blocks = _blocks(inputs, block_size)
    if train:
        return _join(blocks * _relaxed_winners(key, blocks, temperature), inputs)
    wins = _is_largest(blocks + _perturbation(key, blocks.shape[1:], blocks.dtype))
    return _join(jnp.where(wins, blocks, 0), inputs)


def winner_kl(inputs: jax.Array, *, block_size: int = 2) -> jax.Array:
    """KL(q ‖ uniform) = Σⱼ qⱼ log(J qⱼ), summed over the blocks of each row: `[n]`."""
    log_posterior = _log_softmax(_blocks(inputs, block_size))
    return _row_sums(jnp.exp(log_posterior) * (log_posterior + math.log(block_size)))


def sampled_winner_kl(
    key: jax.Array,
    inputs: jax.Array,
    *,
    block_size: int = 2,
    temperature: float | jax.Array = 0.67,
) -> jax.Array:
    """The one-sample estimate Σⱼ ξⱼ log(J qⱼ) of `winner_kl`: `[n]`.

    ξ is the relaxed winner that `stochastic_lwta` draws from the same key in training.
    """
    blocks = _blocks(inputs, block_size)
    log_ratio = _log_softmax(blocks) + math.log(block_size)
    return _row_sums(_relaxed_winners(key, blocks, temperature) * log_ratio)


def _blocks(inputs: jax.Array, block_size: int) -> jax.Array:
    """`inputs` as `[n, ..., J, B]`, in at least float32."""
    *rest, channels = inputs.shape
    if block_size < 1 or channels % block_size:
        raise InputError(f"{channels} units cannot compete in blocks of {block_size}.")
    blocks = reshape(inputs, (*rest, block_size, channels // block_size))
    return blocks.astype(jnp.promote_types(inputs.dtype, jnp.float32))


def _join(blocks: jax.Array, inputs: jax.Array) -> jax.Array:
    return reshape(blocks.astype(inputs.dtype), inputs.shape)


def _row_sums(terms: jax.Array) -> jax.Array:
    return terms.sum(range(1, terms.ndim))


def _is_largest(scores: jax.Array) -> jax.Array:
    units = jnp.arange(scores.shape[-2])[:, None]
    loses = jnp.zeros(scores.shape, bool)
    for index, rival in enumerate(jnp.split(scores, len(units), axis=-2)):
        loses |= jnp.where(index < units, rival >= scores, rival > scores)
    return ~loses


def _perturbation(
    key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike, part: ArrayLike = 0
) -> jax.Array:
    """Gumbel noise `[..., J, B]`, up to a shift of each block, which no softmax notices."""
    if shape[-2] != 2:
        return noise.gumbel(key, shape, dtype, part)
    # Two Gumbel variables differ by a logistic one, which costs one logarithm instead of four.
    return _split_evenly(noise.logistic(key, (*shape[:-2], 1, shape[-1]), dtype, part))


def _split_evenly(difference: jax.Array) -> jax.Array:
    """The pairs `[..., 2, B]` that sum to zero and differ by `difference` `[..., 1, B]`."""
    return difference * jnp.array([[0.5], [-0.5]], difference.dtype)


def _relaxed_winners(
    key: jax.Array, blocks: jax.Array, temperature: float | jax.Array
) -> jax.Array:
    drawn = _perturbation(key, blocks.shape, blocks.dtype, rows.device_index())
    scores = (blocks + drawn) * (1 / temperature)
    return _pair_softmax(scores) if blocks.shape[-2] == 2 else jax.nn.softmax(scores, axis=-2)


@jax.custom_jvp
def _pair_softmax(pairs: jax.Array) -> jax.Array:
    # σ(±d) = (1 ± tanh(d / 2)) / 2, so one tanh serves both units.
    lead = materialize(jnp.tanh(0.5 * (pairs[..., :1, :] - pairs[..., 1:, :])))
    return 0.5 + _split_evenly(lead)


# Written with a flip, the backward pass is one loop, where slices would pad and reduce.
_pair_softmax.defjvps(lambda tangent, shares, _: shares * (1 - shares) * _margins(tangent))


def _log_softmax(blocks: jax.Array) -> jax.Array:
    if blocks.shape[-2] == 2:
        return jax.nn.log_sigmoid(_margins(blocks))
    return jax.nn.log_softmax(blocks, axis=-2)


def _margins(pairs: jax.Array) -> jax.Array:
    """Each unit minus its one rival. A softmax of two is the sigmoid of this, with no reduction."""
    return pairs - jnp.flip(pairs, -2)
