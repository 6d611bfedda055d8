"""Sampling without replacement, at a cost that does not depend on the population."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from metaprox.switches import is_on


def distinct(key: jax.Array, population: ArrayLike, count: int) -> jax.Array:
    """`count` different integers below each `population` `[...]`, in random order: `[..., count]`.

    `population` may be traced. Where it is below `count`, the entries past it are repeats.
    """
    population = jnp.asarray(population)[..., None]
    places = jnp.arange(count)
    # Draw i is a rank among what draws 0..i-1 left over; undoing that, last first, gives indices.
    shape = (*population.shape[:-1], count)
    ranks = jax.random.randint(key, shape, 0, jnp.maximum(population - places, 1), jnp.int32)
    if count > 1:
        ranks = (_decode_by_halves if is_on("loop_free") else _decode_in_turn)(ranks)
    return jnp.minimum(ranks, population - 1)


def _decode_in_turn(ranks: jax.Array) -> jax.Array:
    places = jnp.arange(ranks.shape[-1])

    def skip_over(ranks: jax.Array, place: jax.Array) -> tuple[jax.Array, None]:
        return ranks + ((places > place) & (ranks >= ranks[..., place, None])), None

    return jax.lax.scan(skip_over, ranks, places[:-1], reverse=True)[0]


def _decode_by_halves(ranks: jax.Array) -> jax.Array:
    """The same in log₂ `count` passes. In each, runs of draws skip over the run before them."""
    *rest, count = ranks.shape
    levels = (count - 1).bit_length()
    ranks = jnp.pad(ranks, [(0, 0)] * len(rest) + [(0, 2**levels - count)])
    for level in range(levels):
        earlier, later = jnp.unstack(ranks.reshape(*rest, -1, 2, 2**level), axis=-2)
        free_below = earlier - jnp.sum(earlier[..., None, :] < earlier[..., None], -1)
        later += jnp.sum(free_below[..., None, :] <= later[..., None], -1)
        ranks = jnp.stack([earlier, later], -2)
    return ranks.reshape(*rest, -1)[..., :count]
