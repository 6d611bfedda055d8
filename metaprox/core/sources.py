"""Any task source as an argument of a compiled program."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from metaprox.core.paths import with_leaves
from metaprox.core.types import Episode, TaskSource

_ARRAY = np.ndarray | jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _ArraysOf:
    """Any object with `sample`, as a pytree of its arrays alone. The rest stays as it is."""

    arrays: dict[int, jax.Array]
    source: Callable[[dict[int, jax.Array]], TaskSource] = dataclasses.field(
        metadata={"static": True}
    )

    def sample(self, key: jax.Array) -> Episode:
        return self.source(self.arrays).sample(key)


def traceable(source: TaskSource) -> TaskSource:
    """`source`, in a form that `jit` takes even if it is a plain object or has sizes as leaves."""
    leaves = jax.tree.leaves(source)
    if all(isinstance(leaf, _ARRAY | float) for leaf in leaves):
        return source
    arrays: dict[int, Any] = {i: x for i, x in enumerate(leaves) if isinstance(x, _ARRAY)}
    return _ArraysOf(
        arrays,
        lambda new: with_leaves(source, [new.get(i, leaf) for i, leaf in enumerate(leaves)]),
    )
