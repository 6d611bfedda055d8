"""Prediction by the normalisation statistics of training."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from metaprox import models
from metaprox.core import Batch, Episode, Meta, Solver, with_head
from metaprox.learners import prox_head, reptile, with_running_statistics
from metaprox.tasks import class_tasks
from metaprox.testing import check_learner

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).random((24, 6, 6, 2), np.float32)
BODY = models.centered(models.conv4((4,), depths=(1,), downsample="max_pool"))


def batch(inputs):
    return Batch.from_labels(inputs, np.arange(len(inputs)) % 2, classes=2)


@pytest.mark.parametrize(
    "model", [BODY, models.gaussian(with_head(BODY, 3))], ids=["centred", "wrapped"]
)
def test_stored_statistics_stand_in_for_the_rows_that_they_came_from(model):
    @jax.jit
    def outputs():
        params = model.init(KEY, IMAGES)
        together = model.apply(params, KEY, IMAGES, train=False, context=np.arange(24) < 20)
        fixed = model.normalized_by(model.apply(params, KEY, IMAGES[:20], train=False).statistics)
        alone, own = (m.apply(params, KEY, IMAGES[20:], train=False) for m in (fixed, model))
        return together.value[20:], alone.value, own.value

    expected, found, by_own_rows = outputs()
    assert_allclose(found, expected, atol=1e-5)
    assert np.abs(by_own_rows - expected).max() > 0.05


def test_the_state_is_a_moving_average_that_prediction_centres_by(identity):
    support, query = (batch(rows.reshape(12, -1)[:, :5]) for rows in (IMAGES[:12], IMAGES[12:]))
    learner = prox_head(models.centered(identity), running_statistics=True)
    meta = learner.init(KEY, query)
    state = learner.meta_loss(meta, KEY, Episode(support=support, query=query))[1][0]
    mean = 0.98 * query.inputs.mean(0) + 0.02 * support.inputs.mean(0)
    assert_allclose(jax.tree.leaves(state), [mean], rtol=1e-6)

    adapted = learner.adapt(Meta(params=meta.params, state=state), KEY, support)
    plain, shifted = prox_head(identity), dataclasses.replace(support, inputs=support.inputs - mean)
    expected = plain.predict(
        plain.adapt(plain.init(KEY, shifted), KEY, shifted), KEY, query.inputs - mean
    )
    for context in (None, query):
        found = learner.predict(adapted, KEY, query.inputs, context=context)
        assert_allclose(found, expected, atol=1e-4)


def test_it_leaves_the_meta_gradient_alone(meta_gradient):
    episode = Episode(support=batch(IMAGES[:4]), query=batch(IMAGES[4:8]))
    without, kept = (
        meta_gradient(prox_head(BODY, running_statistics=keeps), episode)[1]
        for keeps in (False, True)
    )
    assert optax.tree.norm(optax.tree.sub(kept, without)) < 1e-5 * optax.tree.norm(without)


def test_it_passes_the_checks_for_learners():
    tasks = class_tasks(IMAGES, np.full(4, 6), ways=2, shots=2, queries=2)
    check_learner(prox_head(BODY, running_statistics=True), tasks, equivariant=True)


def by_reptile(model):
    return reptile(model, Solver(optimizer=optax.sgd(0.1, momentum=0.5), steps=2))


def test_a_wrapped_method_adapts_and_predicts_by_the_average_of_its_first_rows(identity):
    support, query = (batch(rows.reshape(12, -1)[:, :5]) for rows in (IMAGES[:12], IMAGES[12:]))
    learner = with_running_statistics(by_reptile, with_head(models.centered(identity), 2), rows=4)
    meta = learner.init(KEY, query)
    state = learner.meta_loss(meta, KEY, Episode(support=support, query=query))[1][0]
    mean = 0.98 * query.inputs[:4].mean(0) + 0.02 * support.inputs[:4].mean(0)
    assert_allclose(jax.tree.leaves(state[1]), [mean], rtol=1e-6)

    plain = by_reptile(with_head(identity, 2))
    shifted = dataclasses.replace(support, inputs=support.inputs - mean)
    adapted = plain.adapt(Meta(params=meta.params, state=state[0]), KEY, shifted)
    expected = plain.predict(adapted, KEY, query.inputs - mean)

    meta = Meta(params=meta.params, state=state)
    for context in (None, query):
        found = learner.predict(
            learner.adapt(meta, KEY, support), KEY, query.inputs, context=context
        )
        assert_allclose(found, expected, atol=1e-5)
    steps = learner.trace(meta, KEY, support, lambda now: learner.predict(now, KEY, query.inputs))
    assert_allclose(steps[-1], expected, atol=1e-5)


def test_a_wrapped_method_trains_as_before(meta_gradient):
    episode, model = (
        Episode(support=batch(IMAGES[:4]), query=batch(IMAGES[4:8])),
        with_head(BODY, 2),
    )
    without = meta_gradient(by_reptile(model), episode)[1]
    kept = meta_gradient(with_running_statistics(by_reptile, model), episode)[1]
    assert optax.tree.norm(optax.tree.sub(kept, without)) < 1e-5 * optax.tree.norm(without)


def test_a_wrapped_method_passes_the_checks_for_learners():
    tasks = class_tasks(IMAGES, np.full(4, 6), ways=2, shots=2, queries=2)
    check_learner(with_running_statistics(by_reptile, with_head(BODY, 2)), tasks)
