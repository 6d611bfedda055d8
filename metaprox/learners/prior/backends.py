"""The few operations that differ between NumPy and JAX.

The process is written once for both. It is fitted in NumPy, because compiling for each table's
shapes would take longer than the fit, and it adapts in JAX like any other learner.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from metaprox.core.linear_systems import whitener

Array = Any


class Backend(NamedTuple):
    """A kind of array.

    Attributes:
        xp: Its module.
        cdf: Φ, the standard normal's.
        squares: From `[..., n, f]` and `[..., m, f]`, the squared distances `[..., n, m]`.
        whitener: The inverse of the Cholesky factor.
        repeat: `(times, function, value)` applies `function` to `value` so many times.
        constant: Hides its argument from differentiation.
    """

    xp: Any
    cdf: Callable[[Array], Array]
    squares: Callable[[Array, Array], Array]
    whitener: Callable[[Array], Array]
    repeat: Callable[[Array, Callable[[Any], Any], Any], Any]
    constant: Callable[[Any], Any]


def _expanded_squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|a|² + |b|² − 2ab, which is fast, but needs double precision."""
    squares = a @ (-2 * b.mT)
    squares += np.sum(a**2, -1)[..., None]
    squares += np.sum(b**2, -1)[..., None, :]
    return np.abs(squares, out=squares)


_NUMPY = Backend(
    xp=np,
    cdf=scipy.special.ndtr,
    squares=_expanded_squares,
    whitener=lambda x: np.linalg.inv(np.linalg.cholesky(x)),
    repeat=lambda times, step, value: functools.reduce(lambda x, _: step(x), range(times), value),
    constant=lambda value: value,
)
_JAX = Backend(
    xp=jnp,
    cdf=lambda z: jax.lax.erfc(-z / 2**0.5) / 2,
    squares=lambda a, b: jnp.sum((a[..., None, :] - b[..., None, :, :]) ** 2, axis=-1),
    whitener=whitener,
    repeat=lambda times, step, value: jax.lax.fori_loop(0, times, lambda _, x: step(x), value),
    constant=jax.lax.stop_gradient,
)


def backend_of(array: Array) -> Backend:
    """The backend that made `array`."""
    return _JAX if isinstance(array, jax.Array) else _NUMPY
