"""One compiled training program for all configs that differ only in floats and seed."""

import dataclasses
import functools
import math
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from metaprox.core import TaskSource, jit
from metaprox.core.paths import by_path, stacked
from metaprox.core.types import Metrics, PyTree
from metaprox.errors import InputError
from metaprox.kinds import Data
from metaprox.runs.hosts import gather
from metaprox.runs.layout import Layout, choose_layout
from metaprox.runs.tracing import StaticConfig, Traced, traced_values
from metaprox.switches import is_on
from metaprox.training import TrainState
from metaprox.training.task_axis import map_over


class _Ahead(NamedTuple):
    """Steps that were launched before they were asked for."""

    request: Hashable
    results: PyTree
    started: float


def _request(states: Mapping[int, TrainState], steps: int) -> Hashable:
    return tuple((index, int(state.step)) for index, state in states.items()), steps


class Stepper:
    """Trains members, `width` at a time. Making one compiles it, which finds a config's faults.

    A single run is a sweep of one, so a member equals its solo run. States go in and come out as
    host arrays, which ties no checkpoint to a set of devices.

    Attributes:
        starts: Each member's state before the first step.
        width: The members that one call of `advance` takes, over all devices.
        seconds: What the steps of the last call took.
    """

    def __init__(self, configs: Sequence[ConfigDict], data: Data) -> None:
        train = configs[0].train
        self._static = StaticConfig.of(configs[0], data.card)
        self._values = [traced_values(config) for config in configs]
        tasks = data.tasks("train")
        self.starts: list[TrainState] = [
            jax.device_get(_init(self._static, values, tasks)) for values in self._values
        ]
        self._layout = choose_layout(
            configs[0], data.card.input_shape, data.shapes["train"], len(configs)
        )
        self._mesh = self._layout.mesh
        self._tasks = _replicated(tasks, self._mesh) if self._mesh else tasks
        self._ahead: _Ahead | None = None
        devices = self._mesh.size if self._mesh and self._layout.members else 1
        share = math.ceil(len(configs) / devices)
        chunk = 1 if share == 1 else train.member_chunk or min(gather(self._members_that_fit()))
        # Equal chunks, so that the last needs little padding.
        self._chunk = math.ceil(share / math.ceil(share / chunk))
        self.width = self._chunk * devices
        if train.steps:
            self.advance({0: self.starts[0]}, 0)

    def advance(
        self, states: Mapping[int, TrainState], steps: int, *, then: int = 0
    ) -> dict[int, tuple[TrainState, Metrics]]:
        """Takes up to `train.log_every` steps from up to `width` states, by member's index.

        An accelerator goes straight on to the `then` steps that the next call is expected to ask
        for, from its own copy of the states, while the caller logs and saves these.
        """
        ahead, self._ahead = self._ahead, None
        if ahead and ahead.request == _request(states, steps):
            (kept, shown), started = ahead.results, ahead.started
        else:
            started = time.perf_counter()
            members = [(state, self._values[index]) for index, state in states.items()]
            members += members[-1:] * (self.width - len(members))
            kept, shown = self._launch(_replicated(stacked(members), self._mesh), steps)
        later = self._launch(kept, then) if then and is_on("resident") else None
        ends, log = jax.device_get(shown)
        self.seconds = time.perf_counter() - started
        log = {name: values[:, :steps] for name, values in log.items()}
        advanced = dict(zip(states, _unstack((ends, log)), strict=False))
        if later:
            reached = {index: state for index, (state, _) in advanced.items()}
            self._ahead = _Ahead(_request(reached, then), later, started + self.seconds)
        return advanced

    def _launch(self, members: PyTree, steps: int) -> PyTree:
        program = _train_steps(self._static, self._layout, self._chunk)
        return program(members, self._tasks, np.int32(steps))

    def _members_that_fit(self) -> int:
        """How many members to vmap: one on a CPU, else as many as half the free memory holds."""
        free = _free_device_bytes()
        if free is None:
            return 1
        alone = _train_steps(self._static, self._layout, 1)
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


@jit
def _init(static: StaticConfig, values: Traced, tasks: TaskSource) -> TrainState:
    key = jax.random.fold_in(jax.random.key(values["seed"]), 0)
    return static.trainer(values).init(key, static.augmented(values, tasks))


@functools.lru_cache(maxsize=8)
def _train_steps(static: StaticConfig, layout: Layout, chunk: int) -> Any:
    mesh = layout.mesh
    member_mesh, task_mesh = (mesh, None) if layout.members else (None, mesh)

    def train_steps(members: PyTree, tasks: TaskSource, steps: jax.Array) -> PyTree:
        def run(
            member: tuple[TrainState, Traced], tasks: TaskSource, steps: jax.Array
        ) -> tuple[TrainState, Metrics]:
            state, values = member
            trainer = dataclasses.replace(
                static.trainer(values), mesh=task_mesh, share_rows=layout.rows
            )
            return trainer.run(
                state,
                jax.random.fold_in(jax.random.key(values["seed"]), 1),
                static.augmented(values, tasks),
                steps=static.config.train.log_every,
                limit=steps,
            )

        ends, log = map_over(run, members, tasks, steps, chunk_size=chunk, mesh=member_mesh)
        # The first is donated to the next call, while the host reads the second.
        return (ends, members[1]), (ends, log)

    everywhere = NamedSharding(mesh, PartitionSpec()) if mesh else None
    return jit(train_steps, out_shardings=everywhere, donate_argnums=0)


def _free_device_bytes() -> int | None:
    memory = jax.local_devices()[0].memory_stats()
    return memory["bytes_limit"] - memory["bytes_in_use"] if memory else None


def _replicated(tree: PyTree, mesh: Mesh | None) -> PyTree:
    if mesh is None:
        return jax.device_put(tree)
    # `device_put` would send every host's copy of the data to all the others, to compare them.
    everywhere = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(np.shape(x), everywhere, lambda _: np.asarray(x)),
        tree,
    )


def _unstack(tree: PyTree) -> list[PyTree]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, map(np.array, one)) for one in zip(*leaves, strict=True)]
