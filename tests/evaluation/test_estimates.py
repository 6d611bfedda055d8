import numpy as np
import pytest
import scipy.stats

from metaprox import InputError
from metaprox.evaluation import estimate, estimate_over_classes, estimate_over_seeds


def simulate(random, seeds, seed_sd, groups):
    """Scores of mean 0, with an effect of the seed, of the group and of the two together."""
    units = groups.max() + 1
    effects = random.normal(0, seed_sd, (seeds, 1)) + random.normal(0, 1, units)
    effects += random.normal(0, 0.5, (seeds, units))
    return effects[:, groups] + random.normal(0, 0.5, (seeds, len(groups)))


@pytest.mark.parametrize("groups", [np.arange(60), np.repeat(np.arange(12), [2, 5, 8] * 4)])
@pytest.mark.parametrize(("seeds", "seed_sd"), [(3, 0), (5, 0.3), (3, 1), (2, 1)])
def test_the_interval_covers_the_mean_of_new_seeds_and_episodes(seeds, seed_sd, groups):
    random = np.random.default_rng(0)
    samples = [simulate(random, seeds, seed_sd, groups) for _ in range(600)]
    found = [estimate_over_seeds(scores, groups=groups) for scores in samples]
    assert 0.935 < np.mean([abs(each.mean) < each.ci95 for each in found]) < 0.995


def test_it_is_the_interval_of_a_two_way_analysis_of_variance():
    scores = simulate(np.random.default_rng(1), 4, 1, np.arange(30))
    rows, columns = scores.mean(1, keepdims=True), scores.mean(0)
    residual = np.sum((scores - rows - columns + scores.mean()) ** 2) / (3 * 29)
    squares = np.array([30 * rows.var(ddof=1), 4 * columns.var(ddof=1) - residual])
    expected = np.sqrt(scipy.stats.t.ppf(0.975, [3, 29]) ** 2 @ squares / 120)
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


@pytest.mark.parametrize(("class_sd", "pair_sd"), [(0, 0), (1, 0), (1, 2)])
def test_the_interval_over_classes_covers_the_mean_of_new_classes(class_sd, pair_sd):
    random, covered, covered_by_episodes = np.random.default_rng(0), [], []
    for _ in range(300):
        classes = random.random((400, 20)).argsort(axis=1)[:, :5]
        own, pairs = random.normal(0, class_sd, 20), random.normal(0, pair_sd, (20, 20))
        confusions = pairs[classes[:, :, None], classes[:, None]].mean((1, 2))
        scores = own[classes].mean(1) + confusions + random.normal(0, 0.5, 400)
        covered.append(abs(scores.mean()) < estimate_over_classes(scores, classes).ci95)
        covered_by_episodes.append(abs(scores.mean()) < estimate(scores).ci95)
    assert 0.925 < np.mean(covered) < 0.995
    assert (np.mean(covered_by_episodes) > 0.9) == (class_sd == 0)


def test_classes_that_are_in_every_episode_give_no_interval():
    assert np.isnan(estimate_over_classes(np.arange(4), np.tile([7, 9], (4, 1))).ci95)
