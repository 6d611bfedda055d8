"""A loss takes the winners' KL from the rows that it scores."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from metaprox import Batch, Episode, Solver, learners
from metaprox.models import Activation, centered, mlp

STILL = Solver(optimizer=optax.sgd(0.0), steps=1)
ROWS = np.random.default_rng(0).normal(size=(8, 4)).astype("f") * np.arange(1, 9)[:, None] / 2
BOTH = Batch(inputs=ROWS, targets=np.tile(np.eye(4, dtype=bool), (2, 1)), mask=np.arange(8) < 7)
EPISODE = Episode(
    support=jax.tree.map(lambda x: x[:4], BOTH), query=jax.tree.map(lambda x: x[4:], BOTH)
)
QUERIES, ALL = slice(4, 7), slice(0, 7)


def network(kl_weight):
    """Its one block of winners sees the inputs as they are."""
    winners = Activation("stochastic_lwta", block_size=4, kl="closed_form", kl_weight=kl_weight)
    params = {"dense_0": {"kernel": np.eye(4, dtype="f"), "bias": np.zeros(4, "f")}}
    return centered(dataclasses.replace(mlp((4,), activation=winners), init=lambda *_: params))


@pytest.mark.parametrize(
    ("build", "rows"),
    [
        (lambda net: learners.fomaml(net, STILL), QUERIES),
        (lambda net: learners.bmaml(net, STILL, particles=2, objective="ensemble"), QUERIES),
        (lambda net: learners.anil(net, STILL, outputs=4), QUERIES),
        (learners.protonets, QUERIES),
        (lambda net: learners.prox_head(net, folds=2), ALL),
    ],
    ids=["query_loss", "bmaml", "anil", "embedding", "folds"],
)
def test_the_kl_is_that_of_the_scored_rows(build, rows):
    @jax.jit
    def loss(kl_weight):
        learner, key = build(network(kl_weight)), jax.random.key(0)
        return learner.meta_loss(learner.init(key, EPISODE.support), key, EPISODE)[0]

    q = softmax(ROWS[rows], axis=1)
    assert_allclose(loss(1.0) - loss(0.0), np.sum(q * np.log(4 * q), axis=1).mean(), rtol=1e-4)
