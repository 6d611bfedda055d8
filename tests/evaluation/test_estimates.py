import numpy as np
import pytest
import scipy.stats

from metaprox import InputError
from metaprox.evaluation import estimate, estimate_over_seeds


def simulate(random, seeds, seed_sd, groups):
    """Scores of mean 0, with an effect of the seed, of the group and of the two together."""
    units = groups.max() + 1
    effects = random.normal(0, seed_sd, (seeds, 1)) + random.normal(0, 1, units)
    effects += random.normal(0, 0.5, (seeds, units))
    return effects[:, groups] + random.normal(0, 0.5, (seeds, len(groups)))


@pytest.mark.parametrize("groups", [np.arange(60), np.repeat(np.arange(12), [2, 5, 8] * 4)])
@pytest.mark.parametrize(
    ("seeds", "seed_sd", "least"), [(3, 0, 0.93), (5, 0.3, 0.92), (3, 1, 0.88)]
)
def test_the_interval_covers_the_mean_of_new_seeds_and_episodes(seeds, seed_sd, least, groups):
    random = np.random.default_rng(0)
    samples = [simulate(random, seeds, seed_sd, groups) for _ in range(600)]
    found = [estimate_over_seeds(scores, groups=groups) for scores in samples]
    assert least < np.mean([abs(each.mean) < each.ci95 for each in found]) < 0.98


def test_it_is_the_interval_of_a_two_way_analysis_of_variance():
    scores = simulate(np.random.default_rng(1), 4, 1, np.arange(30))
    rows, columns = scores.mean(1, keepdims=True), scores.mean(0)
    residual = np.sum((scores - rows - columns + scores.mean()) ** 2) / (3 * 29)
    squares = np.array([30 * rows.var(ddof=1), 4 * columns.var(ddof=1), -residual])
    freedom = squares.sum() ** 2 / np.sum(squares**2 / [3, 29, 3 * 29])
    expected = scipy.stats.t.ppf(0.975, freedom) * np.sqrt(squares.sum() / 120)
    assert estimate_over_seeds(scores).ci95 == pytest.approx(expected)


@pytest.mark.parametrize("groups", [None, np.arange(20) // 3])
@pytest.mark.parametrize("copies", [1, 3])
def test_one_seed_or_copies_of_it_give_the_interval_over_episodes(copies, groups):
    scores = np.random.default_rng(2).uniform(size=20)
    found = estimate_over_seeds(np.tile(scores, (copies, 1)), groups=groups)
    assert found.mean == pytest.approx(scores.mean())
    assert found.ci95 == pytest.approx(estimate(scores, groups=groups).ci95)


def test_equal_scores_leave_no_doubt_and_one_axis_is_refused():
    assert estimate_over_seeds(np.ones((2, 4))).ci95 == 0
    with pytest.raises(InputError, match=r"\[seeds, episodes\]"):
        estimate_over_seeds(np.ones(4))
