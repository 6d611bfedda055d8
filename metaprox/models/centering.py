"""Features relative to the task that they belong to."""

import dataclasses

import jax

from metaprox.core.types import Model, Output, PyTree


def centered(body: Model) -> Model:
    """`body`, with the mean feature of the context rows subtracted from every row.

    What all classes of a task share says nothing about which is which, yet after a ReLU it is the
    largest part of a feature, and so of a linear head's gradient.
    """

    def apply(
        params: PyTree,
        key: jax.Array,
        inputs: jax.Array,
        *,
        train: bool,
        context: jax.Array | None = None,
        statistics: PyTree = ((), None),
    ) -> Output:
        inner, mean = statistics
        output = body.normalized_by(inner).apply(params, key, inputs, train=train, context=context)
        if mean is None:
            mean = output.value.mean(0, where=None if context is None else context[:, None])
        return dataclasses.replace(
            output, value=output.value - mean, statistics=(output.statistics, mean)
        )

    return dataclasses.replace(body, apply=apply)
