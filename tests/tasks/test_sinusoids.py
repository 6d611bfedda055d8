import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from metaprox.errors import InputError
from metaprox.tasks import Pool, Sinusoids


def waves(episodes):
    """Each episode's amplitude, frequency and phase, recovered from its evenly spaced queries."""
    x, y = (v[..., 0].astype(float) for v in (episodes.query.inputs, episodes.query.targets))
    # For a sinusoid, y(x − h) + y(x + h) = 2 cos(ωh) y(x).
    ratio = np.sum((y[:, :-2] + y[:, 2:]) * y[:, 1:-1], 1) / np.sum(y[:, 1:-1] ** 2, 1)
    frequency = np.arccos(ratio / 2) / (x[:, 1] - x[:, 0])
    basis = np.stack([np.sin(frequency[:, None] * x), np.cos(frequency[:, None] * x)], -1)
    sine, cosine = (np.linalg.pinv(basis) @ y[..., None])[..., 0].T
    return np.hypot(sine, cosine), frequency, np.arctan2(cosine, sine)


def is_uniform(values, low, high):
    return stats.kstest(values.ravel(), "uniform", (low, high - low)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("family", "highest_phase", "noise"),
    [("finn", 0, 0), ("full_phase", np.pi, 0), ("challenging", np.pi, 0.01)],
)
def test_each_family_has_its_published_distribution(draw, family, highest_phase, noise):
    episodes = draw(Sinusoids(shots=5, queries=11, family=family, even_queries=True))
    amplitude, frequency, phase = waves(episodes)
    x, y = episodes.support.inputs[..., 0].T, episodes.support.targets[..., 0].T
    assert_allclose(episodes.query.inputs[0, :, 0], np.arange(-5, 6), atol=1e-6)
    assert is_uniform(x, -5, 5)
    assert is_uniform(amplitude, 0.1, 5)
    assert is_uniform(phase, -np.pi, highest_phase)
    assert is_uniform(frequency, 0.5, 2) if noise else np.allclose(frequency, 1)
    assert np.std(y / amplitude - np.sin(frequency * x + phase)) == pytest.approx(noise, abs=5e-4)


def test_an_unknown_family_is_refused():
    with pytest.raises(InputError, match="finn, full_phase, challenging"):
        Sinusoids(shots=1, queries=1, family="cosine")


def test_a_pool_repeats_the_same_few_episodes(draw):
    episodes = draw(Pool(source=Sinusoids(shots=2, queries=2), size=7))
    rows = np.c_[episodes.origin, episodes.support.inputs[..., 0], episodes.query.targets[..., 0]]
    different = np.unique(rows, axis=0)
    assert different[:, 0].tolist() == list(range(7))
    assert len(set(different[:, 1])) == 7
