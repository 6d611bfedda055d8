"""What the methods with a Gaussian posterior over all of a network's parameters share."""

import dataclasses
from typing import Any

import jax

from metaprox.core.gaussians import Gaussian, draw
from metaprox.core.objectives import batch_loss
from metaprox.core.types import Batch, Model, Output, PyTree, Scalar


def variational(model: Model, *, initial_std: Scalar) -> Model:
    """`model` with a `Gaussian` for every parameter array, drawn anew in each forward pass."""

    def init(key: jax.Array, inputs: jax.Array) -> PyTree:
        return jax.tree.map(lambda x: Gaussian.around(x, std=initial_std), model.init(key, inputs))

    def apply(params: PyTree, key: jax.Array, inputs: jax.Array, **mode: Any) -> Output:
        weight_key, model_key = jax.random.split(key)
        return model.apply(draw(weight_key, params), model_key, inputs, **mode)

    return dataclasses.replace(model, init=init, apply=apply)


def expected_loss(
    model: Model, params: PyTree, key: jax.Array, batch: Batch, *, draws: int
) -> jax.Array:
    """`batch_loss`, averaged over `draws` forward passes."""
    keys = jax.random.split(key, draws)
    return jax.vmap(lambda key: batch_loss(model, params, key, batch))(keys).mean()
