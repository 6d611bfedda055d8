"""From a learner's samples to one prediction and their disagreement."""

import math

import jax
import jax.numpy as jnp

from metaprox.core.types import Learner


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
