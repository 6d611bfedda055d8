import re

import jax
import numpy as np
import optax
import pytest

from metaprox import learners, models
from metaprox.core import Solver
from metaprox.tasks import class_tasks
from metaprox.training import Trainer


def lowered(platform):
    activation = models.Activation("stochastic_lwta", kl="closed_form")
    network = models.conv4((4, 4), outputs=2, activation=activation, downsample="max_pool")
    learner = learners.maml(
        models.gaussian(network), Solver(optimizer=optax.sgd(0.1), steps=2, batch_size=2)
    )
    trainer = Trainer(learner=learner, optimizer=optax.adam(0.1), tasks_per_step=2, chunk_size=2)
    tasks = class_tasks(np.zeros((9, 7, 7, 1), np.uint8), [3, 3, 3], ways=2, shots=2, queries=1)
    key = jax.eval_shape(jax.random.key, 0)
    traced = jax.jit(trainer.step).trace(jax.eval_shape(trainer.init, key, tasks), key, tasks)
    return traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerators_step_has_no_loop_and_no_grouped_convolution(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    program = lowered(platform)
    assert not re.search(r"stablehlo.while|group_count = [2-9]|inlineable", program)


@pytest.mark.parametrize(
    ("switch", "sign"),
    [("PATCHES", "feature_group_count = 2"), ("LOOP_FREE", "while"), ("UNROLL", "while")],
)
def test_a_switch_brings_the_plain_form_back(switch, sign, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setenv(f"METAPROX_{switch}", "off")
    assert sign in lowered("cuda")
