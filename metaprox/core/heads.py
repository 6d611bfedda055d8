"""The linear head that turns a body's features into outputs."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Episode, Model, Output, PyTree
from metaprox.errors import InputError


def feature_count(body: Model, params: PyTree, inputs: jax.Array) -> int:
    """The width of the features that `body` gives for `inputs`."""
    output = jax.eval_shape(lambda: body.apply(params, jax.random.key(0), inputs, train=False))
    return output.value.shape[-1]


def unit_length(features: jax.Array) -> jax.Array:
    """Rows scaled to length 1. A row of zeros stays zero, with a finite gradient."""
    return features * jax.lax.rsqrt(jnp.sum(features**2, axis=-1, keepdims=True) + 1e-12)


def zero_head(features: int, outputs: int) -> PyTree:
    """A head that favours no output."""
    return {"kernel": jnp.zeros((features, outputs)), "bias": jnp.zeros(outputs)}


def apply_head(head: PyTree, features: jax.Array) -> jax.Array:
    """Maps features `[n, f]` to outputs `[n, d]`."""
    return features @ head["kernel"] + head["bias"]


def with_head(body: Model, outputs: int, *, zero: bool = False) -> Model:
    """`body` followed by a linear layer. Its parameters are `{"body": ..., "head": ...}`.

    Args:
        body: Maps inputs to features `[n, f]`.
        outputs: The number of classes or targets.
        zero: Start the head at zero, not Glorot-uniform. That is where it is headed anyway when
            labels are permuted in every episode.
    """

    def init(key: jax.Array, inputs: jax.Array) -> PyTree:
        body_key, head_key = jax.random.split(key)
        params = body.init(body_key, inputs)
        head = zero_head(feature_count(body, params, inputs), outputs)
        if not zero:
            head["kernel"] = jax.nn.initializers.glorot_uniform()(head_key, head["kernel"].shape)
        return {"body": params, "head": head}

    def apply(params: PyTree, key: jax.Array, inputs: jax.Array, **mode: Any) -> Output:
        features = body.apply(params["body"], key, inputs, **mode)
        return dataclasses.replace(features, value=apply_head(params["head"], features.value))

    return dataclasses.replace(body, init=init, apply=apply)


def pooled_rows(episode: Episode, pooled_classes: int) -> Batch:
    """An episode's support and query rows, labelled among all the classes that it is drawn from."""
    if episode.origin is None:
        raise InputError("To classify among pooled_classes, episodes need an origin.")
    rows = episode.support.join(episode.query)
    labels = jnp.take(episode.origin, rows.targets.argmax(-1))
    targets = jax.nn.one_hot(labels, pooled_classes, dtype=bool)
    return dataclasses.replace(rows, targets=targets, classes=None)
