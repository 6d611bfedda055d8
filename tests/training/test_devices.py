"""Several devices equal one. JAX fixes their number as it starts, so this file is also a script."""

import dataclasses
import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from metaprox import FixedEpisodes, Model, Output, Solver, Trainer, evaluate, learners, models
from metaprox.tasks import Sinusoids, class_tasks
from metaprox.training import train_sweep

WAVES = Sinusoids(shots=4, queries=3)
LINE = Model(
    init=lambda key, inputs: jax.random.normal(key, (2,)),
    apply=lambda params, key, inputs, **_: Output(value=params[0] * inputs + params[1]),
)
RATES = np.float32([0.01, 0.02, 1e30, 0.03])


def build(rate, **options):
    learner = learners.maml(LINE, Solver(optimizer=optax.sgd(rate), steps=2))
    return Trainer(learner=learner, optimizer=optax.adam(0.1), tasks_per_step=4, **options)


def solo(rate, seed, **options):
    trainer, key = build(rate, **options), jax.random.key(seed)
    start = trainer.init(jax.random.fold_in(key, 0), WAVES)
    return trainer.run(start, jax.random.fold_in(key, 1), WAVES, steps=3)


def swept(**options):
    keys = jax.vmap(jax.random.key)(np.arange(len(RATES)))
    return train_sweep(build, RATES, keys, WAVES, steps=3, **options)


def convolutional_gradient(mesh):
    images = np.random.default_rng(0).integers(256, size=(6, 4, 4, 1), dtype=np.uint8)
    tasks = class_tasks(images, np.full(3, 2), ways=2, shots=2, queries=0)
    solver = Solver(optimizer=optax.sgd(0.1, momentum=0.9), steps=2)
    learner = learners.minibatch_prox(models.conv4((2,), outputs=2), solver, prox_strength=0.5)
    trainer = Trainer(learner=learner, optimizer=optax.sgd(1), tasks_per_step=3, mesh=mesh)
    key = jax.random.key(0)
    if mesh:  # As a run places its data.
        tasks = jax.device_put(tasks, NamedSharding(mesh, PartitionSpec()))
    return jax.jit(lambda tasks: trainer.gradient(trainer.init(key, tasks).meta, key, tasks))(tasks)


def shared_rows(mesh, method, tasks_per_step):
    """Of four tasks one is left over, and neither 4 nor 8 rows divide among three devices."""
    images = np.random.default_rng(0).integers(256, size=(12, 4, 4, 1), dtype=np.uint8)
    tasks = class_tasks(images, np.full(3, 4), ways=2, shots=2, queries=2)
    activation = models.Activation("stochastic_lwta", kl="closed_form", kl_weight=1.0)
    if method == "maml":
        model = models.conv4((4,), outputs=2, activation=activation, downsample="max_pool")
        learner = learners.maml(model, Solver(optimizer=optax.sgd(0.1), steps=1))
    else:
        body = models.conv4((4,), activation=activation)
        learner = learners.prox_head(body, folds=2, running_statistics=True)
    trainer = Trainer(learner=learner, optimizer=optax.sgd(1), tasks_per_step=tasks_per_step)
    trainer, key = dataclasses.replace(trainer, mesh=mesh, share_rows=True), jax.random.key(0)
    gradient = jax.jit(lambda: trainer.gradient(trainer.init(key, tasks).meta, key, tasks))
    assert ("all_gather" in gradient.lower().as_text()) == bool(mesh)
    return gradient()


def evaluated(mesh):
    trainer, episodes = build(0.02), FixedEpisodes(WAVES, count=30)
    meta = trainer.init(jax.random.key(0), WAVES).meta
    return evaluate(trainer.learner, meta, episodes, mesh=mesh).scores


# Neither four tasks nor four members divide evenly among three devices.
CASES = {
    "tasks": lambda mesh: jax.jit(lambda: solo(0.02, 1, mesh=mesh))(),
    "members": lambda mesh: jax.jit(lambda: swept(mesh=mesh))(),
    "convolution": convolutional_gradient,
    "rows left over": lambda mesh: shared_rows(mesh, "maml", 4),
    "rows of one task": lambda mesh: shared_rows(mesh, "prox_head", 1),
    "episodes": evaluated,
}


@pytest.fixture(scope="module")
def on_three_devices():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    return pickle.loads(subprocess.check_output([sys.executable, __file__], env=environment))


def assert_close(actual, desired):
    jax.tree.map(lambda a, d: np.testing.assert_allclose(a, d, 1e-4, 1e-6), actual, desired)


def assert_members_equal_solo_runs(members):
    one = jax.jit(solo)
    for seed, rate in enumerate(RATES):
        member = jax.tree.map(lambda x, seed=seed: np.asarray(x)[seed], members)
        assert np.isfinite(member[0].meta.params).all() == (rate < 1)
        if rate < 1:
            assert_close(member, one(rate, seed))


def test_tasks_on_three_devices_equal_one(on_three_devices):
    assert_close(on_three_devices["tasks"], jax.jit(solo)(np.float32(0.02), 1))


def test_inner_gradients_are_not_summed_over_devices(on_three_devices):
    assert_close(on_three_devices["convolution"], convolutional_gradient(None))


@pytest.mark.parametrize("case", ["rows left over", "rows of one task", "episodes"])
def test_sharing_changes_no_answer(on_three_devices, case):
    assert_close(on_three_devices[case], CASES[case](None))


def test_members_on_three_devices_equal_solo_runs(on_three_devices):
    assert_members_equal_solo_runs(on_three_devices["members"])


def test_vmapped_members_equal_solo_runs():
    assert_members_equal_solo_runs(jax.jit(lambda: swept(chunk_size=4))())


if __name__ == "__main__":
    assert jax.device_count() == 3
    mesh = Mesh(np.array(jax.devices()), "devices")
    outputs = {name: case(mesh) for name, case in CASES.items()}
    pickle.dump(jax.device_get(outputs), sys.stdout.buffer)
