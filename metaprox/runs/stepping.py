"""One compiled training program for all configs that differ only in floats and seed."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.core.paths import by_path, stacked
from metaprox.core.types import Metrics, PyTree
from metaprox.errors import InputError
from metaprox.kinds import Data
from metaprox.runs.hosts import gather
from metaprox.runs.tracing import StaticConfig, Traced, traced_values
from metaprox.training import TrainState
from metaprox.training.task_axis import map_over


class Stepper:
    """Trains members, `width` at a time. Making one compiles it, which finds a config's faults.

    A single run is a sweep of one, so a member equals its solo run. States go in and come out as
    host arrays, which ties no checkpoint to a set of devices.

    Attributes:
        starts: Each member's state before the first step.
        width: The members that one call of `advance` takes, over all devices.
    """

    def __init__(self, configs: Sequence[ConfigDict], data: Data) -> None:
        train = configs[0].train
        self._static = StaticConfig.of(configs[0], data.card)
        self._values = [traced_values(config) for config in configs]
        tasks = data.tasks("train")
        self.starts: list[TrainState] = [
            jax.device_get(_init(self._static, values, tasks)) for values in self._values
        ]
        self._mesh = device_mesh(train.devices)
        self._tasks = _replicated(tasks, self._mesh) if self._mesh else tasks
        # Members need no communication, so devices share those when there are enough of them.
        self._shards_members = self._mesh is not None and len(configs) >= self._mesh.size
        devices = self._mesh.size if self._mesh and self._shards_members else 1
        share = math.ceil(len(configs) / devices)
        chunk = 1 if share == 1 else train.member_chunk or min(gather(self._members_that_fit()))
        # Equal chunks, so that the last needs little padding.
        self._chunk = math.ceil(share / math.ceil(share / chunk))
        self.width = self._chunk * devices
        if train.steps:
            self.advance({0: self.starts[0]}, 0)

    def advance(
        self, states: Mapping[int, TrainState], steps: int
    ) -> dict[int, tuple[TrainState, Metrics]]:
        """Takes up to `train.log_every` steps from up to `width` states, by member's index."""
        members = [(state, self._values[index]) for index, state in states.items()]
        members += members[-1:] * (self.width - len(members))
        compiled = _train_steps(self._static, self._mesh, self._shards_members, self._chunk)
        ends, log = jax.device_get(compiled(stacked(members), self._tasks, np.int32(steps)))
        log = {name: values[:, :steps] for name, values in log.items()}
        return dict(zip(states, _unstack((ends, log)), strict=False))

    def _members_that_fit(self) -> int:
        """How many members to vmap: one on a CPU, else as many as half the free memory holds."""
        free = _free_device_bytes()
        if free is None:
            return 1
        alone = _train_steps(self._static, self._mesh, self._shards_members, 1)
        member = stacked([(self.starts[0], self._values[0])])
        needs = alone.lower(member, self._tasks, np.int32(0)).compile().memory_analysis()
        return max(1, free // 2 // (needs.temp_size_in_bytes + 2 * needs.output_size_in_bytes))


def trace_step(config: ConfigDict, data: Data) -> TrainState:
    """Finds the faults that a step would, without compiling. It returns the state's shapes."""
    static, values = StaticConfig.of(config, data.card), traced_values(config)

    def step(values: Traced, tasks: TaskSource) -> TrainState:
        start, tasks = _init(static, values, tasks), static.augmented(values, tasks)
        state, metrics = static.trainer(values).step(start, jax.random.key(0), tasks)
        if by_path(state).keys() != by_path(start).keys():
            raise InputError("meta_loss must hand back a state like meta.state.")
        if any(map(np.ndim, metrics.values())):
            raise InputError("The metrics of meta_loss must be scalars.")
        return state

    return jax.eval_shape(step, values, data.tasks("train"))


def device_mesh(requested: int | None) -> Mesh | None:
    """A mesh of the `requested` number of devices, by default all; `None` for one."""
    devices = jax.devices()
    if requested and requested > len(devices):
        raise InputError(f"train.devices is {requested}, but JAX finds {len(devices)}.")
    if requested and requested < len(devices) and jax.process_count() > 1:
        raise InputError("Several hosts use all their devices, so leave train.devices unset.")
    devices = devices[:requested]
    # `jax.make_mesh` would give explicit axes, which vmapped convolutions do not support.
    return Mesh(np.array(devices), "devices") if len(devices) > 1 else None


@jax.jit
def _init(static: StaticConfig, values: Traced, tasks: TaskSource) -> TrainState:
    key = jax.random.fold_in(jax.random.key(values["seed"]), 0)
    return static.trainer(values).init(key, static.augmented(values, tasks))


@functools.lru_cache(maxsize=8)
def _train_steps(static: StaticConfig, mesh: Mesh | None, shards_members: bool, chunk: int) -> Any:
    member_mesh, task_mesh = (mesh, None) if shards_members else (None, mesh)

    def train_steps(members: PyTree, tasks: TaskSource, steps: jax.Array) -> PyTree:
        def run(
            member: tuple[TrainState, Traced], tasks: TaskSource, steps: jax.Array
        ) -> tuple[TrainState, Metrics]:
            state, values = member
            return static.trainer(values, task_mesh).run(
                state,
                jax.random.fold_in(jax.random.key(values["seed"]), 1),
                static.augmented(values, tasks),
                steps=static.config.train.log_every,
                limit=steps,
            )

        return map_over(run, members, tasks, steps, chunk_size=chunk, mesh=member_mesh)

    everywhere = NamedSharding(mesh, PartitionSpec()) if mesh else None
    return jax.jit(train_steps, out_shardings=everywhere)


def _free_device_bytes() -> int | None:
    memory = jax.local_devices()[0].memory_stats()
    return memory["bytes_limit"] - memory["bytes_in_use"] if memory else None


def _replicated(tasks: TaskSource, mesh: Mesh) -> TaskSource:
    # `device_put` would send every host's copy of the data to all the others, to compare them.
    everywhere = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(np.shape(x), everywhere, lambda _: np.asarray(x)),
        tasks,
    )


def _unstack(tree: PyTree) -> list[PyTree]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, map(np.array, one)) for one in zip(*leaves, strict=True)]
