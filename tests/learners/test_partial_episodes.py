"""Episodes that lack some of their classes, or have rows without labels."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, softmax

from metaprox import Batch, Episode, Meta, Model, Output, Solver, learners
from metaprox.evaluation.protocols import predict_queries

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
ROWS, WEIGHTS = RNG.normal(size=(8, 3)).astype("f"), RNG.normal(size=(3, 4)).astype("f")
SGD = Solver(optimizer=optax.sgd(0.1), steps=2)
IDENTITY = Model(init=lambda *_: (), apply=lambda params, key, x, **_: Output(value=x))


def linear(outputs):
    def apply(params, key, inputs, **_):
        return Output(value=inputs @ params[:, :outputs])

    return Model(init=lambda *_: jnp.asarray(WEIGHTS), apply=apply)


def task(width):
    """Two classes. With a `width` of 4, rows of two more are there but masked."""
    if width == 2:
        support, query = (Batch.from_labels(x[:2], [0, 1], classes=2) for x in (ROWS, ROWS[4:]))
        return Episode(support=support, query=query)
    real = np.arange(4) < 2
    masks = {"mask": real, "classes": np.tile(real, (4, 1))}
    batches = (Batch.from_labels(x, np.arange(4), classes=4) for x in (ROWS[:4], ROWS[4:]))
    support, query = (dataclasses.replace(batch, **masks) for batch in batches)
    return Episode(support=support, query=query)


@pytest.mark.parametrize(
    "build",
    [
        lambda n: learners.maml(linear(n), SGD),
        lambda n: learners.minibatch_prox(linear(n), SGD, prox_strength=0.5),
        lambda n: learners.anil(linear(3), SGD, outputs=4),
        lambda n: learners.bmaml(linear(n), SGD, particles=1, objective="ensemble"),
        lambda n: learners.prox_head(linear(3)),
        lambda n: learners.protonets(linear(3)),
    ],
    ids=["maml", "minibatch_prox", "anil", "bmaml", "prox_head", "protonets"],
)
def test_masked_classes_give_the_smaller_tasks_gradient_and_probabilities(build):
    def outcome(width):
        learner, episode = build(width), task(width)
        meta = learner.init(KEY, episode.support)

        def loss(params):
            return learner.meta_loss(Meta(params=params, state=meta.state), KEY, episode)[0]

        adapted = learner.adapt(meta, KEY, episode.support)
        logits = predict_queries(learner, adapted, KEY, episode, protocol="support")
        return jax.grad(loss)(meta.params), jax.nn.softmax(logits)[0, :2, :2]

    masked, small = jax.jit(lambda: (outcome(4), outcome(2)))()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), masked, small)


def test_minibatches_keep_the_class_mask():
    solver = dataclasses.replace(SGD, batch_size=2)
    learner, episode = learners.reptile(linear(4), solver), task(4)
    adapted = learner.adapt(learner.init(KEY, episode.support), KEY, episode.support).params
    assert (adapted[:, 2:] == WEIGHTS[:, 2:]).all() and (adapted[:, :2] != WEIGHTS[:, :2]).all()


def soft_k_means(unlabelled, steps):
    support, queries = np.float64(ROWS[:2]), np.float64(ROWS[4:6])

    def logits(rows, means):
        return -np.square(rows[:, None] - means).sum(-1)

    means = support
    for _ in range(steps):
        weights = softmax(logits(unlabelled, means), axis=1)
        means = (support + weights.T @ unlabelled) / (1 + weights.sum(0))[:, None]
    return log_softmax(logits(queries, means), axis=1)


@pytest.mark.parametrize("views", [False, True])
@pytest.mark.parametrize(
    ("protocol", "seen"),
    [("support", [6, 7]), ("single_query", [6, 7]), ("transductive", [4, 5, 6, 7])],
)
def test_refining_is_soft_k_means_on_the_rows_that_the_protocol_allows(protocol, seen, views):
    learner = learners.protonets(IDENTITY, refinements=2)
    if views:
        learner = learners.over_views(learner, lambda x: jnp.stack([-x, x]))
    # Labels that a source leaves on these rows are withheld too.
    episode = dataclasses.replace(
        task(2), unlabelled=Batch.from_labels(ROWS[6:], [0, 0], classes=2)
    )

    @jax.jit
    def predict():
        adapted = learner.adapt(learner.init(KEY, episode.support), KEY, episode.support)
        return predict_queries(learner, adapted, KEY, episode, protocol=protocol)

    np.testing.assert_allclose(predict()[0], soft_k_means(ROWS[seen], 2), atol=1e-4)


def test_only_a_learner_that_declares_it_trains_on_unlabelled_rows():
    rows = Batch.from_labels(ROWS[6:], [0, 0], classes=2).without_labels()
    episode = dataclasses.replace(task(2), unlabelled=rows)
    for steps in (0, 1):
        learner = learners.protonets(IDENTITY, refinements=steps)
        loss, _ = learner.meta_loss(learner.init(KEY, episode.support), KEY, episode)
        assert (learner.refine is None) == (steps == 0)
        assert loss == pytest.approx(-np.diag(soft_k_means(ROWS[6:], steps)).mean(), rel=1e-4)
