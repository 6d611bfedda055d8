"""The three answers to: which rows normalise a query?"""

import functools

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Episode, Learner, PyTree
from metaprox.errors import InputError, require_choice

PROTOCOLS = ("support", "single_query", "transductive")


def predict_queries(
    learner: Learner, adapted: PyTree, key: jax.Array, episode: Episode, *, protocol: str
) -> jax.Array:
    """The samples' outputs `[samples, n, d]` on the queries, whose labels and order are withheld.

    Normalisation statistics come from the `support` set; from it and that `single_query`, which
    papers call non-transductive; or, `transductive`, from all the queries together. Only then
    may a learner's `refine` see the queries.
    """
    require_choice("The protocol", protocol, PROTOCOLS)
    # Sources list queries by label, so that a row's position would give its label away.
    order = jax.random.permutation(jax.random.fold_in(key, 1), len(episode.query.mask))
    queries = jax.tree.map(lambda x: jnp.asarray(x)[order], episode.query.without_labels())
    if learner.refine:
        offered = [episode.unlabelled, queries if protocol == "transductive" else None]
        if batches := [batch.without_labels() for batch in offered if batch]:
            unlabelled = functools.reduce(Batch.join, batches)
            adapted = learner.refine(adapted, jax.random.fold_in(key, 0), unlabelled)

    def alone(query: Batch) -> jax.Array:
        query = jax.tree.map(lambda x: x[None], query)
        context = episode.support.join(query)
        return learner.predict(adapted, key, query.inputs, context=context)[:, 0]

    if protocol == "support":
        outputs = learner.predict(adapted, key, queries.inputs)
    elif protocol == "transductive":
        outputs = learner.predict(adapted, key, queries.inputs, context=queries)
    else:
        outputs = jax.lax.map(alone, queries).swapaxes(0, 1)
    if outputs.shape[1 : -1 if queries.sequential else None] != queries.targets.shape:
        wanted = ", ".join(map(str, queries.targets.shape)) + ", vocabulary" * queries.sequential
        raise InputError(f"predict must give [samples, {wanted}], not {list(outputs.shape)}.")
    return queries.restrict(outputs)[:, order.argsort()]
