"""Prototypical networks (Snell, Swersky and Zemel, 2017)."""

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Learner, Model, PyTree
from metaprox.learners.embedding import allow_for_absent_classes, embedding_learner, require_labels


def protonets(body: Model, *, refinements: int = 0, samples: int = 1) -> Learner:
    """Classifies by the logits −‖f(x) − c_k‖², where c_k is the mean feature of class k.

    It takes any number of classes at test time.

    Args:
        body: f, from inputs to features.
        refinements: Steps of soft k-means (Ren et al., 2018), in which each unlabelled row joins
            the mean of every class, weighted by its probability of that class.
        samples: Forward passes per prediction, for a stochastic body.
    """

    def init_head(key: jax.Array, features: int, support: Batch) -> PyTree:
        require_labels("protonets", support)
        return ()

    def readout(head: PyTree, support: Batch, queries: jax.Array) -> jax.Array:
        def logits(weights: jax.Array, features: jax.Array) -> jax.Array:
            prototypes = (weights / jnp.maximum(weights.sum(0), 1)).T @ support.inputs
            # ‖f(x)‖² is the same for every class, so the softmax does not need it.
            return 2 * features @ prototypes.T - jnp.sum(prototypes**2, axis=-1)

        labels = support.targets & support.mask[:, None]
        unlabelled = (support.mask & ~labels.any(1))[:, None]
        weights = labels.astype(queries.dtype)
        for _ in range(refinements):
            guesses = jax.nn.softmax(logits(weights, support.inputs), where=labels.any(0))
            weights = jnp.where(unlabelled, guesses, labels)
        return allow_for_absent_classes(logits(weights, queries), support)[None]

    return embedding_learner(
        body, init_head, readout, samples=samples, semi_supervised=refinements > 0
    )
