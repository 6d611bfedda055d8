import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from metaprox.evaluation import FixedEpisodes, baselines
from metaprox.tasks import class_tasks, table_tasks

RNG = np.random.default_rng(0)
COUNTS = np.array([9, 12, 14, 10])
TASK_OF = np.repeat(np.arange(4), COUNTS)
X = RNG.normal(size=(45, 2)).astype("f")


def table(targets, split="test"):
    return FixedEpisodes(table_tasks(X, targets, COUNTS, shots=8, queries=4), count=25, split=split)


def test_nearest_centroid_picks_the_closest_mean_image():
    tasks = class_tasks(RNG.random((45, 2, 2, 1), "f"), COUNTS, ways=3, shots=2, queries=2)
    test = FixedEpisodes(tasks, count=25)
    episodes = test.map(lambda _, block: block)
    means = episodes.support.inputs.reshape(25, 2, 3, 4).mean(1)
    distances = np.square(episodes.query.inputs.reshape(25, 6, 1, 4) - means[:, None]).sum(-1)
    assert_array_equal(baselines.nearest_centroid(test).outputs.argmax(-1), distances.argmin(-1))


def test_per_task_ridge_recovers_each_tasks_own_line():
    lines = RNG.normal(size=(4, 3))[TASK_OF]
    targets = np.sum(np.c_[X, np.ones(45)] * lines, axis=1, keepdims=True).astype("f")
    assert baselines.per_task_ridge(table(targets, "validation"), table(targets)).score.mean < 1e-4


def test_per_task_ridge_chooses_the_most_accurate_penalty_to_classify():
    targets = np.eye(2, dtype=bool)[(X[:, 0] > 0).astype(int)]
    assert baselines.per_task_ridge(table(targets, "validation"), table(targets)).score.mean > 0.75


def test_the_pooled_line_is_ridge_on_the_real_training_rows():
    targets = (X @ [1, -2] + TASK_OF)[:, None].astype("f")
    train, test = table(targets, "train"), table(targets)
    episodes = train.map(lambda _, block: block)
    parts = episodes.support, episodes.query
    x = np.concatenate([part.inputs[part.mask] for part in parts])
    y = np.concatenate([part.targets[part.mask] for part in parts])
    design = np.c_[x, np.ones(len(x))]
    line = np.linalg.solve(design.T @ design + np.diag([1, 1, 0]), design.T @ y)
    expected = test.map(lambda _, block: block).query.inputs @ line[:2] + line[2]
    assert_allclose(baselines.pooled(train, test).outputs, expected, atol=1e-5)
