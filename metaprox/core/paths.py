"""Parameters by their paths, such as `body/conv_0/kernel`."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from metaprox.core.types import PyTree
from metaprox.errors import InputError


def by_path(tree: PyTree, *, separator: str = "/") -> dict[str, Any]:
    """The arrays of `tree`, in order."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=separator): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def with_leaves(tree: PyTree, leaves: list[Any]) -> PyTree:
    """`tree`, with `leaves` in place of its own."""
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def stacked(trees: Sequence[PyTree]) -> PyTree:
    """Trees of one structure as one, on the host, with a new first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unfrozen(params: PyTree, frozen: str | None) -> PyTree:
    """`params` with `None` for those whose path contains a match of the expression `frozen`."""
    if not frozen:
        return params
    arrays = by_path(params)
    if not any(re.search(frozen, path) for path in arrays):
        raise InputError(f"frozen={frozen!r} matches none of: {', '.join(arrays)}.")
    return with_leaves(params, [None if re.search(frozen, p) else x for p, x in arrays.items()])


def merged(params: PyTree, free: PyTree) -> PyTree:
    """`params`, with new values for the part that `unfrozen` gave."""
    return jax.tree.map(lambda old, new: old if new is None else new, params, free)
