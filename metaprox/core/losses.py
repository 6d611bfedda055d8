"""The loss of each row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.errors import InputError

Loss = Callable[[jax.Array, jax.Array], jax.Array]


def row_loss(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Cross-entropy for one-hot booleans, its mean over a row's tokens, or mean squared error.

    Args:
        outputs: `[n, d]` logits or predicted values, or for tokens logits `[n, d, vocabulary]`.
        targets: `[n, d]`, as in `Batch`.

    Returns:
        `[n]`.
    """
    check_targets(jnp.asarray(targets))  # Padding may have no label.
    if jnp.issubdtype(targets.dtype, jnp.integer):
        real = targets >= 0
        return -jnp.sum(token_scores(outputs, targets), -1, where=real) / real.sum(-1).clip(1)
    if outputs.shape != targets.shape:
        raise InputError(
            f"The model's outputs have shape {outputs.shape} but the targets {targets.shape}."
        )
    if targets.dtype == bool:
        return -jnp.sum(jax.nn.log_softmax(outputs), axis=-1, where=targets)
    return jnp.mean(jnp.square(outputs - targets), axis=-1)


def token_scores(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """The log-probability `[..., n, T]` of `tokens` `[n, T]`, from `[..., n, T, vocabulary]`."""
    if logits.shape[-3:-1] != tokens.shape:
        raise InputError(
            f"Whole numbers as targets are sequences of tokens, so the model must give "
            f"[{len(tokens)}, {tokens.shape[1]}, vocabulary], not {list(logits.shape)}. Use "
            "Batch.from_values for numbers, or Batch.from_labels for one label a row."
        )
    wanted = jnp.broadcast_to(jnp.maximum(tokens, 0), logits.shape[:-1])[..., None]
    return jnp.take_along_axis(jax.nn.log_softmax(logits), wanted, -1)[..., 0]


def check_targets(targets: jax.Array | np.ndarray) -> None:
    """Refuses targets that no `Batch` could have. Only NumPy's values are read."""
    if targets.ndim != 2:
        raise InputError(
            f"Targets must be [rows, d], not {list(targets.shape)}. Use Batch.from_values for "
            "numbers, Batch.from_labels for one label a row, or Batch.from_tokens for sequences."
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
