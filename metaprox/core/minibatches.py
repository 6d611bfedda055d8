"""Minibatches from repeated reshuffles of a task's rows."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch
from metaprox.switches import is_on


def minibatches(
    batch: Batch, key: jax.Array, *, steps: int, size: int | None, balanced: bool = False
) -> Callable[[jax.Array], Batch]:
    """From a step to its run of `size` rows in a sequence of shuffles of the real rows.

    A minibatch may straddle two shuffles. A task with at most `size` real rows, or any task if
    `size` is `None`, is used whole. A `balanced` shuffle deals one row of every class, then a
    second of every class, and so on.
    """
    if size is None or size >= (rows := len(batch.mask)):
        return lambda step: batch
    batch = jax.tree.map(jnp.asarray, batch)  # NumPy arrays take no traced indices.
    real = jnp.maximum(batch.mask.sum(), 1)
    taken = jnp.minimum(size, real)

    def shuffle(number: jax.Array) -> jax.Array:
        scores = jax.random.uniform(jax.random.fold_in(key, number), (rows,))
        order = jnp.argsort(jnp.where(batch.mask, scores, jnp.inf))
        if balanced and batch.categorical:
            labels = batch.targets[order]
            rounds = jnp.sum(labels.cumsum(0), axis=1, where=labels)
            order = order[jnp.argsort(jnp.where(batch.mask[order], rounds, rows + 1))]
        return order

    def append(number: jax.Array, sequence: jax.Array) -> jax.Array:
        # Padding sorts last, where the next shuffle overwrites it.
        return jax.lax.dynamic_update_slice(sequence, shuffle(number), (number * real,))

    if is_on("loop_free"):  # No task needs more shuffles than steps.
        numbers, places = jnp.divmod(jnp.arange((steps + 1) * size), real)
        sequence = jax.vmap(shuffle)(jnp.arange(steps + 1))[jnp.minimum(numbers, steps), places]
    else:
        blank = jnp.zeros(steps * size + rows, int)
        sequence = jax.lax.fori_loop(0, -(-steps * taken // real), append, blank)

    def at(step: jax.Array) -> Batch:
        chosen = jax.lax.dynamic_slice(sequence, (step * taken,), (size,))
        rows = jax.tree.map(lambda x: x[chosen], batch)
        return dataclasses.replace(rows, mask=rows.mask & (jnp.arange(size) < real))

    return at
