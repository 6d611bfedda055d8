import numpy as np
import pytest
from scipy import stats

from study import claims
from study.claims import Claim
from study.measurements import NOT_RUN, Measurement, best_on_validation, gain

EPISODES = np.array([-0.02, 0.0, 0.02])


def score(*seeds, metric="accuracy", validation=0.0):
    row = {"status": "finished", "metric": metric, "validation_mean": validation}
    return Measurement([row | {"scores": own} for own in seeds] or [{"status": "missing"}])


def around(*means, **options):
    return score(*(mean + EPISODES for mean in means), **options)


def verdict(ours, theirs, published=50.0, published_budget=False, **options):
    claim = Claim(text="", pairs=[(ours, theirs)], baselines=[(theirs, published)], **options)
    return claim.verdict(published_budget=published_budget)


def test_a_cell_has_one_interval_which_seeds_that_disagree_widen():
    half_width = stats.t.ppf(0.975, 2) * 2 / 3**0.5
    assert str(around(0.6, 0.6, 0.6)) == f"60.00 ± {half_width:.2f}"
    assert float(str(around(0.5, 0.6, 0.7)).split(" ± ")[1]) > 4 * half_width


def test_missing_and_diverged_runs_have_no_figure():
    assert str(score()) == "not run"
    assert str(Measurement([dict(around(0.5).first), {"status": "diverged"}])) == "diverged"
    assert verdict(around(0.5), score()) == NOT_RUN


def test_a_gain_is_paired_and_counts_less_error_as_better():
    difficulty = np.array([0.1, 5.0, 2.0, 9.0])
    found = gain((score(difficulty, metric="mse"), score(difficulty + 0.25, metric="mse")))
    assert (found.mean, found.ci95) == pytest.approx((0.25, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("mean", "spread", "expected"),
    [(-0.00007, 0.01, "+0.0 ± 2.5"), (0.01234, 0.001, "+1.23 ± 0.25"), (0.02, 0, "+2.00 ± 0.00")],
)
def test_a_gain_is_written_to_the_precision_of_its_interval(mean, spread, expected):
    ours = score(0.5 + mean + np.array([-spread, 0, spread]))
    assert Claim(text="", pairs=[(ours, score([0.5] * 3))], baselines=[]).evidence() == expected


def test_the_verdict_follows_the_interval_of_the_gain():
    ours, theirs = around(0.519, 0.52, 0.521), around(0.5, 0.5, 0.5)
    held, untold, failed = claims.HELD, claims.UNTOLD, claims.FAILED
    assert [verdict(ours, theirs, threshold=t) for t in (1, 2.1, 3)] == [held, untold, failed]
    assert [verdict(ours, theirs, threshold=t, less=True) for t in (1, 3)] == [failed, held]
    assert verdict(around(0.6, 0.45, 0.55), theirs) == untold


def test_a_weak_baseline_or_too_few_seeds_judge_nothing():
    ours, theirs = around(0.3, 0.3, 0.3), around(0.5, 0.5, 0.5)
    assert verdict(ours, theirs, published=54.9) == claims.FAILED
    assert verdict(ours, theirs, published=55.1) == claims.SHORT_RUN
    assert verdict(ours, theirs, published=55.1, published_budget=True) == claims.LOW_BASELINE
    assert verdict(around(0.3), theirs) == claims.FEW_SEEDS
    errors = around(0.5, 0.5, 0.5, metric="mse")
    assert [errors.is_near(published) for published in (0.24, 0.26, 9)] == [False, True, True]


def test_many_comparisons_are_one_chance_to_fail():
    rivals = {"lucky": around(0.9, validation=0.4), "best": around(0.5, validation=0.6)}
    assert best_on_validation(rivals) == "best"
    assert best_on_validation(rivals | {"missing": score()}) == "missing"
    theirs = around(0.5, 0.5, 0.5)
    pairs = [(around(0.5 + more, 0.5 + more, 0.5 + more), theirs) for more in (0.04, 0.03, -0.01)]
    assert gain(*pairs).mean == pytest.approx(2)
