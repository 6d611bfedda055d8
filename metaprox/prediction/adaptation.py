"""Tasks on the device: adapt, then answer queries in chunks of one size."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from metaprox.core import Batch, Learner, Meta, jit
from metaprox.core.types import PyTree
from metaprox.evaluation.pooling import pool_samples
from metaprox.kinds.codec import (
    Answers,
    host_batch,
    padded,
    padded_size,
    require_within_limit,
    support_limit,
)
from metaprox.kinds.records import unpacked
from metaprox.tasks.classes import to_inputs

_CHUNK_ROWS = (128, 1024)
# So many small tasks share a call, which costs more than any one of them.
_TOGETHER, _TOGETHER_ON_HOST = 32, 128
_SMALL_ROWS, _SMALL_VALUES = 64, 2**15


class AdaptedTask:
    """A learner on one support set, which adapts when it is first asked.

    Every task and chunk gets the same `seed`. The support set and any `unlabelled` inputs are on
    the host, with pixels not yet scaled.

    Attributes:
        example: One input, as stored.
        support: As it was given.
        name: What messages call that.
        knows_noise: Whether the learner's spread is a whole predictive variance.
    """

    def __init__(
        self,
        learner: Learner,
        meta: Meta,
        support: Batch,
        unlabelled: Iterable[np.ndarray],
        *,
        seed: int,
        task: str | None,
    ) -> None:
        self.name = "The support set" + ("" if task is None else f" of {task!r}")
        rows, limit = int(support.mask.sum()), support_limit(support.inputs)
        further = np.array(list(itertools.islice(unlabelled, limit)))
        require_within_limit(self.name, rows, limit, unlabelled=len(further))
        self.example, self.support = support.inputs[0], support
        self.learner, self.meta, self.seed, self._further = learner, meta, seed, further
        self._features = learner.features and functools.partial(_features, learner, meta, support)
        self.knows_noise = learner.distribution is not None
        # The support set passes through the network with every chunk, so few are better.
        self._size = np.clip(len(support.mask), *_CHUNK_ROWS)

    @functools.cached_property
    def adapted(self) -> PyTree:
        """What the learner makes of the support set, and of any unlabelled inputs."""
        further, targets = self._further, self.support.targets
        adapted = _adapt(self.learner, self.meta, self.seed, _as_trees(self.support))
        if not len(further):
            return adapted
        no_labels = np.zeros((len(further), targets.shape[1]), targets.dtype)
        batch = host_batch(further, no_labels, rows=len(further))
        return _refine(self.learner, adapted, self.seed, _as_trees(batch))

    def predict_from(self, adapted: PyTree, inputs: Any) -> tuple[Any, Any]:
        """From inputs like `example` to what `pool_samples` gives, as a pure function."""
        has_logits = self.support.categorical or self.support.sequential
        return _predict(self.learner, adapted, self.seed, has_logits, unpacked(inputs))

    def answer(self, inputs: np.ndarray) -> Answers:
        """The answers for `inputs` `[n, ...]`, none of which depends on the others."""
        predict = functools.partial(self.predict_from, self.adapted)
        return self.answers(*self._in_chunks(predict, inputs))

    def small_rows(self, inputs: np.ndarray) -> int | None:
        """The rows that hold the support set and, on a device, these `inputs`, if that is few."""
        rows = padded_size(max(len(self.support.mask), 0 if self.learner.on_host else len(inputs)))
        is_small = rows <= _SMALL_ROWS and rows * self.example.size <= _SMALL_VALUES
        return rows if is_small and not (len(self._further) or self.example.dtype.names) else None

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """`[n, f]`: what the learner's body makes of them, or else the inputs themselves."""
        if not self._features:
            return inputs.reshape(len(inputs), -1)
        return self._in_chunks(self._features, inputs)[0]

    def _in_chunks(self, function: Callable[..., Any], inputs: np.ndarray) -> list[np.ndarray]:
        """The chunks' size and their noise depend only on the support set."""
        starts = range(0, len(inputs), self._size)
        parts = [function(padded(inputs[at : at + self._size], self._size)) for at in starts]
        return [np.concatenate(x, dtype=float)[: len(inputs)] for x in zip(*parts, strict=True)]

    def doubts(self) -> tuple[bool, np.ndarray]:
        """From the support set, `Answers.blind` for every query, and `Answers.least`."""
        targets = np.asarray(self.support.targets, float)[self.support.mask]
        return not (len(targets) or self.knows_noise), targets.min(0, initial=np.inf)

    def answers(self, outputs: np.ndarray, spread: np.ndarray) -> Answers:
        """What `predict_from` gave, with what the support set says of it."""
        blind, least = self.doubts()
        return Answers(
            outputs=outputs, spread=spread, blind=np.full(len(outputs), blind), least=least
        )


