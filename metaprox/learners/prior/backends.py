"""The few operations that differ between NumPy and JAX.

The process is written once for both. It is fitted in NumPy, because compiling for each table's
shapes would take longer than the fit. It adapts in JAX like any other learner, or in NumPy.
"""

import functools
import operator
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
        each: `(function, items)` maps `function` over the first axis of a tree, in turn.
        together: Likewise, side by side.
        constant: Hides its argument from differentiation.
    """

    xp: Any
    cdf: Callable[[Array], Array]
    squares: Callable[[Array, Array], Array]
    whitener: Callable[[Array], Array]
    repeat: Callable[[Array, Callable[[Any], Any], Any], Any]
    each: Callable[[Callable[[Any], Any], Any], Any]
    together: Callable[[Callable[[Any], Any], Any], Any]
    constant: Callable[[Any], Any]


def _expanded_squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|a|² + |b|² − 2ab, which is fast, but needs double precision."""
    squares = a @ (-2 * b.mT)
    squares += np.sum(a**2, -1)[..., None]
    squares += np.sum(b**2, -1)[..., None, :]
    return np.abs(squares, out=squares)


def _in_turn(function: Callable[[Any], Any], items: Any) -> Any:
    """`lax.map`, without the cost of compiling a loop for a single item, or for NumPy's arrays."""
    count, xp = len(jax.tree.leaves(items)[0]), backend_of(items).xp
    if count > 1 and xp is jnp:
        return jax.lax.map(function, items)
    found = (function(jax.tree.map(operator.itemgetter(i), items)) for i in range(count))
    return jax.tree.map(lambda *parts: xp.stack(parts), *found)


_NUMPY = Backend(
    xp=np,
    cdf=scipy.special.ndtr,
    squares=_expanded_squares,
    whitener=lambda x: np.linalg.inv(np.linalg.cholesky(x)),
    repeat=lambda times, step, value: functools.reduce(lambda x, _: step(x), range(times), value),
    each=_in_turn,
    together=_in_turn,
    constant=lambda value: value,
)
_JAX = Backend(
    xp=jnp,
    cdf=lambda z: jax.lax.erfc(-z / 2**0.5) / 2,
    squares=lambda a, b: jnp.sum((a[..., None, :] - b[..., None, :, :]) ** 2, axis=-1),
    whitener=whitener,
    repeat=lambda times, step, value: jax.lax.fori_loop(0, times, lambda _, x: step(x), value),
    each=_in_turn,
    together=lambda function, items: jax.vmap(function)(items),
    constant=jax.lax.stop_gradient,
)


def backend_of(arrays: Any) -> Backend:
    """JAX's, if it made any array of this tree."""
    return _JAX if any(isinstance(x, jax.Array) for x in jax.tree.leaves(arrays)) else _NUMPY
