"""Adapting and predicting once per view."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.testing import assert_allclose

from metaprox import models
from metaprox.core import Batch, Solver
from metaprox.learners import over_views, prox_head, reptile
from metaprox.tasks import class_tasks, image_views
from metaprox.testing import check_learner

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).random((24, 6, 6, 2), np.float32)
SUPPORT = Batch.from_labels(IMAGES[:4], np.arange(4) % 2, classes=2)
SYMMETRIES = functools.partial(image_views, turn=True, flip=True)


@functools.partial(jax.jit, static_argnums=0)
def members(learner, support, inputs, context=None):
    adapted = learner.adapt(learner.init(KEY, SUPPORT), KEY, support)
    return learner.predict(adapted, KEY, inputs, context=context)


def moved(batch, move):
    return dataclasses.replace(batch, inputs=move(batch.inputs))


def test_each_view_gets_its_own_descent(task, float64):
    learner = reptile(task.model, Solver(optimizer=optax.sgd(0.1), steps=3))
    viewed = over_views(learner, lambda x: jnp.stack([x, -2 * x]))
    found = members(viewed, task.support.batch, task.query.x)
    for member, factor in zip(found, (1, -2), strict=True):
        support = dataclasses.replace(task.support, x=factor * task.support.x)
        assert_allclose(
            member[:, 0], factor * task.query.x @ support.descend(task.start, [0.1] * 3)
        )


def test_the_context_is_viewed_like_the_queries():
    learner, flip = prox_head(models.conv4((4,))), lambda x: x[:, :, ::-1]
    viewed = over_views(learner, functools.partial(image_views, flip=True))
    context = dataclasses.replace(SUPPORT, inputs=IMAGES[8:12])
    expected = members(learner, moved(SUPPORT, flip), flip(IMAGES[4:8]), moved(context, flip))
    assert_allclose(members(viewed, SUPPORT, IMAGES[4:8], context)[1:], expected, atol=1e-4)


def test_all_eight_symmetries_make_the_answer_the_same_for_a_turned_episode():
    learner, turn = prox_head(models.conv4((4,))), lambda x: np.rot90(x, 1, (1, 2))

    def change(learner):
        before = members(learner, SUPPORT, IMAGES[4:8]).mean(0)
        return abs(members(learner, moved(SUPPORT, turn), turn(IMAGES[4:8])).mean(0) - before).max()

    assert change(over_views(learner, SYMMETRIES)) < 1e-4 < 0.1 < change(learner)


def test_views_draw_their_own_noise():
    learner = prox_head(models.conv4((4,), activation="stochastic_lwta"), samples=3)
    found = members(over_views(learner, lambda x: jnp.stack([x, x])), SUPPORT, IMAGES[4:8])
    assert found.shape == (6, 4, 2)
    assert abs(found[:3] - found[3:]).max() > 0.01


def test_it_passes_the_checks_for_learners():
    tasks = class_tasks(IMAGES, np.full(4, 6), ways=2, shots=2, queries=2)
    check_learner(over_views(prox_head(models.conv4((4,))), SYMMETRIES), tasks, equivariant=True)
