"""Parameter trees in which some arrays are diagonal Gaussians."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp

from metaprox import layers
from metaprox.core.types import PyTree, Scalar
from metaprox.layers.gaussian import softplus


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Gaussian:
    """N(mean, softplus(rho)²) over the entries of one array."""

    mean: jax.Array
    rho: jax.Array

    @classmethod
    def around(cls, mean: jax.Array, *, std: Scalar) -> Gaussian:
        """The Gaussian with this mean and the same standard deviation everywhere."""
        return cls(mean=mean, rho=jnp.full_like(mean, jnp.log(jnp.expm1(std))))

    @property
    def std(self) -> jax.Array:
        """The standard deviations."""
        return softplus(self.rho)


def is_gaussian(node: PyTree) -> bool:
    """The `is_leaf` that maps over a tree's Gaussians whole."""
    return isinstance(node, Gaussian)


def gaussians_in(tree: PyTree) -> list[Gaussian]:
    """The Gaussians of `tree`, in order."""
    return [node for node in jax.tree.leaves(tree, is_gaussian) if is_gaussian(node)]


def draw(key: jax.Array, tree: PyTree) -> PyTree:
    """`tree` with a reparameterised sample in place of each Gaussian."""
    nodes, structure = jax.tree.flatten(tree, is_gaussian)
    drawn = [
        layers.sample_gaussian(node_key, node.mean, node.std) if is_gaussian(node) else node
        for node_key, node in zip(jax.random.split(key, len(nodes)), nodes, strict=True)
    ]
    return jax.tree.unflatten(structure, drawn)


def kl_divergence(posterior: PyTree, prior: PyTree) -> jax.Array:
    """KL(posterior ‖ prior), summed over two trees' Gaussians."""
    pairs = zip(gaussians_in(posterior), gaussians_in(prior), strict=True)
    return jnp.asarray(sum(layers.gaussian_kl(q.mean, q.std, p.mean, p.std) for q, p in pairs))
