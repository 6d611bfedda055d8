import numpy as np
import pytest
from scipy import stats

from study.page import Page, best_on_validation, signed_gain
from study.rows import Row, gain

EPISODES = np.array([-0.02, 0.0, 0.02])
HELD, UNTOLD, FAILED = "held", "could not be told", "did not hold"


def score(*seeds, metric="accuracy", validation=0.0):
    row = {"status": "finished", "metric": metric, "validation_mean": validation}
    return Row([row | {"scores": own} for own in seeds])


def around(*means, **options):
    return score(*(mean + EPISODES for mean in means), **options)


def verdict(ours, theirs, published=50.0, **options):
    page = Page("", "")
    page.claim("", (ours, theirs), baselines=[(theirs, published)], **options)
    return page.claims[0][-1]


def test_a_cell_has_one_interval_which_seeds_that_disagree_widen():
    half_width = stats.t.ppf(0.975, 2) * 2 / 3**0.5
    assert str(around(0.6, 0.6, 0.6)) == f"60.00 ± {half_width:.2f}"
    assert float(str(around(0.5, 0.6, 0.7)).split(" ± ")[1]) > 4 * half_width


def test_a_row_with_a_diverged_seed_has_no_figure():
    row = Row([dict(around(0.5).first), {"status": "diverged"}])
    assert str(row) == verdict(row, around(0.5, 0.5)) == "diverged"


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
    assert signed_gain((ours, score([0.5] * 3))) == expected


def test_the_verdict_follows_the_interval_of_the_gain():
    ours, theirs = around(0.519, 0.52, 0.521), around(0.5, 0.5, 0.5)
    assert [verdict(ours, theirs, threshold=t) for t in (1, 2.1, 3)] == [HELD, UNTOLD, FAILED]
    assert [verdict(ours, theirs, threshold=t, less=True) for t in (1, 3)] == [FAILED, HELD]
    assert verdict(around(0.6, 0.45, 0.55), theirs) == UNTOLD


def test_a_weak_baseline_or_too_few_seeds_judge_nothing():
    ours, theirs = around(0.3, 0.3, 0.3), around(0.5, 0.5, 0.5)
    assert [verdict(ours, theirs, published=x) for x in (54.9, 55.1)] == [FAILED, "short run"]
    assert verdict(around(0.3), around(0.5)) == "too few seeds"
    ours, theirs = (around(x, x, x, metric="mse") for x in (0.3, 0.5))
    assert [verdict(ours, theirs, published=x) for x in (0.24, 0.26)] == ["short run", HELD]


def test_many_comparisons_are_one_chance_to_fail():
    lucky, best = around(0.9, validation=0.4), around(0.5, validation=0.6)
    assert best_on_validation([lucky, best]) is best
    theirs = around(0.5, 0.5, 0.5)
    pairs = [(around(0.5 + more, 0.5 + more, 0.5 + more), theirs) for more in (0.04, 0.03, -0.01)]
    assert gain(*pairs).mean == pytest.approx(2)
