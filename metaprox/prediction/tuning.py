"""Fine-tuning an encoder on a support set: MinibatchProx's test step, with w its own weights."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from metaprox.core import Batch, Model, Output, Solver
from metaprox.core.paths import by_path
from metaprox.core.regularizers import squared_l2
from metaprox.core.ridge import Ridge
from metaprox.core.types import PyTree
from metaprox.encoders import Encoder
from metaprox.encoders.encoder import unit
from metaprox.encoders.network import Stage
from metaprox.errors import InputError, checked
from metaprox.kinds.codec import padded
from metaprox.models import lora
from metaprox.prediction.candidates import Candidate, Lesson, Together
from metaprox.prediction.folds import TUNING_FOLDS
from metaprox.prediction.kernel_head import KernelHead

# docs/predicting.md says on which data these were chosen.
STRENGTH = 0.001
BLOCKS = {"text": 6, "images": 2}
RATE, FEWEST_STEPS, PASSES = 0.002, 8, 2
# Logits this flat keep pulling each class together after its examples are all classified.
LOGIT_SCALE = 2.5
_RANK, _BATCH, _MOST_STEPS, _MOST_TOKENS, _HEAD_STRENGTH = 8, 16, 250, 64, 0.3
_MOST_BYTES = 2**31


def tune(lesson: Lesson, frozen: Candidate, strength: float = STRENGTH) -> Candidate:
    """Solves argmin L(v) + (λ/2)‖v − w‖², for the mean cross-entropy L and λ = `strength`.

    v is a linear head and LoRA factors for the encoders' last blocks. At w, the head is the
    closed-form one and the factors change nothing. The kernel head then replaces the linear one.
    Examples that were learned from say nothing of new ones, so it also solves without each fold.
    """
    items, count = [lesson.items[row] for row in frozen.rows], len(frozen.rows)
    encoding, labels, texts = (
        frozen.encoding,
        frozen.labels,
        frozen.points.take(np.arange(count)).texts,
    )
    if ((folds := _folds(labels, count)) < 0).all():
        logging.getLogger(__name__).warning(
            "The encoder is not fine-tuned, since no class has two examples to check that with."
        )
        return frozen
    tails = [_Tail(encoder, items) for encoder in encoding.encoders]
    steps = int(np.clip(PASSES * count / _BATCH, FEWEST_STEPS, _MOST_STEPS))
    solve = _solver(tails, encoding, steps, several=labels.ndim > 1)
    targets = labels if labels.ndim > 1 else np.eye(labels.max() + 1, dtype=bool)[labels]
    states = jax.device_put([tail.states for tail in tails])

    def tuned_on(taught: np.ndarray) -> Together:
        """`taught` marks rows of `frozen`, of which the names come last."""
        head = _linear_head(frozen.points.vectors[taught], targets[taught])
        mask, answers = (jnp.asarray(padded(x[:count], len(states[0]))) for x in (taught, targets))
        batch = Batch(inputs=states, targets=answers, mask=mask)
        start = {"head": head, "factors": [tail.start for tail in tails]}
        factors = jax.device_get(solve(start, [tail.stacks for tail in tails], batch, strength))
        return Together(list(map(_Tail.changed, tails, factors)), encoding.lengths)

    def candidate(changed: Together, parts: Sequence[np.ndarray]) -> Candidate:
        points = frozen.points._replace(vectors=changed.joined(parts), texts=texts)
        return lesson.with_names(changed, points, frozen.rows, parts)

    held = np.zeros(targets[:count].shape)
    for fold in np.unique(folds[folds >= 0]):
        changed, taught = tuned_on(folds != fold), np.flatnonzero(folds != fold)
        parts = [own[:count] for own in map(_Tail.vectors, tails, changed.encoders)]
        points, tested = candidate(changed, parts).points, np.flatnonzero(folds == fold)
        head = KernelHead(points.take(taught), labels[taught], encoding.encoder.token_ids)
        held[tested] = head.scores(points.take(tested))
    # In the end the examples are embedded as queries will be, with every token of a long text.
    changed = tuned_on(np.ones(len(labels), bool))
    parts = [np.stack([checked(x) for x in own.stream(items)]) for own in changed.encoders]
    return dataclasses.replace(candidate(changed, parts), held=held)


class _Tail:
    """An encoder's last blocks, stacked where they are alike so that a loop compiles just one.

    Attributes:
        states: What enters them for each example, padded to whole minibatches.
        stacks: Stages whose weights have a leading axis over blocks.
        start: For each stack, the factors that change nothing.
    """

    def __init__(self, encoder: Encoder, items: Sequence[Any]) -> None:
        self._encoder, depth = encoder, len(encoder.split(0)[0]) - 1
        self._blocks = min(BLOCKS[encoder.reads], depth)
        self.states = padded(self._read(items), _BATCH * math.ceil(len(items) / _BATCH))
        alike = itertools.groupby(
            encoder.split(self._blocks)[1], lambda stage: jax.tree.map(np.shape, stage)
        )
        self.stacks = [jax.tree.map(lambda *x: np.stack(x), *stages) for _, stages in alike]
        self.start, random = [], np.random.default_rng(0)
        for stack in self.stacks:
            model = _adapted(jax.tree.map(lambda x: x[0], stack))
            shapes = jax.eval_shape(model.init, jax.random.key(0), None)
            count = len(jax.tree.leaves(stack)[0])

            def drawn(path: Any, like: Any, count: int = count) -> np.ndarray:
                size = (path[-1].key == "a") * (_RANK / like.size) ** 0.5
                return np.float32(size) * random.standard_normal((count, *like.shape), np.float32)

            self.start.append(jax.tree.map_with_path(drawn, shapes))
        self.stacks = jax.device_put(self.stacks)

    def apply(self, stacks: Sequence[Stage], factors: PyTree, states: jax.Array) -> jax.Array:
        """The vectors, with the `factors`."""
        pairs = zip(stacks, factors, strict=True)
        return self._encoder.finish([Stage(_loop, {"base": x, "own": y}) for x, y in pairs], states)

    def changed(self, factors: PyTree) -> Encoder:
        """The whole encoder, with the `factors`."""
        each = [
            jax.tree.map(lambda x, i=i: x[i], own)
            for own in factors
            for i in range(len(jax.tree.leaves(own)[0]))
        ]
        before = [None] * len(self._encoder.split(self._blocks)[0])
        return self._encoder.changed(by_path(before + each))

    def vectors(self, changed: Encoder) -> np.ndarray:
        """Those of the `states`."""
        batches = self.states.reshape(-1, _BATCH, *self.states.shape[1:])
        return np.concatenate([changed.finish(changed.split(self._blocks)[1], x) for x in batches])

    def _read(self, items: Sequence[Any]) -> np.ndarray:
        encoder, results, size = self._encoder, list[np.ndarray](), 0
        for result in map(checked, encoder.stream(items, stop_before=self._blocks)):
            results.append(result)
            if (size := size + result.nbytes) > _MOST_BYTES:
                raise InputError(
                    f"Fine-tuning {encoder.name} has room for {len(results) - 1:,} of these "
                    f"{len(items):,} examples. Keep a sample, or do not fine-tune."
                )
        shape = results[0].shape
        if encoder.reads == "text":  # A few long texts would otherwise set the cost of all.
            usual = np.quantile([len(result) for result in results], 0.75)
            shape = (min(4 * math.ceil(usual / 4), _MOST_TOKENS), shape[1])
        return np.stack([encoder.fitted(result, self._blocks, shape) for result in results])


def _adapted(block: Stage) -> Model:
    """Its inputs are the arguments of the block."""

    def apply(params: PyTree, key: jax.Array, inputs: PyTree, **_: Any) -> Output:
        return Output(value=block.apply(params, *inputs))

    whole = Model(init=lambda *_: block.weights, apply=apply)
    return lora(whole, block.weights, rank=_RANK, match="(weight|kernel)$")


def _loop(weights: PyTree, x: jax.Array, *context: jax.Array) -> jax.Array:
    def one(x: jax.Array, block: PyTree) -> tuple[jax.Array, None]:
        model, key = _adapted(block["base"]), jax.random.key(0)
        return model.apply(block["own"], key, (x, *context), train=False).value, None

    if len(jax.tree.leaves(weights)[0]) == 1:  # Such a block may change the shape.
        return one(x, jax.tree.map(lambda part: part[0], weights))[0]
    return jax.lax.scan(one, x, weights)[0]


def _solver(
    tails: Sequence[_Tail], encoding: Together, steps: int, *, several: bool
) -> Callable[[PyTree, PyTree, Batch, float], PyTree]:
    """From w, the tails' stacks, the examples and λ to the factors."""
    adam = optax.adam(optax.linear_schedule(RATE * (FEWEST_STEPS / steps) ** 0.5, 0, steps))
    solver = Solver(optimizer=adam, steps=steps, batch_size=_BATCH, balanced=not several)

    @jax.jit
    def solve(anchor: PyTree, stacks: PyTree, batch: Batch, strength: float) -> PyTree:
        def objective(params: PyTree, _: jax.Array, rows: Batch) -> jax.Array:
            parts = list(map(_Tail.apply, tails, stacks, params["factors"], rows.inputs))
            scores = encoding.joined(parts) @ params["head"]["weight"] + params["head"]["bias"]
            if several:
                logits = LOGIT_SCALE * (2 * scores - 1)
                losses = optax.sigmoid_binary_cross_entropy(logits, rows.targets).sum(-1)
            else:
                losses = optax.softmax_cross_entropy(LOGIT_SCALE * scores, 1.0 * rows.targets)
            return jnp.mean(losses, where=rows.mask) + strength * squared_l2(params, anchor)

        return solver.minimize(objective, anchor, jax.random.key(0), batch).params["factors"]

    return solve


def _linear_head(vectors: np.ndarray, targets: np.ndarray) -> PyTree:
    """Ridge regression on the centred vectors, with its penalty in units of their variance."""
    centre, usual = unit(vectors).mean(0), targets.mean(0)
    gram = (rows := unit(vectors) - centre) @ rows.T
    penalty = _HEAD_STRENGTH * gram.diagonal().mean() + 1e-9
    weight = rows.T @ Ridge.fit(gram, targets - usual, penalty).weights
    return {"weight": np.float32(weight), "bias": np.float32(usual - centre @ weight)}


def _folds(labels: np.ndarray, count: int) -> np.ndarray:
    """Each row's fold, with every class spread evenly. A name or a class's only example has −1."""
    _, first, kinds, sizes = np.unique(labels[:count], True, True, True, axis=0)
    order = np.lexsort([np.random.default_rng(0).random(count), first[kinds := kinds.ravel()]])
    folds = np.full(len(labels), -1)
    folds[order] = np.arange(count) % TUNING_FOLDS
    folds[:count][(sizes[kinds] == 1) & (labels.ndim == 1)] = -1
    return folds
