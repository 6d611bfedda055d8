import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from metaprox.errors import InputError
from metaprox.layers import lwta, noise, sampled_winner_kl, stochastic_lwta, winner_kl

KEY = jax.random.key(0)
LOGITS = {2: np.float32([1.5, 0.5]), 3: np.float32([0.3, 2.0, -0.5])}
block_sizes = pytest.mark.parametrize("size", [2, 3])


def relaxed_winners(inputs, size, temperature=0.67):
    outputs = stochastic_lwta(KEY, inputs, block_size=size, temperature=temperature, train=True)
    return outputs / inputs


@block_sizes
def test_the_first_largest_unit_of_each_block_survives(normal, size):
    blocks = np.round(normal(4, 5, size, 6)) + 0.5
    expected = blocks * (np.arange(size)[:, None] == blocks.argmax(2, keepdims=True))
    found = jax.jit(functools.partial(lwta, block_size=size))(blocks.reshape(4, 5, -1))
    np.testing.assert_array_equal(found, expected.reshape(4, 5, -1))


@block_sizes
@pytest.mark.parametrize("train", [False, True])
def test_winners_follow_their_posterior(size, train):
    draws = 20_000
    inputs = np.repeat(LOGITS[size], draws)[None]
    outputs = jax.jit(lambda x: stochastic_lwta(KEY, x, block_size=size, train=train))(inputs)
    winners = np.reshape(outputs / inputs, (size, draws))
    np.testing.assert_allclose(winners.sum(0), 1, atol=1e-5)
    assert train or np.isin(winners, (0, 1)).all()
    expected = draws * special.softmax(np.float64(LOGITS[size]))
    assert stats.chisquare(np.bincount(winners.argmax(0)), expected).pvalue > 1e-3


def test_pairs_equal_the_gumbel_softmax_to_second_order(assert_same_to_second_order, normal):
    def plain(inputs, temperature):
        blocks = inputs.reshape(3, 2, 4)
        scores = blocks.at[:, 0].add(noise.logistic(KEY, (3, 4), float))
        return (blocks * jax.nn.softmax(scores / temperature, axis=1)).reshape(3, 8)

    assert_same_to_second_order(
        lambda x, temperature: stochastic_lwta(KEY, x, temperature=temperature, train=True),
        plain,
        normal(3, 8),
        np.float32([0.67]),
    )


@block_sizes
def test_rows_have_their_own_noise_in_training_and_keep_it_when_rows_are_added(size):
    winners = jax.jit(functools.partial(relaxed_winners, size=size))
    few, more = winners(np.ones((2, 3, 6), np.float32)), winners(np.ones((5, 3, 6), np.float32))
    np.testing.assert_allclose(few, more[:2], atol=1e-6)
    assert np.abs(few[0] - few[1]).mean() > 0.1


def test_a_prediction_does_not_depend_on_the_rest_of_the_batch(normal):
    predict = jax.jit(functools.partial(stochastic_lwta, KEY, train=False))
    inputs = normal(4, 3, 16)
    np.testing.assert_array_equal(predict(inputs)[2:3], predict(inputs[2:3]))


@block_sizes
def test_both_kl_terms_equal_their_definitions(normal, size):
    inputs = normal(3, 2, 4 * size)

    @jax.jit
    def terms(x):
        sampled = sampled_winner_kl(KEY, x, block_size=size)
        return winner_kl(x, block_size=size), sampled, relaxed_winners(x, size)

    closed, sampled, winners = terms(inputs)
    posterior = special.softmax(np.float64(inputs).reshape(3, 2, size, 4), axis=2)
    np.testing.assert_allclose(closed, special.rel_entr(posterior, 1 / size).sum((1, 2, 3)), 1e-4)
    estimate = np.reshape(winners, posterior.shape) * np.log(size * posterior)
    np.testing.assert_allclose(sampled, estimate.sum((1, 2, 3)), atol=1e-4)


@block_sizes
def test_extreme_bfloat16_logits_have_finite_gradients(size):
    def total(x):
        outputs = stochastic_lwta(KEY, x, block_size=size, temperature=0.01, train=True)
        assert outputs.dtype == jnp.bfloat16
        kl = winner_kl(x, block_size=size) + sampled_winner_kl(KEY, x, block_size=size)
        return outputs.sum() + kl.sum()

    inputs = jnp.bfloat16([[1e4, 0, -1e4, -1e4, 0, 1e4]])
    assert np.isfinite(np.float32(jax.jit(jax.grad(total))(inputs))).all()


@pytest.mark.parametrize("size", [0, 4])
def test_units_must_fill_whole_blocks(normal, size):
    with pytest.raises(InputError, match=f"6 units cannot compete in blocks of {size}"):
        lwta(normal(1, 6), block_size=size)
