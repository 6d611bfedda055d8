"""Two-dimensional convolution, in the form that suits the platform."""

import functools

import jax
import jax.numpy as jnp
from jax import lax


def convolve(inputs: jax.Array, kernel: jax.Array, *, stride: int = 1) -> jax.Array:
    """Convolves `inputs` `[n, h, w, c]` with `kernel` `[kh, kw, c, f]`, with SAME padding."""
    dtype = jnp.result_type(inputs, kernel)
    return lax.platform_dependent(
        inputs.astype(dtype),
        kernel.astype(dtype),
        cpu=functools.partial(_by_patches, stride=stride),
        default=functools.partial(_native, stride=stride),
    )


def _native(inputs: jax.Array, kernel: jax.Array, *, stride: int) -> jax.Array:
    return lax.conv_general_dilated(
        inputs, kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _by_patches(inputs: jax.Array, kernel: jax.Array, *, stride: int) -> jax.Array:
    kh, kw, _, features = kernel.shape
    pads = lax.padtype_to_pads(inputs.shape[1:3], (kh, kw), (stride, stride), "SAME")
    padded = jnp.pad(inputs, [(0, 0), *pads, (0, 0)])
    n, h, w, c = padded.shape
    taps = [
        lax.slice(
            padded, (0, i, j, 0), (n, h - kh + i + 1, w - kw + j + 1, c), (1, stride, stride, 1)
        )
        for i in range(kh)
        for j in range(kw)
    ]
    return jnp.concatenate(taps, axis=-1) @ kernel.reshape(-1, features)
