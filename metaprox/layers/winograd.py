"""3x3 convolution at half the multiplications, by Winograd's F(4, 3) along the height.

A tile of m output rows is Aᵀ[(G kernel) ⊛ (Bᵀ input rows)]: m + 2 convolutions of one row each,
where the direct form has 3m. The transforms add whole rows, so they vectorise. Along both axes
they would pass over four times the data, which costs a CPU more than it saves.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.layers.fusion import materialize

Product = Callable[[jax.Array, jax.Array], jax.Array]

# With fewer channels or pixels than these, the transforms take longer than the products saved.
_CHANNELS, _PIXELS = 32, 192


def pays(inputs: jax.Array, window: Sequence[int], filters: int) -> bool:
    """Whether this form is the faster for `inputs` `[n, h, w, c]`, and exact enough."""
    n, h, w, c = inputs.shape
    large = min(c, filters) >= _CHANNELS and n * h * w >= _PIXELS and h > 1
    return large and tuple(window) == (3, 3) and inputs.dtype.itemsize >= 4


def outputs(inputs: jax.Array, kernel: jax.Array, along_rows: Product) -> jax.Array:
    """The convolution, from `along_rows(images, kernel [1, 3, c, f])`."""
    n, h, w, _ = inputs.shape
    a, g, b = _matrices(h)
    products = [
        materialize(along_rows(rows, materialize(_sum(weights, list(kernel)))[None]))
        for rows, weights in zip(_transformed(inputs, b, halo=1), g, strict=True)
    ]
    tiles = [product.reshape(n, -1, 1, w * kernel.shape[3]) for product in products]
    joined = materialize(jnp.concatenate([_sum(weights, tiles) for weights in a.T], 2))
    return joined.reshape(n, -1, w, kernel.shape[3])[:, :h]


def kernel_gradient(inputs: jax.Array, cotangent: jax.Array, along_rows: Product) -> jax.Array:
    """The kernel's gradient, from `along_rows(images, cotangent)`, that of a `[1, 3, c, f]` one."""
    a, g, b = _matrices(inputs.shape[1])
    pairs = zip(_transformed(inputs, b, halo=1), _transformed(cotangent, a, halo=0), strict=True)
    parts = [along_rows(*pair) for pair in pairs]
    return jnp.concatenate([_sum(weights, parts) for weights in g.T])


@functools.cache
def _matrices(height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, G and Bᵀ for the tile that takes fewest products: interpolation at 0, ±1, ±2 and ∞."""
    tile = min((2, 3, 4), key=lambda rows: -(-height // rows) * (rows + 2))
    points = np.array([0.0, 1, -1, 2, -2][: tile + 1])

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inverse = np.linalg.inv(powers(tile + 2)).T
    return powers(tile), powers(3), np.where(np.abs(inverse) < 1e-9, 0, inverse)


def _transformed(images: jax.Array, matrix: np.ndarray, *, halo: int) -> list[jax.Array]:
    """For each row of `matrix`, that mixture of every tile's rows: `[n, tiles, w, c]`."""
    n, h, w, c = images.shape
    tile = matrix.shape[1] - 2 * halo
    padded = jnp.pad(images.reshape(n, h, w * c), ((0, 0), (halo, -h % tile + halo), (0, 0)))
    padded = materialize(padded)
    rows = [padded[:, start::tile][:, : -(-h // tile)] for start in range(matrix.shape[1])]
    return [materialize(_sum(weights, rows)).reshape(n, -1, w, c) for weights in matrix]


def _sum(weights: np.ndarray, arrays: Sequence[jax.Array]) -> jax.Array:
    terms = (float(weight) * x for weight, x in zip(weights, arrays, strict=True) if weight)
    return functools.reduce(jnp.add, terms)
