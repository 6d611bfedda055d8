"""The pieces that presets are written from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Settings = Mapping[str, Any]
"""Values by dotted key."""


def section(name: str, values: Settings) -> dict[str, Any]:
    """`values`, under the keys of one section."""
    return {f"{name}.{key}": value for key, value in values.items()}


def learner(**values: Any) -> dict[str, Any]:
    """Settings of the method."""
    return section("learner", values)


def model(**values: Any) -> dict[str, Any]:
    """Settings of the network."""
    return section("model", values)


def train(**values: Any) -> dict[str, Any]:
    """Settings of training."""
    return section("train", values)


def inner(*, rate: float, steps: int, test_steps: int | None = None, **more: Any) -> dict[str, Any]:
    """The inner solver, and `more` settings of the method."""
    return learner(inner_learning_rate=rate, inner_steps=steps, test_steps=test_steps, **more)


def interpolation(*, rate: float = 1.0) -> dict[str, Any]:
    """The outer update of the first-order methods: a falling step towards the tasks' solutions."""
    return train(optimizer="sgd", learning_rate=rate, schedule="linear", queries=0)


def stochastic(widths: Sequence[int] | None = None) -> dict[str, Any]:
    """The network of StochLWTA-ML: stochastic winners and Gaussian weights."""
    sized = model(widths=tuple(widths)) if widths else {}
    return model(activation="stochastic_lwta", weights="gaussian") | sized


def published_adam(*, steps: int, tasks: int) -> dict[str, Any]:
    """The outer loop of MAML and of the methods that follow it."""
    return train(steps=steps, tasks=tasks, learning_rate=1e-3, schedule="constant")


def published_stoch_lwta_ml(ways: int, shots: int) -> dict[str, Any]:
    """The dense network of the StochLWTA-ML slides, on the schedule of the authors' code.

    That takes one task per step, as the slides' algorithm does: 4 passes over 20 rows per class in
    training, and 5 over the support set in testing, in minibatches of 25. The rate is the
    published 0.003 on a loss summed over a minibatch. The KL terms have the weights of `model`.
    """
    steps, test_steps = math.ceil(4 * 20 * ways / 25), 5 * math.ceil(shots * ways / 25)
    return (
        stochastic((32, 16))
        | model(name="mlp", input_scaling=True, kl="closed_form")
        | inner(rate=0.075, steps=steps, test_steps=test_steps)
        | learner(inner_batch_size=25, test_batch_size=25, samples=4)
        | interpolation(rate=0.25)
        | train(steps=60_000, tasks=1, shots=20)
    )
