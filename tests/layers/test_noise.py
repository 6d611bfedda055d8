import jax
import numpy as np
import pytest
from scipy import stats

from metaprox.layers import noise

DISTRIBUTIONS = {
    noise.uniform: stats.uniform,
    noise.normal: stats.norm,
    noise.gumbel: stats.gumbel_r,
    noise.logistic: stats.logistic,
}


@pytest.mark.parametrize("draw", DISTRIBUTIONS)
def test_draws_follow_their_distribution(draw):
    values = jax.jit(lambda key: draw(key, (200_000,), float))(jax.random.key(0))
    assert stats.kstest(np.asarray(values), DISTRIBUTIONS[draw].cdf).pvalue > 1e-3


@pytest.mark.parametrize("draw", DISTRIBUTIONS)
@pytest.mark.parametrize("word", [0, 0xFFFFFFFF])
def test_the_extreme_words_give_values_inside_the_support(monkeypatch, draw, word):
    monkeypatch.setattr(noise, "_mix", lambda x: jax.numpy.full_like(x, np.uint32(word)))
    (value,) = jax.jit(lambda key: draw(key, (1,), jax.numpy.bfloat16))(jax.random.key(0))
    assert 0 < DISTRIBUTIONS[draw].cdf(float(value)) < 1


def test_neighbouring_counters_and_seeds_are_independent():
    draw = jax.jit(jax.vmap(lambda seed: noise.uniform(jax.random.key(seed), (1024,), float)))
    values = np.asarray(draw(np.arange(512)))
    pairs = [(values[::2], values[1::2])]
    pairs += [np.moveaxis(values.reshape(512, -1, 2, lag), 2, 0) for lag in (1, 2, 32, 512)]
    for first, second in pairs:
        counts, *_ = np.histogram2d(first.ravel(), second.ravel(), 32, [(0, 1), (0, 1)])
        assert 1e-3 < stats.chisquare(counts.ravel()).pvalue < 1 - 1e-3


def test_normal_draws_are_the_box_muller_pairs():
    key = jax.random.key(1)
    radial, turns = np.float64(jax.jit(lambda: noise.uniform(key, (2, 500), float))())
    points = np.sqrt(-2 * np.log(radial)) * np.exp(2j * np.pi * turns)
    found = jax.jit(lambda: noise.normal(key, (27, 37), float))()
    np.testing.assert_allclose(np.ravel(found), np.append(points.real, points.imag[:-1]), atol=5e-6)
