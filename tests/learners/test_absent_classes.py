import jax
import numpy as np
import pytest

from metaprox import Batch, Model, Output, learners

IDENTITY = Model(init=lambda key, inputs: (), apply=lambda params, key, x, **_: Output(value=x))


@pytest.mark.parametrize("method", [learners.protonets, learners.matching_nets])
def test_a_class_without_support_rows_gets_laplaces_probability(method):
    learner, key, inputs = method(IDENTITY), jax.random.key(0), 5 * np.eye(3, dtype="f")

    @jax.jit
    def probabilities():
        support = Batch.from_labels(inputs, np.array([0, 0, 2]), classes=4)
        adapted = learner.adapt(learner.init(key, support), key, support)
        return jax.nn.softmax(learner.predict(adapted, key, inputs[2:]))[0, 0]

    np.testing.assert_allclose(probabilities(), [0, 1 / 7, 5 / 7, 1 / 7], atol=1e-3)
