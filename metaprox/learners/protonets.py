"""Prototypical networks (Snell, Swersky and Zemel, 2017)."""

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Learner, Model, PyTree
from metaprox.learners.embedding import allow_for_absent_classes, embedding_learner, require_labels


def protonets(body: Model, *, samples: int = 1) -> Learner:
    """Classifies by the logits −‖f(x) − c_k‖², where c_k is the mean feature of class k.

    It takes any number of classes at test time.

    Args:
        body: f, from inputs to features.
        samples: Forward passes per prediction, for a stochastic body.
    """

    def init_head(key: jax.Array, features: int, support: Batch) -> PyTree:
        require_labels("protonets", support)
        return ()

    def readout(head: PyTree, support: Batch, queries: jax.Array) -> jax.Array:
        membership = (support.targets & support.mask[:, None]).astype(queries.dtype)
        counts = membership.sum(0)
        prototypes = (membership / jnp.maximum(counts, 1)).T @ support.inputs
        # ‖f(x)‖² is the same for every class, so the softmax does not need it.
        logits = 2 * queries @ prototypes.T - jnp.sum(prototypes**2, axis=-1)
        return allow_for_absent_classes(logits, support)[None]

    return embedding_learner(body, init_head, readout, samples=samples)
