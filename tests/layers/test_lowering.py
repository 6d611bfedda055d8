import jax
import numpy as np
import optax
import pytest

from metaprox import learners, models
from metaprox.core import Solver
from metaprox.tasks import class_tasks
from metaprox.training import Trainer


@pytest.fixture(scope="module")
def traced_training():
    activation = models.Activation("stochastic_lwta", kl="closed_form")
    network = models.conv4((4, 4), outputs=2, activation=activation, downsample="max_pool")
    learner = learners.maml(models.gaussian(network), Solver(optimizer=optax.sgd(0.1), steps=2))
    trainer = Trainer(learner=learner, optimizer=optax.adam(0.1), tasks_per_step=2, chunk_size=2)
    tasks = class_tasks(np.zeros((6, 7, 7, 1), np.uint8), [2, 2, 2], ways=2, shots=1, queries=1)
    key = jax.eval_shape(jax.random.key, 0)
    state = jax.eval_shape(trainer.init, key, tasks)
    return jax.jit(trainer.run, static_argnames="steps").trace(state, key, tasks, steps=2)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_training_lowers_for_accelerators_without_the_cpu_kernels(traced_training, platform):
    program = traced_training.lower(lowering_platforms=(platform,)).as_text()
    assert "feature_group_count = 2" in program
    assert "inlineable" not in program
