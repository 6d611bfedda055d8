"""A model's loss on the rows of a task."""

import dataclasses

import jax
import jax.numpy as jnp

from metaprox.core.inputs import joined, row_count
from metaprox.core.types import Batch, Episode, Model, Output, PyTree, Scalar


def apply_in_context(
    model: Model,
    params: PyTree,
    key: jax.Array,
    inputs: PyTree,
    context: Batch,
    *,
    train: bool,
) -> Output:
    """Applies `model` to `inputs` `[n, ...]`, normalised by the statistics of `context` alone."""
    marked = jnp.concatenate([context.mask, jnp.zeros(row_count(inputs), bool)])
    output = model.apply(params, key, joined(context.inputs, inputs), train=train, context=marked)
    return rows_from(output, len(context.mask))


def rows_from(output: Output, start: int) -> Output:
    """`output` without its first `start` rows."""
    offsets = jnp.broadcast_to(output.penalty_offsets, len(output.value))
    return dataclasses.replace(output, value=output.value[start:], penalty_offsets=offsets[start:])


def penalty_on(output: Output, rows: Batch) -> Scalar:
    """The penalty of the `rows` that `rows_from` left, rather than that of the context rows."""
    return output.penalty + rows.mean(jnp.asarray(output.penalty_offsets))


def batch_loss(model: Model, params: PyTree, key: jax.Array, batch: Batch) -> jax.Array:
    """The mean loss over the real rows of `batch`, plus the model's penalty.

    For a stochastic model this is the negative evidence lower bound. A model's own `objective`
    takes its place.
    """
    if model.objective:
        return model.objective(params, key, batch)
    output = model.apply(params, key, batch.inputs, train=True, context=batch.mask)
    return batch.mean(model.row_losses(output.value, batch)) + output.penalty


def query_loss(model: Model, params: PyTree, key: jax.Array, episode: Episode) -> jax.Array:
    """`batch_loss` on the queries, normalised by the support set as they will be at test time."""
    query = episode.query
    if model.objective:
        return model.objective(params, key, query)
    output = apply_in_context(model, params, key, query.inputs, episode.support, train=True)
    return query.mean(model.row_losses(output.value, query)) + penalty_on(output, query)
