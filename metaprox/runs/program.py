"""One compiled training program for all configs that differ only in floats and seed."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from metaprox.configs.overrides import flatten
from metaprox.core import Learner, TaskSource
from metaprox.core.types import Metrics, PyTree
from metaprox.errors import InputError
from metaprox.runs.assembly import build_learner, build_optimizer
from metaprox.runs.data import Data, DataCard, episode_shape
from metaprox.tasks import Augmented
from metaprox.training import Trainer, TrainState
from metaprox.training.task_axis import map_over

Traced = dict[str, Any]


def traced_values(config: ConfigDict) -> Traced:
    """The values that reach the program as arguments: the seed and the float hyperparameters."""
    floats = {
        key: np.float32(value)
        for key, value in flatten(config).items()
        if isinstance(value, float) and not key.startswith("data.")
    }
    return floats | {"seed": np.int32(config.seed)}


def program_key(config: ConfigDict) -> str:
    """Equal for the configs that can share a program."""
    return json.dumps(
        flatten(config) | dict.fromkeys(traced_values(config), "traced"), sort_keys=True
    )


class Program:
    """Trains members together. A single run is a sweep of one, so a member equals its solo run.

    States go in and come out as host arrays, which ties no checkpoint to a set of devices.
    """

    def __init__(self, configs: Sequence[ConfigDict], data: Data) -> None:
        self._config, self._data = configs[0], data
        self._values = _stack([traced_values(config) for config in configs])
        self._mesh = _mesh(self._config.train.devices)
        # Members need no communication, so devices share those when there are enough of them.
        self._shards_members = self._mesh is not None and len(configs) >= self._mesh.size
        self._tasks = data.train
        if self._mesh:
            self._tasks = jax.device_put(data.train, NamedSharding(self._mesh, PartitionSpec()))
        self._build_for_test = functools.partial(_learner_for_test, self._config, data.card)

    def learner(self, config: ConfigDict) -> jax.tree_util.Partial:
        """Builds a member's learner for evaluation; all members share one compilation."""
        return jax.tree_util.Partial(self._build_for_test, traced_values(config))

    def init(self) -> list[TrainState]:
        """Each member's state before the first step."""

        def init(values: Traced, tasks: TaskSource) -> TrainState:
            trainer, key, tasks = self._setup(values, tasks)
            return trainer.init(jax.random.fold_in(key, 0), tasks)

        def init_all(values: Traced, tasks: TaskSource) -> TrainState:
            return map_over(lambda one: init(one, tasks), values, chunk_size=1)

        return _unstack(jax.jit(init_all)(self._values, self._data.train))

    def advance(self, states: Sequence[TrainState], steps: int) -> list[tuple[TrainState, Metrics]]:
        """Takes up to `train.log_every` steps, and returns each member's state and metrics."""
        total = np.int32(self._config.train.steps)
        state, log = self._advance(
            _stack(states), self._values, self._tasks, np.int32(steps), total
        )
        return _unstack(
            (state, {name: np.asarray(values)[:, :steps] for name, values in log.items()})
        )

    @functools.cached_property
    def _advance(self) -> Any:
        chunk_size = self._config.train.member_chunk or self._members_that_fit()
        mesh = self._mesh if self._shards_members else None

        def advance(states: TrainState, values: Traced, *shared: Any) -> PyTree:
            return map_over(
                lambda member: self._run(*member, *shared),
                (states, values),
                chunk_size=chunk_size,
                mesh=mesh,
            )

        replicated = NamedSharding(self._mesh, PartitionSpec()) if self._mesh else None
        return jax.jit(advance, out_shardings=replicated)

    def _run(
        self, state: TrainState, values: Traced, tasks: TaskSource, steps: Any, total: Any
    ) -> tuple[TrainState, Metrics]:
        trainer, key, tasks = self._setup(values | {"train.steps": total}, tasks)
        every = self._config.train.log_every
        return trainer.run(state, jax.random.fold_in(key, 1), tasks, steps=every, limit=steps)

    def _setup(self, values: Traced, tasks: TaskSource) -> tuple[Trainer, jax.Array, TaskSource]:
        config = _with_values(self._config, values)
        trainer = Trainer(
            learner=build_learner(config, self._data.card),
            optimizer=build_optimizer(config.train),
            tasks_per_step=config.train.tasks,
            chunk_size=config.train.task_chunk,
            mesh=None if self._shards_members else self._mesh,
        )
        augment = config.get("augment")
        if augment and (augment.shift or augment.flip or augment.jitter is not None):
            tasks = Augmented(
                source=tasks, shift=augment.shift, flip=augment.flip, jitter=augment.jitter
            )
        return trainer, jax.random.key(config.seed), tasks

    def _members_that_fit(self) -> int:
        """How many members to vmap: as many as half of an accelerator's free memory holds."""
        memory = jax.local_devices()[0].memory_stats()
        if not memory or len(self._values["seed"]) == 1:
            return 1
        one = (self.init()[0], _unstack(self._values)[0], self._tasks, 1, 1)
        needs = jax.jit(self._run).lower(*one).compile().memory_analysis()
        free = memory["bytes_limit"] - memory["bytes_in_use"]
        return max(1, free // 2 // (needs.temp_size_in_bytes + 2 * needs.output_size_in_bytes))


def _learner_for_test(config: ConfigDict, card: DataCard, values: Traced) -> Learner:
    ways = episode_shape(config, "eval").get("ways")
    return build_learner(_with_values(config, values), card, outputs=ways)


def _with_values(config: ConfigDict, values: Traced) -> ConfigDict:
    loose = ConfigDict(config.to_dict(), type_safe=False)
    with loose.ignore_type():
        loose.update_from_flattened_dict(values)
    return loose


def _mesh(requested: int | None) -> Mesh | None:
    devices = jax.devices()
    if requested and requested > len(devices):
        raise InputError(f"train.devices is {requested}, but JAX finds {len(devices)}.")
    devices = devices[:requested]
    # `jax.make_mesh` would give explicit axes, which vmapped convolutions do not support.
    return Mesh(np.array(devices), "devices") if len(devices) > 1 else None


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _unstack(tree: PyTree) -> list[PyTree]:
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return [structure.unflatten(map(np.asarray, member)) for member in zip(*leaves, strict=True)]
