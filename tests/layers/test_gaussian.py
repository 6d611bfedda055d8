import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from metaprox.layers import gaussian_kl, sample_gaussian, sampled_gaussian_kl
from metaprox.layers.gaussian import softplus

KEY = jax.random.key(0)


def test_samples_are_reparameterised():
    mean, std = np.full(50_000, 2, np.float32), np.full(50_000, 0.5, np.float32)
    sample, slope = jax.jit(lambda s: jax.jvp(lambda s: sample_gaussian(KEY, mean, s), (s,), (s,)))(
        std
    )
    assert stats.kstest(np.asarray(sample), stats.norm(2, 0.5).cdf).pvalue > 1e-3
    np.testing.assert_allclose(slope, sample - mean, atol=1e-6)


def test_the_closed_form_equals_the_integral():
    prior = stats.norm(-1, 2)
    expected = sum(
        q.expect(lambda x, q=q: q.logpdf(x) - prior.logpdf(x))
        for q in (stats.norm(0.5, 0.3), stats.norm(1, 3))
    )
    found = jax.jit(gaussian_kl)(np.float32([0.5, 1]), np.float32([0.3, 3]), -1.0, 2.0)
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_estimate_is_the_log_density_ratio(normal):
    sample, mean, std = normal(4, 3), normal(4, 3), np.exp(normal(4, 3))
    expected = np.sum(stats.norm.logpdf(sample, mean, std) - stats.norm.logpdf(sample))
    assert jax.jit(sampled_gaussian_kl)(sample, mean, std) == pytest.approx(expected, rel=1e-5)


def test_bfloat16_weights_have_a_float32_divergence():
    ones = jnp.ones(1001, jnp.bfloat16)
    sample, kl = jax.jit(lambda x: (sample_gaussian(KEY, x, x), gaussian_kl(x, x)))(ones)
    assert sample.dtype == jnp.bfloat16
    assert kl == 500.5


def test_softplus_keeps_its_relative_precision(assert_same_to_second_order):
    rho = np.linspace(-40, 40, 801, dtype=np.float32)
    np.testing.assert_allclose(jax.jit(softplus)(rho), np.logaddexp(0, np.float64(rho)), 1e-6)
    assert_same_to_second_order(softplus, jax.nn.softplus, rho)
