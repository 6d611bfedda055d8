import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import metaprox
from metaprox.kinds.loading import load_data
from metaprox.tasks import Sinusoids, Varied, WithOutliers, class_tasks


def test_a_share_of_whole_tasks_is_in_another_unit(draw):
    source = Sinusoids(shots=3, queries=4)
    clean, mixed = draw(source), draw(WithOutliers(source=source, share=0.2))
    is_outlier = ~np.isclose(clean.query.targets, mixed.query.targets, atol=1e-4).all((1, 2))
    assert stats.binomtest(is_outlier.sum(), len(is_outlier), 0.2).pvalue > 1e-3
    for before, after in ((clean.support, mixed.support), (clean.query, mixed.query)):
        expected = np.where(is_outlier[:, None, None], 100 * before.targets + 50, before.targets)
        assert_allclose(after.targets, expected, atol=1e-3)


def test_a_spoiled_task_of_classes_deals_its_real_rows_to_its_labels_at_random(draw):
    numbers = np.arange(60, dtype=np.float32)[:, None]
    classes = class_tasks(numbers, np.full(6, 10), ways=4, shots=3, queries=2)
    source = Varied(source=classes, min_shots=1)
    clean, kept, spoiled = map(
        draw, (source, *(WithOutliers(source=source, share=share) for share in (0.0, 1.0)))
    )
    assert_array_equal(kept.support.inputs, clean.support.inputs)
    assert_array_equal(spoiled.support.targets, clean.support.targets)
    real = [np.where(clean.support.mask, x.support.inputs[..., 0], -1) for x in (clean, spoiled)]
    assert_array_equal(*map(np.sort, real))
    is_right = spoiled.query.inputs // 10 == clean.query.inputs // 10
    assert abs(is_right.mean() - 1 / 4) < 0.02


def test_a_run_has_outlier_tasks_in_training_alone(draw):
    data = load_data(metaprox.load_config("sinusoid", {"data.outlier_tasks": 1.0}))
    splits = data.train, data.validation, data.test
    largest = [np.abs(draw(tasks, 20).query.targets).max() for tasks in splits]
    assert largest[0] > 50
    assert max(largest[1:]) <= 5