Asked = tuple[AdaptedTask, np.ndarray]


def answer_together(asked: Sequence[Asked]) -> list[Answers]:
    """`task.answer(inputs)` for each pair of one learner. Small tasks share their calls."""
    alike, answers = collections.defaultdict(list), dict[int, Answers]()
    for index, (task, inputs) in enumerate(asked):
        if rows := task.small_rows(inputs):
            alike[rows, id(task.meta)].append(index)
    for (rows, _), members in alike.items():
        on_host = asked[members[0]][0].learner.on_host
        if on_host or len(members) >= _TOGETHER:
            size = _TOGETHER_ON_HOST if on_host else _TOGETHER
            for part in (members[at : at + size] for at in range(0, len(members), size)):
                block = [asked[index] for index in part]
                found = _on_host(block) if on_host else _on_device(block, rows)
                for index, (task, inputs), *own in zip(part, block, *found, strict=False):
                    answers[index] = task.answers(*(x[: len(inputs)].astype(float) for x in own))
    return [answers.get(i) or task.answer(inputs) for i, (task, inputs) in enumerate(asked)]


def _on_host(block: Sequence[Asked]) -> Any:
    """No shape is compiled, so they are padded only to the largest of the block."""
    learner: Any = block[0][0].learner
    rows = max(1, *(int(task.support.mask.sum()) for task, _ in block))
    support = _stacked([task.support for task, _ in block], rows)
    inputs = _stacked([own for _, own in block], max(len(own) for _, own in block))
    with np.errstate(all="ignore"):  # What is not finite is reported with its query.
        adapted = learner.adapt(jax.device_get(block[0][0].meta), None, support)
        return learner.distribution(adapted, None, inputs)


def _on_device(block: Sequence[Asked], rows: int) -> Any:
    first, filled = block[0][0], itertools.islice(itertools.cycle(block), _TOGETHER)
    stacked = _stacked([(task.support, inputs) for task, inputs in filled], rows)
    return jax.device_get(_adapt_and_predict(first.learner, first.meta, first.seed, *stacked))


def _as_trees(rows: Batch) -> Batch:
    return dataclasses.replace(rows, inputs=unpacked(rows.inputs))


def _stacked(trees: Sequence[PyTree], rows: int) -> PyTree:
    return jax.tree.map(lambda *parts: np.stack([padded(x[:rows], rows) for x in parts]), *trees)


@jit
@functools.partial(jax.vmap, in_axes=(None, None, None, 0, 0))
def _adapt_and_predict(
    learner: Learner, meta: Meta, seed: int, support: Batch, inputs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    adapted = _adapt(learner, meta, seed, support)
    return _predict(learner, adapted, seed, support.categorical or support.sequential, inputs)


@jit
def _adapt(learner: Learner, meta: Meta, seed: int, support: Batch) -> PyTree:
    support = dataclasses.replace(support, inputs=to_inputs(support.inputs))
    return learner.adapt(meta, jax.random.split(jax.random.key(seed))[0], support)


@jit
def _refine(learner: Learner, adapted: PyTree, seed: int, unlabelled: Batch) -> PyTree:
    assert learner.refine
    unlabelled = dataclasses.replace(unlabelled, inputs=to_inputs(unlabelled.inputs))
    return learner.refine(adapted, jax.random.key(seed), unlabelled)


@jit
def _features(learner: Learner, meta: Meta, support: Batch, inputs: jax.Array) -> tuple[jax.Array]:
    assert learner.features
    support = dataclasses.replace(support, inputs=to_inputs(support.inputs))
    return (learner.features(meta, jax.random.key(0), support, to_inputs(inputs)),)


@functools.partial(jit, static_argnums=(3,))
def _predict(
    learner: Learner, adapted: PyTree, seed: int, categorical: bool, inputs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    key, inputs = jax.random.split(jax.random.key(seed))[1], to_inputs(inputs)
    if learner.distribution:
        return learner.distribution(adapted, key, inputs)
    return pool_samples(learner, learner.predict(adapted, key, inputs), categorical=categorical)
