"""Calibration on data whose true probabilities and variances are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_softmax, softmax

from metaprox.errors import InputError
from metaprox.evaluation import Evaluation, Intervals, Temperature, calibrate

MASK = np.ones((400, 100), bool)


def classification(*, overconfidence):
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(*MASK.shape, 4))
    targets = rng.multinomial(1, softmax(logits, axis=-1)).astype(bool)
    outputs = log_softmax(overconfidence * logits, axis=-1)
    return Evaluation(outputs=outputs, spread=0 * outputs[..., :1], targets=targets, mask=MASK)


def regression(seed, *, gain, noise, errors=stats.norm):
    rng = np.random.default_rng(seed)
    outputs, spread = rng.normal(size=(*MASK.shape, 2)), rng.exponential(9, (*MASK.shape, 2))
    scale = np.sqrt(np.multiply(gain, spread) + noise)
    targets = outputs + scale * errors.rvs(size=outputs.shape, random_state=rng)
    return Evaluation(outputs=outputs, spread=spread, targets=targets, mask=MASK)


def test_calibrated_probabilities_score_their_own_entropy():
    evaluation = classification(overconfidence=1)
    metrics, probabilities = Temperature().metrics(evaluation), np.exp(evaluation.outputs)
    assert metrics["ece"] < 0.01
    assert_allclose(metrics["nll"], stats.entropy(probabilities, axis=-1).mean(), rtol=0.015)
    assert_allclose(metrics["brier"], 1 - np.square(probabilities).sum(-1).mean(), rtol=0.015)
    assert sum(row["count"] for row in metrics["reliability"]) == MASK.size


def test_temperature_scaling_finds_and_undoes_overconfidence():
    evaluation = classification(overconfidence=3)
    fitted = calibrate(evaluation)
    gap = np.exp(evaluation.outputs).max(-1).mean() - evaluation.score.mean
    assert_allclose(Temperature().metrics(evaluation)["ece"], gap, rtol=0.01)
    assert_allclose(fitted.temperature, 3, rtol=0.03)
    assert fitted.metrics(evaluation)["ece"] < 0.01


def test_intervals_recover_the_variance_of_each_target_not_its_root():
    truth = {"gain": [4.0, 0.25], "noise": [25.0, 4.0]}
    fitted, test = calibrate(regression(0, **truth)), regression(1, **truth)
    assert_allclose([fitted.gain, fitted.noise], list(truth.values()), rtol=0.08)
    metrics, std = fitted.metrics(test), np.sqrt(truth["gain"] * test.spread + truth["noise"])
    assert_allclose(metrics["coverage"], 0.9, atol=0.005)
    assert_allclose(metrics["width"], 2 * stats.norm.ppf(0.95) * std.mean(), rtol=0.02)
    assert_allclose(metrics["nll"], stats.norm.entropy(scale=std).mean(), atol=0.01)


def test_coverage_holds_at_every_level_for_heavy_tailed_errors():
    validation, test = (regression(seed, gain=1, noise=1, errors=stats.t(3)) for seed in (0, 1))
    for row in Intervals.fit(validation).metrics(test)["reliability"]:
        assert_allclose(row["observed"], row["stated"], atol=0.01)


def test_small_and_large_predictions_of_a_skewed_target_are_covered_alike():
    rng = np.random.default_rng(0)

    def sales():
        outputs = rng.lognormal(size=(*MASK.shape, 1))
        targets = outputs * rng.lognormal(0, 0.2, outputs.shape)
        return Evaluation(outputs=outputs, spread=0 * outputs, targets=targets, mask=MASK)

    fitted, test = Intervals.fit(sales()), sales()
    inside = abs(test.outputs - test.targets) < fitted.half_width(test.spread, test.outputs)
    thirds = np.array_split(inside.ravel()[test.outputs.ravel().argsort()], 3)
    assert_allclose([third.mean() for third in thirds], 0.9, atol=0.03)


@pytest.mark.parametrize("errors", [stats.norm, stats.t(4)])
def test_levels_beyond_the_few_errors_of_validation_still_hold(errors):
    rng, misses = np.random.default_rng(0), []
    for _ in range(100):
        targets = errors.rvs(size=(10, 6, 1), random_state=rng)
        fields = {"outputs": 0 * targets, "spread": 0 * targets, "mask": MASK[:10, :6]}
        fitted = Intervals.fit(Evaluation(targets=targets, origin=np.arange(10)[:, None], **fields))
        widths = [fitted.half_width(np.zeros(1), level=level)[0] for level in (0.99, 0.999)]
        misses.append(2 * errors.sf(widths))
    assert (np.mean(misses, axis=0) < [0.013, 0.0025]).all()


def test_a_point_predictor_gets_a_constant_interval_and_padding_is_ignored():
    targets = 3 * np.random.default_rng(0).normal(size=(*MASK.shape, 1))
    mask = MASK & (np.arange(100) < 90)
    targets[~mask] = 1000
    fitted = Intervals.fit(
        Evaluation(outputs=0 * targets, spread=0 * targets, targets=targets, mask=mask)
    )
    assert_allclose([fitted.gain, fitted.noise], [[0], [9]], rtol=0.03)
    with pytest.raises(InputError, match="between 0 and 1"):
        fitted.half_width(np.zeros(1), level=90)


def test_intervals_from_resampled_rows_of_few_tasks_cover_new_tasks():
    rng, by_task, by_row = np.random.default_rng(0), [], []
    for _ in range(300):
        # Most of an error is its task's own, and every episode of a task repeats the same rows.
        rows = rng.normal(size=(8, 1)) + rng.normal(0, 0.3, (8, 10))
        tasks = np.arange(40) % 8
        targets = rows[tasks, :, None]
        fields = {"outputs": 0 * targets, "spread": 0 * targets, "mask": np.ones((40, 10), bool)}
        for coverages, origin in ((by_task, tasks[:, None]), (by_row, None)):
            fitted = Intervals.fit(Evaluation(targets=targets, origin=origin, **fields))
            coverages.append(2 * stats.norm.cdf(fitted.half_width(np.zeros(1))[0] / 1.09**0.5) - 1)
    assert np.mean(by_row) < 0.86
    assert 0.88 < np.mean(by_task) < 0.93
