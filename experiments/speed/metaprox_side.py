"""metaprox's side: the real `Trainer`, with episodes sampled on the device."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

import metaprox
from metaprox import Episode, Learner, Model, Output, Solver, learners, models
from metaprox.cli import split_cpu, start_jax
from metaprox.core import TaskSource
from metaprox.core.minibatches import minibatches
from metaprox.layers import native, noise
from metaprox.runs.layout import Layout, choose_layout
from metaprox.runs.optimizers import build_optimizer
from metaprox.tasks import Sinusoids, class_tasks
from metaprox.training import Trainer, TrainState
from metaprox.training.task_axis import map_over
from speed import workloads
from speed.timing import STEPS_PER_CALL, Contender
from speed.workloads import Arrays, Workload

PyTree = Any


def prepare(variant: str, workload: Workload, reference: Path, *, build: Any = None) -> Contender:
    """Compiles the meta-step. `variant` is "metaprox", or that and one departure from it."""
    departure = variant.partition(", ")[2]
    if departure.startswith("no "):
        os.environ[f"METAPROX_{departure.removeprefix('no ').upper()}"] = "off"
    if departure == "with ReLU":
        workload = dataclasses.replace(workload, activation="relu")
    if departure == "AVX2":
        mock.patch.object(native, "available", return_value=(native.Build("avx2"),)).start()
    jax.config.update("jax_enable_compilation_cache", False)  # Compilation is timed too.
    start_jax()
    split_cpu(spare_threads=False)
    trainer, tasks = (build or _build)(
        workload, dtype=departure if departure == "bfloat16" else None
    )
    layout = _layout(workload, trainer)
    trainer = dataclasses.replace(trainer, mesh=layout.mesh, share_rows=layout.rows)
    everywhere = layout.mesh and NamedSharding(layout.mesh, PartitionSpec())
    state, tasks = jax.device_put((start(trainer, tasks), tasks), everywhere)
    began = time.perf_counter()
    run = jax.jit(_program(workload, trainer)).lower(state, tasks, 1).compile()

    def advance(steps: int) -> None:
        jax.block_until_ready(run(state, tasks, steps))

    return Contender(advance=advance, compile_seconds=time.perf_counter() - began)


def first_step(workload: Workload) -> dict[str, Arrays]:
    """The first meta-step's weights, episodes and answer, with its noise frozen."""
    trainer, tasks = _build(workload)
    state = start(trainer, tasks)

    def frozen(key: jax.Array, shape: tuple[int, ...], dtype: Any, *_: Any) -> jax.Array:
        return jnp.full(shape, workloads.FROZEN_NOISE, dtype)

    with mock.patch.multiple(noise, normal=frozen, logistic=frozen):
        answer, _ = jax.jit(_program(workload, trainer))(*jax.device_put((state, tasks)), 1)
    episodes = jax.jit(functools.partial(_first_episodes, workload))(tasks)
    return named(weights=state.meta.params, episodes=episodes, answer=answer)


def named(**groups: PyTree) -> dict[str, Arrays]:
    """Each group's arrays by their paths."""
    return {
        group: {_name(path): np.asarray(x) for path, x in jax.tree.leaves_with_path(tree)}
        for group, tree in groups.items()
    }


def _build(workload: Workload, *, dtype: str | None = None) -> tuple[Trainer, TaskSource]:
    """The trainer and the tasks of `workload`."""
    w = workload
    activation = models.Activation(w.activation, temperature=workloads.TEMPERATURE)
    outputs = w.ways if w.steps else None
    options: dict[str, Any] = {"outputs": outputs, "activation": activation, "dtype": dtype}
    if w.network == "dense":
        model = models.mlp(w.widths, **options)
    elif w.network == "resnet12":
        model = models.resnet12(w.widths, **options)
    else:
        options |= {"depths": w.depths, "stem": w.stem, "linear_end": w.linear_end}
        model = models.conv4(w.widths, downsample=w.network, **options)
    model = models.gaussian(model) if w.gaussian else model
    solver = Solver(optimizer=optax.sgd(w.rate), steps=w.steps, batch_size=w.batch_size)
    match w.method:
        case "maml":
            learner = learners.maml(model, solver, transductive=True)
        case "minibatch_prox":
            learner = learners.minibatch_prox(model, solver, prox_strength=w.prox_strength)
        case "protonets":
            learner = learners.protonets(_normalised_by_all_rows(model))
        case "prox_head":
            learner = learners.prox_head(model, prox_strength=w.prox_strength, folds=w.folds)
        case _:
            learner = learners.reptile(model, solver)
    # As in the presets, a CPU takes the tasks of a tiny network together.
    chunk_size = 25 if w.regression and jax.default_backend() == "cpu" else None
    outer = {"optimizer": "muon" if w.muon else "sgd", "learning_rate": workloads.OUTER_RATE}
    section = metaprox.load_config("sinusoid:reptile", {f"train.{k}": v for k, v in outer.items()})
    # A trace that forgets at once changes nothing, but its state is the last meta-gradient.
    optimizer = optax.chain(optax.trace(0.0), build_optimizer(section.train))
    trainer = Trainer(
        learner=learner, optimizer=optimizer, tasks_per_step=w.tasks, chunk_size=chunk_size
    )
    if w.regression:
        return trainer, Sinusoids(shots=w.shots, queries=w.queries)
    images = w.images().reshape(-1, *w.inputs)
    counts = np.full(workloads.CLASSES, workloads.IMAGES_PER_CLASS)
    return trainer, class_tasks(images, counts, ways=w.ways, shots=w.shots, queries=w.queries)


