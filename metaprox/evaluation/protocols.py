"""The three answers to: which rows normalise a query?"""

import dataclasses

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Episode, Learner, PyTree
from metaprox.errors import require_choice

PROTOCOLS = ("support", "single_query", "transductive")


def predict_queries(
    learner: Learner, adapted: PyTree, key: jax.Array, episode: Episode, *, protocol: str
) -> jax.Array:
    """The samples' outputs `[samples, n, d]` on the queries, whose labels are withheld.

    Normalisation statistics come from the `support` set; from it and that `single_query`, which
    papers call non-transductive; or, `transductive`, from all the queries together.
    """
    require_choice("The protocol", protocol, PROTOCOLS)
    queries = dataclasses.replace(episode.query, targets=jnp.zeros_like(episode.query.targets))
    if protocol == "support":
        return learner.predict(adapted, key, queries.inputs)
    if protocol == "transductive":
        return learner.predict(adapted, key, queries.inputs, context=queries)

    def alone(query: Batch) -> jax.Array:
        query = jax.tree.map(lambda x: x[None], query)
        context = episode.support.join(query)
        return learner.predict(adapted, key, query.inputs, context=context)[:, 0]

    return jax.lax.map(alone, queries).swapaxes(0, 1)
