"""Max-pooling over 2x2 windows."""

import jax
import jax.numpy as jnp

from metaprox.errors import InputError
from metaprox.layers.kernels import materialize


def max_pool(inputs: jax.Array, *, padding: str = "SAME") -> jax.Array:
    """The maximum of each 2x2 window of `inputs` `[n, h, w, c]`, at stride 2.

    Among equal values the first in reading order takes the whole gradient, as in
    `lax.reduce_window`.

    Args:
        inputs: Images.
        padding: "SAME" pools an odd last row or column on its own; "VALID" drops it.
    """
    n, h, w, c = inputs.shape
    if padding == "SAME":
        inputs = jnp.pad(inputs, [(0, 0), (0, h % 2), (0, w % 2), (0, 0)], constant_values=-jnp.inf)
    elif padding == "VALID":
        inputs = inputs[:, : h - h % 2, : w - w % 2]
    else:
        raise InputError(f"Pooling pads 'SAME' or 'VALID', not {padding!r}.")
    return _largest(inputs.reshape(n, inputs.shape[1] // 2, 2, inputs.shape[2] // 2, 2, c))


def _corners(windows: jax.Array) -> list[jax.Array]:
    return [windows[:, :, row, :, column] for row in range(2) for column in range(2)]


@jax.custom_jvp
def _largest(windows: jax.Array) -> jax.Array:
    a, b, c, d = _corners(windows)
    return materialize(jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d)))


@_largest.defjvp
def _largest_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # Transposed, this is one pass that spreads the cotangent. Differentiating the slices instead
    # would pad and add four arrays of full size.
    (windows,), (tangent,) = primals, tangents
    largest = _largest(windows)
    a, b, c, _ = (corner == largest for corner in _corners(windows))
    winner = materialize(jnp.where(a, 0, jnp.where(b, 1, jnp.where(c, 2, 3))))
    wins = winner[:, :, None, :, None] == jnp.arange(4).reshape(2, 1, 2, 1)
    return largest, materialize(jnp.where(wins, tangent, 0).sum((2, 4)))
