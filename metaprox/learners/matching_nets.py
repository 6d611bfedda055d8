"""Matching Networks (Vinyals, Blundell, Lillicrap, Kavukcuoglu and Wierstra, 2016)."""

import jax
import jax.numpy as jnp
import optax

from metaprox.core.heads import unit_length
from metaprox.core.types import Batch, Learner, Model, PyTree, Scalar
from metaprox.learners.embedding import (
    allow_for_absent_classes,
    embedding_learner,
    require_labels,
)
from metaprox.learners.lstm import Memory, empty_memory, init_lstm, lstm_step


def matching_nets(
    body: Model,
    *,
    scale: Scalar = 10.0,
    full_context: bool = False,
    refinement_steps: int = 3,
    samples: int = 1,
) -> Learner:
    """Classifies by attention: P(k | x) = Σ_{i in class k} softmax_i(s · cos(f(x), g(x_i))).

    It takes any number of classes at test time.

    Args:
        body: From inputs to features. Without `full_context` it is both f and g.
        scale: s. The paper has 1, which caps the confidence.
        full_context: g adds a bidirectional LSTM over the support set, which makes it depend on
            the order of the rows, and f is refined by an LSTM that attends to the support set.
        refinement_steps: The steps of that second LSTM.
        samples: Forward passes per prediction, for a stochastic body.
    """

    def init_head(key: jax.Array, features: int, support: Batch) -> PyTree:
        require_labels("matching_nets", support)
        if not full_context:
            return ()
        forward, backward, refine = jax.random.split(key, 3)
        return {
            "forward": init_lstm(forward, features, features),
            "backward": init_lstm(backward, features, features),
            "refine": init_lstm(refine, 2 * features, features),
        }

    def readout(head: PyTree, support: Batch, queries: jax.Array) -> jax.Array:
        keys = support.inputs
        if full_context:
            keys += _read(head["forward"], support) + _read(head["backward"], support, reverse=True)
            queries = _refine(head["refine"], keys, support.mask, queries, refinement_steps)
        similarity = scale * unit_length(queries) @ unit_length(keys).T
        probabilities = jax.nn.softmax(similarity, where=support.mask) @ support.targets
        return allow_for_absent_classes(jnp.log(probabilities + 1e-30), support)[None]

    return embedding_learner(body, init_head, readout, samples=samples)


def _read(params: PyTree, support: Batch, *, reverse: bool = False) -> jax.Array:
    """The outputs `[n, f]` of an LSTM that runs over the real support rows."""

    def step(memory: Memory, row: Batch) -> tuple[PyTree, jax.Array]:
        advanced = lstm_step(params, memory, row.inputs[:, None])
        return optax.tree.where(row.mask, advanced, memory), advanced[1][:, 0]

    return jax.lax.scan(step, empty_memory(params, 1), support, reverse=reverse)[1]


def _refine(
    params: PyTree, keys: jax.Array, mask: jax.Array, queries: jax.Array, steps: int
) -> jax.Array:
    memory, refined = empty_memory(params, len(queries)), queries
    for _ in range(steps):
        attended = jax.nn.softmax(refined @ keys.T, where=mask) @ keys
        inputs = jnp.concatenate([queries, attended], axis=-1)
        memory = lstm_step(params, (memory[0], refined.T), inputs.T)
        refined = queries + memory[1].T
    return refined
