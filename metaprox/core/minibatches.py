"""Minibatches from repeated reshuffles of a task's rows."""

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch


def minibatch(
    batch: Batch, key: jax.Array, step: jax.Array, *, size: int | None, balanced: bool = False
) -> Batch:
    """The `step`-th run of `size` rows in an endless sequence of shuffles of the real rows.

    A minibatch may straddle two shuffles. A task with at most `size` real rows, or any task if
    `size` is `None`, is used whole. A `balanced` shuffle deals one row of every class, then a second
    of every class, and so on.
    """
    rows = len(batch.mask)
    if size is None or size >= rows:
        return batch
    real = jnp.maximum(batch.mask.sum(), 1)
    start = step * jnp.minimum(size, real)
    first_pass, offset = jnp.divmod(start, real)

    def shuffle(number: jax.Array) -> jax.Array:
        scores = jax.random.uniform(jax.random.fold_in(key, number), (rows,))
        order = jnp.argsort(jnp.where(batch.mask, scores, jnp.inf))
        if not (balanced and batch.categorical):
            return order
        labels = batch.targets[order]
        rounds = jnp.sum(labels.cumsum(0), axis=1, where=labels)
        return order[jnp.argsort(jnp.where(batch.mask[order], rounds, rows + 1))]

    shuffles = jax.vmap(shuffle)(first_pass + jnp.arange(2))
    positions = offset + jnp.arange(size)
    chosen = shuffles[jnp.minimum(positions // real, 1), positions % real]
    return Batch(
        inputs=batch.inputs[chosen],
        targets=batch.targets[chosen],
        mask=batch.mask[chosen] & (jnp.arange(size) < real),
    )
