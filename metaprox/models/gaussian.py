"""Gaussian weights for any model."""

import dataclasses
from typing import Any

import jax

from metaprox import layers
from metaprox.core.gaussians import Gaussian, draw, is_gaussian
from metaprox.core.types import Model, Output, PyTree, Scalar
from metaprox.errors import require_choice
from metaprox.models.activations import KL_ESTIMATES


def gaussian(
    model: Model, *, initial_std: Scalar = 0.0067, kl: str = "none", kl_weight: Scalar = 1e-6
) -> Model:
    """`model` with a posterior N(μ, softplus(ρ)²) on each weight, drawn anew in each forward pass.

    Arrays with two or more axes become Gaussian. Biases and normalisation stay point estimates.

    Args:
        model: Any model. Its initialisation gives μ.
        initial_std: Where the standard deviations start.
        kl: The estimate of KL[q(W) ‖ N(0, I)] that joins the penalty: `none`, `closed_form`, or
            `sampled`, the paper's one-sample estimate.
        kl_weight: Its weight. The KL is a sum over all weights and the loss a mean over rows, so
            1 / n counts the prior once for every n rows of training.
    """
    require_choice("kl", kl, KL_ESTIMATES)

    def init(key: jax.Array, inputs: jax.Array) -> PyTree:
        return jax.tree.map(
            lambda x: Gaussian.around(x, std=initial_std) if x.ndim > 1 else x,
            model.init(key, inputs),
        )

    def divergence(node: PyTree, sample: jax.Array) -> Scalar:
        if kl == "none" or not is_gaussian(node):
            return 0.0
        if kl == "closed_form":
            return layers.gaussian_kl(node.mean, node.std)
        return layers.sampled_gaussian_kl(sample, node.mean, node.std)

    def apply(params: PyTree, key: jax.Array, inputs: jax.Array, **mode: Any) -> Output:
        weight_key, model_key = jax.random.split(key)
        weights = draw(weight_key, params)
        output = model.apply(weights, model_key, inputs, **mode)
        terms = jax.tree.leaves(jax.tree.map(divergence, params, weights, is_leaf=is_gaussian))
        return dataclasses.replace(output, penalty=output.penalty + kl_weight * sum(terms))

    return dataclasses.replace(model, init=init, apply=apply)
