"""One task on the device: adapt once, then answer its queries in chunks of one size."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Self

import jax
import numpy as np

from metaprox.core import Batch, Learner, Meta
from metaprox.core.types import PyTree
from metaprox.errors import InputError, RunError
from metaprox.evaluation.pooling import pool_members
from metaprox.tasks.classes import to_inputs

MAX_SUPPORT_ROWS = 4**7
MAX_SUPPORT_VALUES = 2**25
_CHUNK_ROWS = (128, 1024)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answers:
    """What `pool_members` gives for n queries: `outputs` `[n, d]`, and the members' `spread`."""

    outputs: np.ndarray
    spread: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """The rows of `parts`, one after another, in double precision."""
        arrays = zip(*((part.outputs, part.spread) for part in parts), strict=True)
        outputs, spread = (np.concatenate(pieces, dtype=np.float64) for pieces in arrays)
        return cls(outputs=outputs, spread=spread)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adapter:
    """A learner and what it learned. Every task and chunk gets the same `seed`."""

    learner: Learner
    meta: Meta
    seed: int

    def answer(self, support: Batch, queries: Iterable[np.ndarray], *, name: str) -> Answers:
        """Adapts on `support` and predicts `queries`, an input at a time, by the support protocol.

        The chunk's size and the noise depend only on `support`, so a query's answer does not
        depend on the other queries.

        Args:
            support: On the host, as stored: pixels are not scaled yet.
            queries: Read only as they are needed.
            name: What messages call the support set.
        """
        rows, limit = int(support.mask.sum()), support_limit(support.inputs)
        if rows > limit:
            raise InputError(
                f"{name} has {rows:,} examples, and the limit for this run is {limit:,}, since "
                "they pass through the network together. Keep a sample."
            )
        adapted = _adapt(self.learner, self.meta, self.seed, support)
        # The support set passes through the network with every chunk, so few are better.
        size = np.clip(len(support.mask), *_CHUNK_ROWS)
        remaining, parts = iter(queries), []
        while chunk := list(itertools.islice(remaining, size)):
            inputs = padded(np.array(chunk), size)
            pooled = _predict(self.learner, adapted, self.seed, inputs, support.categorical)
            outputs, spread = (np.asarray(x)[: len(chunk)] for x in pooled)
            if not (np.isfinite(outputs).all() and np.isfinite(spread).all()):
                raise RunError(
                    f"{name} gave predictions that are not finite: adaptation diverged. "
                    "Look for values far outside the range of the training data."
                )
            parts.append(Answers(outputs=outputs, spread=spread))
        return Answers.joined(parts)


def support_limit(inputs: np.ndarray | jax.Array) -> int:
    """The most support examples of this kind, `[n, ...]`, that one task may have."""
    return min(MAX_SUPPORT_ROWS, MAX_SUPPORT_VALUES // inputs[0].size)


def padded(array: np.ndarray, rows: int) -> np.ndarray:
    """`array` with zeros, or `False`, up to this many `rows`."""
    whole = np.zeros((rows, *array.shape[1:]), array.dtype)
    whole[: len(array)] = array
    return whole


def host_batch(inputs: np.ndarray, targets: np.ndarray, *, rows: int) -> Batch:
    """A batch padded to `rows`. It is made on the host, where a new shape compiles nothing."""
    parts = {"inputs": inputs, "targets": targets, "mask": np.ones(len(inputs), bool)}
    return Batch(**jax.tree.map(lambda part: padded(part, rows), parts))


@jax.jit
def _adapt(learner: Learner, meta: Meta, seed: int, support: Batch) -> PyTree:
    support = dataclasses.replace(support, inputs=to_inputs(support.inputs))
    return learner.adapt(meta, jax.random.split(jax.random.key(seed))[0], support)


@jax.jit(static_argnames="categorical")
def _predict(
    learner: Learner, adapted: PyTree, seed: int, inputs: jax.Array, categorical: bool
) -> tuple[jax.Array, jax.Array]:
    members = learner.predict(adapted, jax.random.split(jax.random.key(seed))[1], to_inputs(inputs))
    return pool_members(learner, members, categorical=categorical)