def _layout(w: Workload, trainer: Trainer) -> Layout:
    """The one that the command line would choose."""
    config = metaprox.preset("omniglot:maml" if w.steps else "omniglot:protonets")
    names = {"dense": "mlp", "resnet12": "resnet12"}
    config.model.update(name=names.get(w.network, "conv4"), widths=w.widths, downsample=w.network)
    config.train.update(tasks=w.tasks, task_chunk=trainer.chunk_size)
    config.learner.update({"inner_batch_size": w.batch_size} if w.steps else {})
    return choose_layout(
        config, list(w.inputs), {"ways": w.ways, "shots": w.shots, "queries": w.queries}
    )


def _normalised_by_all_rows(model: Model) -> Model:
    """As PyTorch's one fused batch normalisation does it."""

    def apply(*arguments: Any, context: jax.Array | None = None, **mode: Any) -> Output:
        return model.apply(*arguments, **mode)

    return dataclasses.replace(model, apply=apply)


def _program(
    workload: Workload, trainer: Trainer
) -> Callable[[TrainState, TaskSource, int], PyTree]:
    def train(state: TrainState, tasks: TaskSource, steps: int) -> PyTree:
        state, log = trainer.run(state, jax.random.key(0), tasks, steps=STEPS_PER_CALL, limit=steps)
        # The metrics are part of a real step, so they must not be optimised away.
        return optax.tree.get(state.optimizer_state, "trace"), log

    def evaluate(state: TrainState, tasks: TaskSource, steps: int) -> PyTree:
        def logits(
            index: jax.Array, step: jax.Array, state: TrainState, tasks: TaskSource
        ) -> jax.Array:
            episode, key = task_of(tasks, step, index)
            return _adapt_and_predict(trainer.learner, state, key, episode)

        def one_batch(step: jax.Array, total: jax.Array) -> jax.Array:
            indices = jnp.arange(workload.tasks)
            return total + map_over(logits, indices, step, state, tasks, mesh=trainer.mesh)

        zeros = jnp.zeros((workload.tasks, workload.ways * workload.queries, workload.ways))
        return {"logits": jax.lax.fori_loop(0, steps, one_batch, zeros)}, None

    return evaluate if workload.method == "evaluate" else train


def _adapt_and_predict(
    learner: Learner, state: TrainState, key: jax.Array, episode: Episode
) -> jax.Array:
    adapted = learner.adapt(state.meta, key, episode.support)
    return learner.predict(adapted, key, episode.query.inputs, context=episode.query)[0]


def task_of(tasks: TaskSource, step: Any, index: jax.Array) -> tuple[Episode, jax.Array]:
    """The episode and the learner's key that `Trainer` gives task `index` of `step`."""
    step_key = jax.random.fold_in(jax.random.key(0), step)
    episode_key, learner_key = jax.random.split(jax.random.fold_in(step_key, index))
    return tasks.sample(episode_key), learner_key


def _first_episodes(workload: Workload, tasks: TaskSource) -> Arrays:
    def one(index: jax.Array) -> PyTree:
        episode, key = task_of(tasks, 0, index)
        arrays = {}
        for name, batch in (("support", episode.support), ("query", episode.query)):
            arrays[f"{name}_inputs"] = batch.inputs
            arrays[f"{name}_targets"] = (
                batch.targets.argmax(1) if batch.categorical else batch.targets
            )
        # The learner splits its key once for the solver, and the solver once for its shuffles.
        shuffle_key = jax.random.split(jax.random.split(key)[0])[0]
        numbered = dataclasses.replace(
            episode.support, inputs=jnp.arange(len(episode.support.mask))
        )
        at = minibatches(numbered, shuffle_key, steps=workload.steps, size=workload.batch_size)
        return arrays | {"rows": jax.vmap(at)(jnp.arange(workload.steps)).inputs}

    return jax.lax.map(one, jnp.arange(workload.tasks))


def start(trainer: Trainer, tasks: TaskSource) -> TrainState:
    """Weights of the usual sizes, drawn on the host to save compiling an initialiser."""
    rng = np.random.default_rng(0)

    def draw(path: jax.tree_util.KeyPath, like: jax.ShapeDtypeStruct) -> np.ndarray:
        centre = {"scale": 1, "rho": -5, "log_std": -1}.get(_name(path).rpartition("/")[2], 0)
        spread = np.prod(like.shape[:-1]) ** -0.5 if like.ndim > 1 else 0.1
        return rng.normal(centre, spread, like.shape).astype(like.dtype)

    shapes = jax.eval_shape(lambda: trainer.init(jax.random.key(0), tasks))
    state = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
    meta = dataclasses.replace(state.meta, params=jax.tree.map_with_path(draw, shapes.meta.params))
    return dataclasses.replace(state, meta=meta)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
