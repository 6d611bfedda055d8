"""The loss of each row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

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
    check_targets(jnp.asarray(targets))  # Padding may have no label.
    if outputs.shape != targets.shape:
        raise InputError(
            f"The model's outputs have shape {outputs.shape} but the targets {targets.shape}."
        )
    if targets.dtype == bool:
        return -jnp.sum(jax.nn.log_softmax(outputs), axis=-1, where=targets)
    return jnp.mean(jnp.square(outputs - targets), axis=-1)


def check_targets(targets: jax.Array | np.ndarray) -> None:
    """Refuses targets other than `[n, d]` floats or one-hot booleans. Only NumPy's are read."""
    if targets.ndim != 2 or jnp.issubdtype(targets.dtype, jnp.integer):
        raise InputError(
            f"Targets must be [rows, d] floats or one-hot booleans, not {targets.dtype} "
            f"{list(targets.shape)}. Use Batch.from_values for numbers, or Batch.from_labels for "
            "one label a row. Sequences of labels are not supported."
        )
    if targets.dtype == bool and targets.shape[1] < 2:
        raise InputError(
            "The targets are one column of booleans, which is one class. For yes or no, use "
            "Batch.from_labels(inputs, labels, classes=2)."
        )
    if targets.dtype == bool and isinstance(targets, np.ndarray) and (targets.sum(1) != 1).any():
        raise InputError(
            "Some rows have several labels or none, and boolean targets need exactly one. Give "
            "several labels as floats, and mark padding in Batch.mask."
        )
