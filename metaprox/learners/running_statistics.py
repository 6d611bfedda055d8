"""Normalising by statistics that were averaged in training, for methods that adapt a network."""

import dataclasses
from collections.abc import Callable

import jax
import optax

from metaprox.core.inputs import taken
from metaprox.core.types import (
    Batch,
    Episode,
    Learner,
    Meta,
    MetaLossResult,
    Model,
    Observe,
    PyTree,
)

_RATE = 0.02  # The average is over about 50 steps.


def averaged(statistics: PyTree, latest: PyTree) -> PyTree:
    """The running average of `statistics`, after a step that measured `latest`."""
    return optax.incremental_update(latest, statistics, _RATE)


def measured_between(before: PyTree, after: PyTree) -> PyTree:
    """The `latest` that `averaged` was given. It leaves alone the zeros of a solver's new state."""
    return jax.tree.map(lambda x, y: x + (y - x) / _RATE if x.any() else x, before, after)


def with_running_statistics(
    method: Callable[[Model], Learner],
    model: Model,
    *,
    rows: int | None = None,
    weights: Callable[[PyTree], PyTree] = lambda params: params,
) -> Learner:
    """`method(model)`, which adapts and predicts by statistics that were averaged in training.

    Five photographs give poor means and variances, and those of the queries are not to be used.
    The parameters are trained as before. `Meta.state` is `(the method's state, statistics)`.

    Args:
        method: Builds a learner on the model that it is given.
        model: The network.
        rows: Each training task measures its first so many support rows; by default all.
        weights: Finds the model's parameters in `Meta.params`, if the method learns others too.
    """
    plain = method(model)

    def measure(params: PyTree, key: jax.Array, support: Batch) -> PyTree:
        inputs, mask = taken((support.inputs, support.mask), slice(rows))
        return model.apply(weights(params), key, inputs, train=True, context=mask).statistics

    def init(key: jax.Array, support: Batch) -> Meta:
        meta = plain.init(key, support)
        return Meta(params=meta.params, state=(meta.state, measure(meta.params, key, support)))

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        own, statistics = _split(meta)
        loss, (state, metrics) = plain.meta_loss(own, key, episode)
        statistics = averaged(statistics, measure(meta.params, key, episode.support))
        return loss, ((state, statistics), metrics)

    def adapt(meta: Meta, key: jax.Array, support: Batch) -> PyTree:
        own, statistics = _split(meta)
        return method(model.normalized_by(statistics)).adapt(own, key, support), statistics

    def predict(
        adapted: PyTree, key: jax.Array, inputs: jax.Array, *, context: Batch | None = None
    ) -> jax.Array:
        own, statistics = adapted
        return method(model.normalized_by(statistics)).predict(own, key, inputs, context=context)

    def trace(meta: Meta, key: jax.Array, support: Batch, observe: Observe) -> PyTree:
        own, statistics = _split(meta)
        fixed = method(model.normalized_by(statistics))
        assert fixed.trace
        return fixed.trace(own, key, support, lambda adapted: observe((adapted, statistics)))

    return dataclasses.replace(
        plain,
        init=init,
        adapt=adapt,
        predict=predict,
        meta_loss=meta_loss,
        trace=plain.trace and trace,
    )


def _split(meta: Meta) -> tuple[Meta, PyTree]:
    state, statistics = meta.state
    return Meta(params=meta.params, state=state), statistics
