import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from metaprox.core import Batch, Episode, Model, Output, batch_loss, query_loss, row_loss
from metaprox.errors import InputError

X, Y = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("f")


def centre(params, key, inputs, *, train, context=None):
    return Output(value=inputs - jnp.mean(inputs, 0, where=context[:, None]), penalty=0.25)


def test_the_loss_follows_from_the_type_of_the_targets():
    labels = np.array([2, 0, 1, 1])
    losses = jax.jit(
        lambda: [
            row_loss(X, batch.targets)
            for batch in (Batch.from_labels(X, labels, classes=3), Batch.from_values(X, Y))
        ]
    )()
    assert_allclose(losses[0], -log_softmax(X, axis=-1)[np.arange(4), labels], rtol=1e-5)
    assert_allclose(losses[1], np.square(X - Y).mean(-1), rtol=1e-5)


def test_losses_skip_padding_add_the_penalty_and_normalise_queries_by_the_support_set():
    model = Model(init=None, apply=centre)
    support = Batch(inputs=X, targets=Y, mask=np.arange(4) < 3)
    episode = Episode(support=support, query=Batch(inputs=Y, targets=X, mask=np.arange(4) < 2))
    losses = jax.jit(
        lambda: (batch_loss(model, (), None, support), query_loss(model, (), None, episode))
    )()
    mean = X[:3].mean(0)
    expected = [np.square(X - mean - Y)[:3].mean(), np.square(Y - mean - X)[:2].mean()]
    assert_allclose(losses, np.add(expected, 0.25), rtol=1e-5)


def test_outputs_that_would_broadcast_against_the_targets_are_refused():
    with pytest.raises(InputError, match=r"\(4, 1\).*\(4, 3\)"):
        row_loss(X[:, :1], Y)


def test_a_batch_needs_a_target_for_each_input():
    with pytest.raises(InputError, match="4 inputs but 3 targets"):
        Batch.from_values(X, Y[:3])
