"""The operations that are tuned for a CPU, and the switch to their plain forms.

The tuned forms lean on experimental parts of JAX. With `METAPROX_KERNELS=plain` those are not even
imported, so a new JAX can slow metaprox down but not stop it.
"""

import os

import jax
import jax.numpy as jnp
from jax import lax

from metaprox.errors import InputError, require_choice

_FORM = os.environ.get("METAPROX_KERNELS") or "tuned"
require_choice("METAPROX_KERNELS", _FORM, ("tuned", "plain"))
if _TUNED := _FORM == "tuned":
    from metaprox.layers import convolution, fusion


def convolve(inputs: jax.Array, kernel: jax.Array, *, stride: int = 1) -> jax.Array:
    """Slides `kernel` over `inputs` with SAME padding and no bias, as `lax.conv` does.

    Args:
        inputs: Images `[n, h, w, c]`.
        kernel: `[kh, kw, c, f]`.
        stride: The step along both axes.

    Returns:
        `[n, ⌈h / stride⌉, ⌈w / stride⌉, f]`.
    """
    if inputs.ndim != 4 or kernel.ndim != 4 or inputs.shape[3] != kernel.shape[2]:
        raise InputError(
            "A convolution takes images [n, h, w, c] and a kernel [kh, kw, c, f], "
            f"not {list(inputs.shape)} and {list(kernel.shape)}."
        )
    if _TUNED:
        return convolution.convolve(inputs, kernel, stride=stride)
    inputs, kernel = (x.astype(jnp.result_type(inputs, kernel)) for x in (inputs, kernel))
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(inputs, kernel, (stride,) * 2, "SAME", dimension_numbers=layout)


def materialize(values: jax.Array) -> jax.Array:
    """The identity. Tuned, it keeps XLA from fusing across it: see `fusion.materialize`."""
    return fusion.materialize(values) if _TUNED else values


def reshape(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A reshape that no loop is fused across, forwards or backwards."""
    return materialize(materialize(values).reshape(shape))
