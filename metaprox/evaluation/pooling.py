"""From a learner's samples, or its own distribution, to one prediction and its spread."""

import math

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Learner, PyTree


def pool_samples(
    learner: Learner, outputs: jax.Array, *, categorical: bool
) -> tuple[jax.Array, jax.Array]:
    """Pools outputs `[samples, n, d]`.

    Returns:
        To regress, the mean and the variance, both `[n, d]`. To classify, log-probabilities
        `[n, d]` and the samples' mutual information with the label `[n, 1]`, in nats.
    """
    if not categorical:
        return outputs.mean(0), outputs.var(0)
    each = jax.nn.log_softmax(outputs)
    mixture = jax.nn.logsumexp(each, axis=0) - math.log(len(outputs))
    information = jnp.sum(jnp.exp(each) * (each - mixture), axis=-1, keepdims=True).mean(0)
    pooled = mixture if learner.averages == "probabilities" else jax.nn.log_softmax(outputs.mean(0))
    return pooled, jnp.maximum(information, 0)


def predict_distribution(
    learner: Learner, adapted: PyTree, key: jax.Array, query: Batch
) -> tuple[jax.Array, jax.Array]:
    """What `pool_samples` would give, from `learner.distribution`, among the query's classes."""
    assert learner.distribution
    outputs, spread = learner.distribution(adapted, key, query.inputs)
    return jax.nn.log_softmax(query.restrict(outputs)) if query.categorical else outputs, spread
