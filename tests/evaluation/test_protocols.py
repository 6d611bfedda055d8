"""A protocol's promise holds for any learner."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprox import FixedEpisodes, InputError, Learner, Meta, evaluate
from metaprox.tasks import class_tasks

ROWS = np.random.default_rng(0).normal(size=(40, 5)).astype("f")
EPISODES = FixedEpisodes(class_tasks(ROWS, [4] * 10, ways=5, shots=1, queries=3), count=100)


def scored(answer, protocol):
    def predict(adapted, key, inputs, context=None):
        return answer(inputs)[None]

    learner = Learner(init=None, adapt=lambda *_: (), predict=predict, meta_loss=None)
    return evaluate(learner, Meta(params=()), EPISODES, protocol=protocol)


@pytest.mark.parametrize("protocol", ["support", "transductive"])
def test_a_querys_position_says_nothing_of_its_label(protocol):
    by_position = scored(lambda x: jax.nn.one_hot(jnp.arange(len(x)) % 5, 5), protocol)
    assert by_position.score.mean == pytest.approx(0.2, abs=0.04)


def test_a_learner_that_looks_at_other_queries_gets_no_inductive_score():
    def centred(inputs):
        return inputs - inputs.mean(0)

    with pytest.raises(InputError, match="depends on the other queries"):
        scored(centred, "support")
    assert scored(centred, "single_query").score.mean == pytest.approx(0.2)
    inputs = EPISODES.map(lambda _, block: block.query.inputs)
    expected = jax.nn.log_softmax(inputs - inputs.mean(1, keepdims=True))
    np.testing.assert_allclose(scored(centred, "transductive").outputs, expected, atol=1e-5)
