"""Max-pooling."""

import jax
import jax.numpy as jnp

from metaprox.errors import InputError


def max_pool(inputs: jax.Array, *, padding: str = "SAME") -> jax.Array:
    """The maximum of each 2x2 window of `inputs` `[n, h, w, c]`, at stride 2."""
    n, h, w, c = inputs.shape
    if padding == "SAME":
        pads = [(0, 0), (0, h % 2), (0, w % 2), (0, 0)]
        inputs = jnp.pad(inputs, pads, constant_values=-jnp.inf)
    elif padding == "VALID":
        inputs = inputs[:, : h - h % 2, : w - w % 2]
    else:
        raise InputError(f"Pooling pads 'SAME' or 'VALID', not {padding!r}.")
    return inputs.reshape(n, inputs.shape[1] // 2, 2, inputs.shape[2] // 2, 2, c).max((2, 4))
