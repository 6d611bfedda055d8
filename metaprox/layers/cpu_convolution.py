"""A convolution and its two gradients, in the forms that XLA runs fastest on a CPU.

Inside a loop, XLA gives the gradients of `lax.conv` to a scalar fallback. Everything here is a
matrix product, a gather of whole pixels, or a convolution in the one layout that has a fast kernel.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint

from metaprox.layers import winograd
from metaprox.layers.fusion import materialize

Extent = tuple[int, ...]  # A height and a width.

# With fewer channels than this, the library's convolution is slower than a product with patches.
_MANY_CHANNELS = 16


def native(inputs: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`lax.conv` with SAME padding and channels last."""
    return lax.conv_general_dilated(
        inputs, kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def outputs(inputs: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The convolution of `inputs` `[n, h, w, c]` with `kernel` `[kh, kw, c, f]`."""
    n, h, w, c = inputs.shape
    if stride == 1 and winograd.pays(inputs, kernel.shape[:2], kernel.shape[3]):
        return winograd.outputs(inputs, kernel, functools.partial(native, stride=1))
    if stride == 1 and c > 1:
        return native(inputs, kernel, stride)
    product = _patches(inputs, kernel.shape[:2], stride) @ _rows(kernel)
    return product.reshape(n, -(-h // stride), -(-w // stride), -1)


def input_gradient(kernel: jax.Array, cotangent: jax.Array, size: Extent, stride: int) -> jax.Array:
    """The gradient for inputs of height and width `size`."""
    if stride == 1:
        return outputs(cotangent, materialize(kernel[::-1, ::-1].swapaxes(2, 3)), 1)
    n, c = len(cotangent), kernel.shape[2]
    taps = materialize(_rows(cotangent) @ _rows(kernel).T).reshape(n, -1, c)
    readers = _readers(_sources(size, kernel.shape[:2], stride), size[0] * size[1])
    total = functools.reduce(jnp.add, (_take(taps, reader) for reader in readers))
    return materialize(total).reshape(n, *size, c)


def kernel_gradient(
    inputs: jax.Array, cotangent: jax.Array, window: Extent, stride: int
) -> jax.Array:
    """The gradient for a kernel of height and width `window`."""
    (kh, kw), c, f = window, inputs.shape[-1], cotangent.shape[-1]
    if stride == 1 and winograd.pays(inputs, window, f):
        along_rows = functools.partial(kernel_gradient, window=(1, 3), stride=1)
        return winograd.kernel_gradient(inputs, cotangent, along_rows)
    if stride == 1 and c < _MANY_CHANNELS:
        return (_planes(inputs, window) @ _rows(cotangent)).reshape(kh, kw, c, f)
    if stride == 1 and kh > 1:
        # Shifting the inputs along one axis and the cotangent along the other takes kh + kw
        # copies of the images where whole patches take kh × kw.
        product = _sum_of_outer_products(
            _patches(inputs, (1, kw), 1), _patches(cotangent, (kh, 1), 1)
        )
        return materialize(product.reshape(kw, c, kh, f).transpose(2, 0, 1, 3)[::-1])
    patches = _patches(inputs, window, stride)
    if c >= _MANY_CHANNELS and len(patches) >= 2 * c:
        # With this many pixels, a product that is wide rather than tall repays transposing it.
        product = materialize(_sum_of_outer_products(_rows(cotangent), patches))
        return product.T.reshape(kh, kw, c, f)
    return _sum_of_outer_products(patches, _rows(cotangent)).reshape(kh, kw, c, f)


def _rows(values: jax.Array) -> jax.Array:
    return values.reshape(-1, values.shape[-1])


def _sum_of_outer_products(left: jax.Array, right: jax.Array) -> jax.Array:
    return lax.dot_general(left, right, (((0,), (0,)), ((), ())))


def _patches(images: jax.Array, window: Extent, stride: int) -> jax.Array:
    """One row `[kh × kw × c]` for each output pixel."""
    n, h, w, c = images.shape
    taps = _take(images.reshape(n, h * w, c), _sources((h, w), window, stride))
    # Otherwise XLA may store the taps image-minor, and copy them all for the product.
    taps = with_layout_constraint(taps, Layout((0, 1, 2)))
    return materialize(taps).reshape(-1, window[0] * window[1] * c)


def _planes(images: jax.Array, window: Extent) -> jax.Array:
    """`_patches` at stride 1, transposed. Of few channels, these are far longer runs to copy."""
    h, w = images.shape[1:3]
    pads = [(0, 0), (0, 0), *((extent // 2,) * 2 for extent in window)]
    planes = materialize(jnp.pad(jnp.moveaxis(images, 3, 0), pads))
    taps = jnp.concatenate([planes[:, :, i : i + h, j : j + w] for i, j in np.ndindex(window)])
    return materialize(with_layout_constraint(taps, Layout((0, 1, 2, 3)))).reshape(len(taps), -1)


def _take(pixels: jax.Array, indices: np.ndarray) -> jax.Array:
    """`pixels[:, indices]` for `pixels` `[n, p, c]`, where index `p` stands for zeros."""
    real = indices < pixels.shape[1]
    return jnp.where(real[:, None], pixels.at[:, indices * real].get(mode="promise_in_bounds"), 0)


def _sources(size: Extent, window: Extent, stride: int) -> np.ndarray:
    """The input pixel that each tap of each output pixel reads; `h × w` stands for padding."""
    pixels = size[0] * size[1]
    pads = lax.padtype_to_pads(size, window, (stride, stride), "SAME")
    grid = np.pad(np.arange(pixels).reshape(size), pads, constant_values=pixels)
    return np.lib.stride_tricks.sliding_window_view(grid, window)[::stride, ::stride].ravel()


def _readers(sources: np.ndarray, pixels: int) -> np.ndarray:
    """Inverts `sources`: column `p` lists the taps that read pixel `p`, then `len(sources)`."""
    counts = np.bincount(sources, minlength=pixels)[:pixels]
    readers = np.full((pixels, counts.max()), len(sources))
    readers[np.arange(counts.max()) < counts[:, None]] = np.argsort(sources)[: counts.sum()]
    return readers.T
