"""A sweep as a pure function."""

from collections.abc import Callable

import jax
from jax.sharding import Mesh

from metaprox.core.sources import traceable
from metaprox.core.types import Metrics, PyTree, TaskSource
from metaprox.training.task_axis import map_over
from metaprox.training.trainer import Trainer, TrainState


def train_sweep(
    build: Callable[[PyTree], Trainer],
    hyperparameters: PyTree,
    keys: jax.Array,
    tasks: TaskSource,
    *,
    steps: int,
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[TrainState, Metrics]:
    """Trains many members from scratch in one program. It is pure; `jit` it.

    A member is `trainer.run(trainer.init(fold_in(key, 0), tasks), fold_in(key, 1), tasks)`, which
    are the keys that `metaprox train` derives from `jax.random.key(seed)`.

    Args:
        build: From one member's hyperparameters, which are traced, to its trainer.
        hyperparameters: A pytree of floats `[members]`.
        keys: `[members]`.
        tasks: What all members train on.
        steps: The number of meta-steps.
        chunk_size: Members per vmap. By default 1 on a CPU, and all of them elsewhere.
        mesh: Share the members among its devices.

    Returns:
        The final states, with a leading axis of members, and each metric `[members, steps]`.
    """

    def train(member: tuple[PyTree, jax.Array], tasks: TaskSource) -> tuple[TrainState, Metrics]:
        values, key = member
        trainer = build(values)
        start = trainer.init(jax.random.fold_in(key, 0), tasks)
        return trainer.run(start, jax.random.fold_in(key, 1), tasks, steps=steps)

    return map_over(
        train, (hyperparameters, keys), traceable(tasks), chunk_size=chunk_size, mesh=mesh
    )
