"""A batch's inputs: an array `[n, ...]`, or any pytree of such arrays with the same n rows."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.errors import InputError

Inputs = Any


def as_inputs(given: Any) -> Inputs:
    """`given` with arrays for leaves. A list, or a tuple that holds no array, is one array."""

    def is_one_array(node: Any) -> bool:
        if type(node) is tuple:
            return not any(np.ndim(part) for part in jax.tree.leaves(node))
        return isinstance(node, list)

    return jax.tree.map(jnp.asarray, given, is_leaf=is_one_array)


def row_count(inputs: Inputs) -> int:
    """n. It refuses parts that disagree."""
    rows = {
        jax.tree_util.keystr(at): np.shape(x)[:1] for at, x in jax.tree.leaves_with_path(inputs)
    }
    for at, part in jax.tree.leaves_with_path(inputs):
        if isinstance(part, np.ndarray) and part.dtype.kind in "OSU":
            raise InputError(f"inputs{jax.tree_util.keystr(at)} must be numbers, not {part.dtype}.")
    if len(counts := set(rows.values())) != 1 or () in counts:
        found = ", ".join(f"inputs{at} has {sum(count)}" for at, count in rows.items())
        raise InputError(f"All parts of the inputs need the same rows, but {found or 'none is'}.")
    return counts.pop()[0]


def taken(inputs: Inputs, rows: Any) -> Inputs:
    """`inputs[rows]`, in every part."""
    return jax.tree.map(lambda part: part[rows], inputs)


def joined(*several: Inputs) -> Inputs:
    """The rows of one after those of another."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *several)


def flattened(inputs: Inputs, axes: int = 1) -> Any:
    """All the parts side by side, as one vector for each place on the first `axes`."""
    parts = jax.tree.leaves(inputs)
    rows = [x.reshape(*x.shape[:axes], math.prod(x.shape[axes:])) for x in parts]
    xp = jnp if any(isinstance(x, jax.Array) for x in parts) else np
    return xp.concatenate(rows, -1) if rows[1:] else rows[0]


def require_array(inputs: Inputs, taker: str) -> None:
    """Refuses inputs of several parts, for a `taker` that cannot know which to read."""
    if not hasattr(inputs, "shape"):
        raise InputError(
            f"{taker} takes one array, not a {type(inputs).__name__}. Write a model that gives it "
            "the part that it should read."
        )
