"""A task source need not be a pytree of arrays."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import pytest

from metaprox import FixedEpisodes, Learner, Meta, Trainer, tasks

KEY, SHIPPED = jax.random.key(0), tasks.Sinusoids(shots=3, queries=2)


@dataclasses.dataclass
class Plain:
    shots: int

    def sample(self, key):
        return tasks.Sinusoids(shots=self.shots, queries=2).sample(key)


class WithSizes(NamedTuple):
    shots: int
    sample = Plain.sample


def drawn(source):
    def meta_loss(meta, key, episode):
        return meta.params * episode.support.targets.sum(), ((), {})

    learner = Learner(init=None, adapt=None, predict=None, meta_loss=meta_loss)
    trainer = Trainer(learner=learner, optimizer=None, tasks_per_step=2)
    gradient = jax.jit(lambda: trainer.gradient(Meta(params=1.0), KEY, source)[0].params)()
    return gradient, FixedEpisodes(source).block(0)[1]


@pytest.mark.parametrize("source", [Plain(3), WithSizes(3)])
def test_any_object_that_samples_is_trained_and_tested_on(source):
    chex.assert_trees_all_close(drawn(source), drawn(SHIPPED), atol=1e-4)
