"""Features relative to the task that they belong to, and at a fixed length."""

import dataclasses
from typing import Any

import jax

from metaprox.core.heads import unit_length
from metaprox.core.types import Model, Output, PyTree, Scalar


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


def fixed_length(body: Model, length: Scalar) -> Model:
    """`body`, with each row's features f `[n, d]` replaced by `length` · f / ‖f‖.

    From a head of zeros, an SGD step at rate α on one row of each of N classes gives logits of
    α · length² / N times a cosine. So a greater length lets a lower rate fit the head, and the
    body, which shares that rate, then moves less on each task.
    """

    def apply(params: PyTree, key: jax.Array, inputs: jax.Array, **mode: Any) -> Output:
        output = body.apply(params, key, inputs, **mode)
        return dataclasses.replace(output, value=length * unit_length(output.value))

    return dataclasses.replace(body, apply=apply)
