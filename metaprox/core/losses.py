"""The loss of each row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from metaprox.errors import InputError

Loss = Callable[[jax.Array, jax.Array], jax.Array]


def row_loss(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Cross-entropy for one-hot boolean targets, and mean squared error for float ones.

    Args:
        outputs: `[n, d]` logits or predicted values.
        targets: `[n, d]`.

    Returns:
        `[n]`.
    """
    if outputs.shape != targets.shape:
        raise InputError(
            f"The model's outputs have shape {outputs.shape} but the targets {targets.shape}."
        )
    if targets.dtype == bool:
        return -jnp.sum(jax.nn.log_softmax(outputs), axis=-1, where=targets)
    return jnp.mean(jnp.square(outputs - targets), axis=-1)
