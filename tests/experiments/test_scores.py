import numpy as np
import pytest
from scipy import stats

from study.scores import FAILED, HELD, NOT_RUN, UNTOLD, Gain, Score, above, all_of, below, gain


def score(*seeds, metric="accuracy"):
    return Score([{"metric": metric, "blocks": blocks} for blocks in seeds])


def test_a_score_shows_the_interval_over_episodes_apart_from_the_spread_over_seeds():
    half_width = stats.t.ppf(0.975, 2) * 10 / 3**0.5
    assert str(score([0.4, 0.5, 0.6], [0.6, 0.7, 0.8])) == f"60.00 ± {half_width:.2f} (14.14)"


def test_missing_and_diverged_runs_have_no_figure():
    assert str(score()) == "not run"
    assert str(Score([*score([0.5, 0.6]).records, {"diverged": True}])) == "diverged"
    assert gain(score([0.5, 0.6]), score()) is None


def test_a_gain_is_paired_and_counts_less_error_as_better():
    difficulty = np.array([0.1, 5.0, 2.0, 9.0])
    found = gain(score(difficulty, metric="mse"), score(difficulty + 0.25, metric="mse"))
    assert (found.mean, found.margin) == pytest.approx((0.25, 0), abs=1e-9)


def test_seeds_that_disagree_leave_a_gain_in_doubt():
    theirs = score([0.5, 0.6], [0.5, 0.6], [0.5, 0.6])
    found = gain(score([0.6, 0.7], [0.45, 0.55], [0.55, 0.65]), theirs)
    assert found.mean > 3
    assert above(found) == UNTOLD


def test_verdicts():
    found = Gain(mean=2.0, margin=0.5)
    assert [above(found, threshold) for threshold in (1, 2.2, 3)] == [HELD, UNTOLD, FAILED]
    assert [below(found, threshold) for threshold in (1, 2.2, 3)] == [FAILED, UNTOLD, HELD]
    assert all_of([HELD, UNTOLD, NOT_RUN]) == NOT_RUN
    assert all_of([NOT_RUN, FAILED]) == FAILED
