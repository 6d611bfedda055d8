"""The records and function bundles that everything else is written against."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from metaprox.core.groups import Groups, HeldOut
from metaprox.core.inputs import as_inputs, row_count
from metaprox.core.losses import Loss, row_loss
from metaprox.errors import InputError, list_some

PyTree = Any
Scalar = float | jax.Array
"""A float hyperparameter. It may be traced, so nothing branches on its value."""
Metrics = dict[str, jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """Labelled rows of one task.

    Attributes:
        inputs: `[n, ...]`, or any pytree of such arrays.
        targets: `[n, d]`. Booleans are one-hot labels of `d` classes, and floats are regression
            targets. Integers are sequences of `d` token ids, with −1 where there is none. Losses
            and metrics follow from that dtype.
        mask: `[n]` booleans that mark the real rows. Padding must be finite.
        classes: For tasks of fewer than `d` ways, `[n, d]` booleans that mark the real classes.
            Every row has its own copy, so that rows can be indexed like the other arrays.
    """

    inputs: PyTree
    targets: jax.Array
    mask: jax.Array
    classes: jax.Array | None = None

    @classmethod
    def from_values(cls, inputs: PyTree, targets: ArrayLike) -> Batch:
        """A regression batch from inputs `[n, ...]` and targets `[n]` or `[n, d]`."""
        targets = jnp.asarray(targets, float)
        return cls._unpadded(inputs, targets[:, None] if targets.ndim == 1 else targets)

    @classmethod
    def from_labels(cls, inputs: PyTree, labels: ArrayLike, *, classes: int) -> Batch:
        """A classification batch from inputs `[n, ...]` and labels `[n]` that count from 0."""
        traced = any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(labels))
        labels = jnp.asarray(labels) if traced else np.asarray(labels)
        if labels.ndim != 1:
            raise InputError(f"Labels must have shape [n], not {list(labels.shape)}.")
        if not traced and (wrong := np.unique(labels[~np.isin(labels, range(classes))])).size:
            found = list_some(list(map(str, wrong)))
            raise InputError(f"Labels of {classes} classes are 0 to {classes - 1}, not {found}.")
        targets = jax.nn.one_hot(labels.astype(int), classes, dtype=bool)
        return cls._unpadded(inputs, targets)

    @classmethod
    def from_tokens(
        cls, inputs: PyTree, targets: ArrayLike, mask: ArrayLike | None = None
    ) -> Batch:
        """A batch of sequences, for a model that gives logits `[n, T, vocabulary]`.

        `targets` `[n, T]` are token ids, and `mask` `[n, T]` marks those that count. A row's loss
        is the mean over these, and a row without any is padding.
        """
        targets = jnp.asarray(targets)
        mask = jnp.ones(targets.shape, bool) if mask is None else jnp.asarray(mask, bool)
        is_whole = jnp.issubdtype(targets.dtype, jnp.integer)
        if targets.ndim != 2 or mask.shape != targets.shape or not is_whole:
            raise InputError(
                f"Tokens must be whole numbers [n, T] with a mask of that shape, not "
                f"{targets.dtype} {list(targets.shape)} and {list(mask.shape)}."
            )
        batch = cls._unpadded(inputs, jnp.where(mask, targets.astype(int), -1))
        return dataclasses.replace(batch, mask=batch.positions.any(-1))

    @classmethod
    def _unpadded(cls, inputs: PyTree, targets: jax.Array) -> Batch:
        if (rows := row_count(inputs := as_inputs(inputs))) != len(targets):
            raise InputError(f"There are {rows} inputs but {len(targets)} targets.")
        return cls(inputs=inputs, targets=targets, mask=jnp.ones(rows, bool))

    @property
    def sequential(self) -> bool:
        """Whether the targets are sequences of tokens."""
        return jnp.issubdtype(self.targets.dtype, jnp.integer)

    @property
    def positions(self) -> jax.Array:
        """Of sequences, the booleans `[n, T]` that mark the tokens that count."""
        return self.targets >= 0

    @property
    def categorical(self) -> bool:
        """Whether the targets are class labels."""
        return self.targets.dtype == bool

    def mean(self, values: jax.Array) -> jax.Array:
        """The mean of `values` `[n]` over the real rows."""
        return jnp.sum(values, where=self.mask) / jnp.maximum(self.mask.sum(), 1)

    def restrict(self, logits: jax.Array) -> jax.Array:
        """`logits` `[..., n, d]`, with no probability left for classes that the task lacks."""
        return logits if self.classes is None else jnp.where(self.classes, logits, -1e9)

    def without_labels(self) -> Batch:
        """These rows, with targets that are all zero or `False`."""
        return dataclasses.replace(self, targets=jnp.zeros_like(self.targets))

    def join(self, other: Batch) -> Batch:
        """These rows, followed by those of `other`."""
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), self, other)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Episode:
    """One task: the rows to adapt on and the rows to be scored on.

    Attributes:
        support: The rows to adapt on.
        query: The rows to be scored on.
        origin: Where a finite source drew the task from: the index of each label's class
            `[ways]`, or the index of the task `[1]`.
        unlabelled: Further rows of the task, without their labels, for a learner's `refine`.
        weight: How much the task counts, such as its size. A meta-step takes the weighted mean of
            its tasks' gradients. A test counts every episode alike.
    """

    support: Batch
    query: Batch
    origin: jax.Array | None = None
    unlabelled: Batch | None = None
    weight: Scalar | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Output:
    """What a model gives.

    Attributes:
        value: `[n, d]`, or `[n, T, d]` for sequences.
        penalty: A scalar to add to a loss: its KL terms.
        statistics: What it normalised by, if it can be given those again. The `apply` of such a
            model also takes `statistics=`, and uses them in place of the context rows'.
        penalty_offsets: `[n]`, if part of `penalty` is a mean over the context rows: how far each
            row's own share is from that mean. With them, a loss on other rows gets their penalty.
    """

    value: jax.Array
    penalty: Scalar = 0.0
    statistics: PyTree = ()
    penalty_offsets: Scalar = 0.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Meta:
    """What is meta-learned.

    Attributes:
        params: Updated by the meta-gradient.
        state: Carried from task to task without a gradient, such as the inner Adam's moments.
            Every task starts from it, and the trainer averages what the tasks hand back.
    """

    params: PyTree
    state: PyTree = ()


class Apply(Protocol):
    """A model's forward pass on inputs `[n, ...]`.

    `context`, `[n]` booleans, marks the rows that feed normalisation statistics and per-row
    penalties; `None` means all rows. With `train=False` a row's value depends only on that row,
    the context rows and the key, so a stochastic model shares its noise between rows.
    """

    def __call__(  # noqa: D102
        self,
        params: PyTree,
        key: jax.Array,
        inputs: PyTree,
        *,
        train: bool,
        context: jax.Array | None = None,
    ) -> Output: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model:
    """A network as pure functions.

    Attributes:
        init: `(key, inputs) -> params`.
        apply: `(params, key, inputs, *, train, context=None) -> Output`.
        loss: `(outputs, targets) -> [n]`, what learners minimise on each row.
        objective: For tasks that are not labelled rows, `(params, key, support or query) ->
            scalar`. Methods that adapt by gradient steps then minimise that.
    """

    init: Callable[[jax.Array, PyTree], PyTree]
    apply: Apply
    loss: Loss = row_loss
    objective: Callable[[PyTree, jax.Array, Any], jax.Array] | None = None

    def row_losses(self, outputs: jax.Array, batch: Batch) -> jax.Array:
        """The `loss` `[n]` of `outputs` on `batch`, among the classes that its task has."""
        losses = self.loss(batch.restrict(outputs), batch.targets)
        if losses.shape != batch.mask.shape:
            raise InputError(
                f"A model's loss must give one number for each of the {len(batch.mask)} rows, not "
                f"{list(losses.shape)}."
            )
        return losses

    def normalized_by(self, statistics: PyTree) -> Model:
        """This model, fixed to the `statistics` of one of its outputs, or to an average of them."""
        fixed = {"statistics": statistics} if jax.tree.leaves(statistics) else {}
        return dataclasses.replace(self, apply=functools.partial(self.apply, **fixed))


class Predict(Protocol):
    """Outputs `[samples, n, d]` for inputs `[n, ...]`; a sample is a draw, particle or view.

    Normalisation statistics come from the support set, or from the inputs of `context` if given.
    """

    def __call__(  # noqa: D102
        self, adapted: PyTree, key: jax.Array, inputs: PyTree, *, context: Batch | None = None
    ) -> jax.Array: ...


MetaLossResult = tuple[jax.Array, tuple[PyTree, Metrics]]
MetaLoss = Callable[[Meta, jax.Array, Episode], MetaLossResult]
Observe = Callable[[PyTree], PyTree]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """A meta-learning method, as pure functions of one task.

    Attributes:
        init: `(key, support) -> Meta`.
        adapt: `(meta, key, support) -> adapted`, an opaque pytree.
        predict: `(adapted, key, inputs, *, context=None) -> [samples, n, d]`. A `context` batch,
            if given, supplies the normalisation statistics in place of the support set.
        meta_loss: `(meta, key, episode) -> (loss, (state, metrics))`. The gradient of `loss`
            with respect to `meta.params` is the meta-gradient.
        trace: For methods that adapt in steps, `(meta, key, support, observe)` returns
            `observe(adapted)` before the first step and after each one, stacked.
        averages: Whether the samples' logits or their probabilities are averaged to classify.
        refine: For methods that learn from rows without labels, `(adapted, key, unlabelled) ->
            adapted`. It gets an episode's `unlabelled` rows, and the queries too only under the
            `transductive` protocol.
        distribution: For methods that know their predictive distribution, `(adapted, key, inputs)`
            gives the mean and variance `[n, d]`, noise included; or log-probabilities `[n, d]` and
            the doubt about them `[n, 1]`, in nats. It is used in place of pooling samples.
        fit: For methods that can be solved on whole tasks, `(seed, groups)` gives `Meta` and
            cross-validated predictions, on the host. A run on a table starts from that.
        features: For methods with a fixed body, `(meta, key, support, inputs)` gives its features
            `[n, f]`, by which prediction tells a query that is unlike every example.
        divergence: For policies, `(old params, new params, key, episode)` gives the KL divergence
            between the two, which `trust_region` bounds.
        on_host: Whether `adapt` and `distribution` also take only NumPy's arrays and no key, with
            a first axis of tasks. Prediction then compiles nothing.
    """

    init: Callable[[jax.Array, Batch], Meta]
    adapt: Callable[[Meta, jax.Array, Batch], PyTree]
    predict: Predict
    meta_loss: MetaLoss
    trace: Callable[[Meta, jax.Array, Batch, Observe], PyTree] | None = None
    averages: Literal["logits", "probabilities"] = "logits"
    refine: Callable[[PyTree, jax.Array, Batch], PyTree] | None = None
    distribution: Callable[[PyTree, jax.Array, jax.Array], tuple[jax.Array, jax.Array]] | None = (
        None
    )
    fit: Callable[[int, Groups], tuple[Meta, HeldOut]] | None = None
    features: Callable[[Meta, jax.Array, Batch, jax.Array], jax.Array] | None = None
    divergence: Callable[[PyTree, PyTree, jax.Array, Episode], jax.Array] | None = None
    on_host: bool = False


class TaskSource(Protocol):
    """A distribution over tasks. If it is a pytree, its arrays are not compiled into programs.

    One that changes as training goes on also has `at_step(step) -> TaskSource`.
    """

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode."""
        ...
