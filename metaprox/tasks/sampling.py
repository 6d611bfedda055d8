"""Sampling without replacement, at a cost that does not depend on the population."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def distinct(key: jax.Array, population: ArrayLike, count: int) -> jax.Array:
    """`count` different integers below each `population` `[...]`, in random order: `[..., count]`.

    `population` may be traced. Where it is below `count`, the entries past it are repeats.
    """
    population = jnp.asarray(population)[..., None]
    places = jnp.arange(count)
    # Draw i is a rank among what draws 0..i-1 left over; undoing that, last first, gives indices.
    shape = (*population.shape[:-1], count)
    ranks = jax.random.randint(key, shape, 0, jnp.maximum(population - places, 1), jnp.int32)

    def skip_over(ranks: jax.Array, place: jax.Array) -> tuple[jax.Array, None]:
        return ranks + ((places > place) & (ranks >= ranks[..., place, None])), None

    if count > 1:
        ranks, _ = jax.lax.scan(skip_over, ranks, places[:-1], reverse=True)
    return jnp.minimum(ranks, population - 1)
