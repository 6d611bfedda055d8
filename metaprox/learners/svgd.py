"""Stein variational gradient descent (Liu and Wang, 2016), as an optax transformation."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

from metaprox.core.types import PyTree


def svgd() -> optax.GradientTransformation:
    """Turns the energy gradients of M particles, stacked on axis 0, into SVGD's direction.

    Particle i gets (1/M) Σ_j k_ij [∇E(θ_j) − (2/h)(θ_i − θ_j)], to be descended, where
    k_ij = exp(−‖θ_i − θ_j‖² / h) and h is the median squared distance between particles over
    log M, taken as a constant. For M = 1 that is the plain gradient.
    """

    def direction(gradients: PyTree, particles: PyTree) -> PyTree:
        count = len(jax.tree.leaves(particles)[0])
        if count == 1:
            return gradients
        # Centring keeps the Gram matrix accurate when the particles are close together.
        centred = jax.tree.map(lambda x: x - x.mean(0), particles)
        rows = [x.reshape(count, -1) for x in jax.tree.leaves(centred)]
        gram = jnp.asarray(sum(jnp.matmul(x, x.T, precision="highest") for x in rows))
        distances = jnp.diag(gram)[:, None] + jnp.diag(gram) - 2 * gram
        median = jax.lax.stop_gradient(jnp.median(distances[np.triu_indices(count, 1)]))
        # Identical particles have no scale, and a tiny one would blow up the second derivatives.
        bandwidth = jnp.where(median > 1e-12, median / math.log(count), 1)
        kernel = jnp.exp(-distances / bandwidth)
        repulsion = 2 / bandwidth * (jnp.diag(kernel.sum(1)) - kernel)
        return jax.tree.map(
            lambda g, x: (jnp.tensordot(kernel, g, 1) - jnp.tensordot(repulsion, x, 1)) / count,
            gradients,
            centred,
        )

    return optax.stateless(direction)
