"""The meta-step, and many of them in one loop."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from metaprox.core.paths import merged, unfrozen
from metaprox.core.sharing import jit
from metaprox.core.sources import traceable
from metaprox.core.types import Episode, Learner, Meta, Metrics, PyTree, TaskSource
from metaprox.layers import rows
from metaprox.training.task_axis import mean_over_tasks, scaled


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainState:
    """All that training needs to go on: `meta`, the outer optimiser's state and the `step`."""

    meta: Meta
    optimizer_state: optax.OptState
    step: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trainer:
    """Trains any learner on any task source. Its methods are pure; `jit` or `vmap` them.

    Task i of step t uses the key `fold_in(fold_in(key, t), i)`, so resuming, chunking and sharding
    leave the episodes as they are.

    Attributes:
        learner: The method.
        optimizer: The outer optimiser. One that asks for a `value` gets the mean `query_loss` that
            the learner logs, or else its `support_loss`, or else its `meta_loss`.
        tasks_per_step: The meta-batch.
        chunk_size: Tasks per vmap. By default 1 on a CPU, and all of them elsewhere.
        mesh: Share each step's tasks among its devices. If it has an axis named `tasks`, only that
            does so, and the others are left to the sharding of a `lora` model's base weights.
        frozen: A regular expression. Parameters whose path, such as `body/conv_0/kernel`,
            contains a match get no meta-gradient and never change.
        share_rows: Share the rows of tasks that are left over, or of a step's only task, among the
            devices too. Only `conv4` and `resnet12` can, and it pays only on large feature maps.
    """

    learner: Learner
    optimizer: optax.GradientTransformation
    tasks_per_step: int
    chunk_size: int | None = None
    mesh: Mesh | None = None
    frozen: str | None = None
    share_rows: bool = False

    def init(self, key: jax.Array, tasks: TaskSource) -> TrainState:
        """The state before the first step."""
        return self.start_from(self.learner.init(key, tasks.sample(key).support))

    def start_from(self, meta: Meta) -> TrainState:
        """The state before the first step, with parameters of one's own."""
        optimizer_state = self.optimizer.init(unfrozen(meta.params, self.frozen))
        return TrainState(meta=meta, optimizer_state=optimizer_state, step=jnp.zeros((), jnp.int32))

    def gradient(self, meta: Meta, key: jax.Array, tasks: TaskSource) -> tuple[Meta, Metrics]:
        """Over one meta-batch, the mean meta-gradient and handed-back state, and mean metrics."""
        return self._gradient_and_loss(meta, key, tasks)[:2]

    def _mean(
        self, function: Callable[..., PyTree], key: jax.Array, tasks: TaskSource, *shared: PyTree
    ) -> PyTree:
        """The mean of `function(key, episode, *shared)` over the meta-batch, by any weights."""

        def one_task(
            index: jax.Array, key: jax.Array, tasks: TaskSource, *shared: PyTree
        ) -> PyTree:
            episode_key, learner_key = jax.random.split(jax.random.fold_in(key, index))
            values = function(learner_key, episode := tasks.sample(episode_key), *shared)
            if (weight := getattr(episode, "weight", None)) is None:
                return values, None
            return scaled(values, weight), jnp.asarray(weight, float)

        layout: Any = {name: getattr(self, name) for name in ("chunk_size", "mesh", "share_rows")}
        mean, weight = mean_over_tasks(
            one_task, self.tasks_per_step, key, traceable(tasks), *shared, **layout
        )
        return mean if weight is None else scaled(mean, 1 / weight)

    def _gradient_and_loss(self, meta: Meta, key: jax.Array, tasks: TaskSource) -> PyTree:
        def one_task(key: jax.Array, episode: Episode, meta: Meta) -> PyTree:
            def loss(free: PyTree) -> PyTree:
                return self.learner.meta_loss(
                    Meta(params=merged(meta.params, free), state=meta.state), key, episode
                )

            free = unfrozen(meta.params, self.frozen)
            (value, (state, metrics)), gradient = jax.value_and_grad(loss, has_aux=True)(free)
            # A first-order rule's own loss is only a device for its gradient.
            value = metrics.get("query_loss", metrics.get("support_loss", value))
            return Meta(params=gradient, state=state), metrics, value

        return self._mean(one_task, key, tasks, meta)

    def _divergence(
        self, old: PyTree, key: jax.Array, tasks: TaskSource, free: PyTree
    ) -> jax.Array:
        def one_task(key: jax.Array, episode: Episode, old: PyTree, free: PyTree) -> jax.Array:
            assert self.learner.divergence is not None
            return self.learner.divergence(old, merged(old, free), key, episode)

        return self._mean(one_task, key, tasks, old, free)

    def step(
        self, state: TrainState, key: jax.Array, tasks: TaskSource
    ) -> tuple[TrainState, Metrics]:
        """One meta-step. Pass the same `key` at every step."""
        key = jax.random.fold_in(key, state.step)
        tasks = tasks.at_step(state.step) if hasattr(tasks, "at_step") else tasks
        mean, metrics, loss = self._gradient_and_loss(state.meta, key, tasks)
        free = unfrozen(state.meta.params, self.frozen)
        extras = {"value": loss, "grad": mean.params}
        if self.learner.divergence:
            extras["divergence_fn"] = partial(self._divergence, state.meta.params, key, tasks)
        with rows.shared_among(self.mesh if self.share_rows else None):
            updates, optimizer_state = optax.with_extra_args_support(self.optimizer).update(
                mean.params, state.optimizer_state, free, **extras
            )
        params = merged(state.meta.params, optax.apply_updates(free, updates))
        meta = Meta(params=params, state=mean.state)
        state = TrainState(meta=meta, optimizer_state=optimizer_state, step=state.step + 1)
        return state, metrics | {"gradient_norm": jnp.asarray(optax.tree.norm(mean.params))}

    def run(
        self,
        state: TrainState,
        key: jax.Array,
        tasks: TaskSource,
        *,
        steps: int,
        limit: int | jax.Array | None = None,
    ) -> tuple[TrainState, Metrics]:
        """Takes `steps` meta-steps in one loop on the device, and returns each metric `[steps]`.

        `limit`, which may be traced, stops it after fewer steps with no new compilation; the
        metrics of the steps not taken are zero.
        """
        return jit(partial(self._run, key, tasks, steps, limit))(state)

    def _run(
        self, key: jax.Array, tasks: TaskSource, steps: int, limit: Any, state: TrainState
    ) -> tuple[TrainState, Metrics]:
        step = jax.jit(lambda state: self.step(state, key, tasks))

        def advance(index: jax.Array, carry: PyTree) -> PyTree:
            state, metrics = step(carry[0])
            return state, jax.tree.map(lambda log, x: log.at[index].set(x), carry[1], metrics)

        shapes = jax.eval_shape(step, state)[1]
        log = jax.tree.map(lambda x: jnp.zeros((steps, *x.shape), x.dtype), shapes)
        taken = steps if limit is None else jnp.minimum(limit, steps)
        return jax.lax.fori_loop(0, taken, advance, (state, log))
