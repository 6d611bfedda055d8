"""No learner branches on a float, so any of them can be swept under `vmap`."""

import dataclasses
import inspect
import typing

import jax
import jax.numpy as jnp
import optax
import pytest

from metaprox import learners
from metaprox.core import Batch, Episode, Solver, lp_norm
from metaprox.core.types import Scalar
from metaprox.models import Activation, gaussian, mlp


def swept_losses(build, episode):
    def loss(value):
        learner, key = build(value), jax.random.key(0)
        return learner.meta_loss(learner.init(key, episode.support), key, episode)[0]

    return jax.eval_shape(jax.vmap(loss), jax.ShapeDtypeStruct((2,), "f"))


def floats_of(method):
    hints = typing.get_type_hints(method)
    return [name for name, hint in hints.items() if hint in (Scalar, Scalar | None)]


METHODS = [name for name in learners.__all__ if floats_of(getattr(learners, name))]


@pytest.mark.parametrize("name", METHODS)
def test_every_float_of_a_method_may_be_traced(task, name):
    method, episode = getattr(learners, name), task.episode
    if name == "matching_nets":
        rows = Batch.from_labels(task.query.x, task.query.y > 0, classes=2)
        episode = Episode(support=rows, query=rows)
    episode = dataclasses.replace(episode, origin=jnp.zeros(1, int))

    def build(value):
        options = dict.fromkeys(floats_of(method), value)
        if "solver" in inspect.signature(method).parameters:
            options["solver"] = Solver(optimizer=optax.sgd(value), steps=1)
        if "pooled_weight" in options:
            options["pooled_classes"] = 2
        takes_network = {"model", "body"} & set(inspect.signature(method).parameters)
        return method(*[task.model][: len(takes_network)], **options)

    assert swept_losses(build, episode).shape == (2,)


def test_the_floats_of_models_regularisers_and_the_solver_may_be_traced(task):
    def build(value):
        activation = Activation("stochastic_lwta", temperature=value, kl="sampled", kl_weight=value)
        network = mlp([2], outputs=1, activation=activation)
        return learners.minibatch_prox(
            gaussian(network, initial_std=value, kl="closed_form", kl_weight=value),
            Solver(optimizer=optax.sgd(value), steps=1, tolerance=value),
            prox_strength=value,
            regularizer=lp_norm(p=value, q=value),
        )

    assert swept_losses(build, task.episode).shape == (2,)
