import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from metaprox.errors import InputError
from metaprox.tasks import table_tasks

COUNTS, STARTS = np.array([3, 9, 5]), np.array([0, 3, 12])
ROWS = np.arange(17, dtype="f")[:, None]


@pytest.mark.parametrize("ordered", [False, True])
def test_rows_come_from_one_task_never_twice_and_short_tasks_are_padded(draw, ordered):
    episodes = draw(table_tasks(ROWS, -ROWS, COUNTS, shots=2, queries=4, ordered=ordered))
    both = jax.tree.map(lambda *x: np.concatenate(x, axis=1), episodes.support, episodes.query)
    task = episodes.origin[:, 0]
    places = both.inputs[..., 0] - STARTS[task, None]
    assert_array_equal(both.targets, -both.inputs)
    assert_array_equal(both.mask, np.arange(6) < COUNTS[task, None])
    assert ((places >= 0) & (places < COUNTS[task, None])).all()
    assert all(
        len(set(row[real])) == real.sum() for row, real in zip(places, both.mask, strict=True)
    )
    assert (places[:, :2] == [0, 1]).all() == ordered
    assert set(places[task == 1, 2:].flat) == set(range(2 if ordered else 0, 9))
    assert stats.chisquare(np.bincount(task)).pvalue > 1e-3


def test_an_ordered_episode_may_have_no_queries():
    tasks = table_tasks(ROWS, ROWS, COUNTS, shots=2, queries=0, ordered=True)
    assert jax.eval_shape(tasks.sample, jax.random.key(0)).query.inputs.shape == (0, 1)


def test_a_task_with_no_row_left_to_query_is_named():
    with pytest.raises(InputError, match=r"fewer: Chad \(3\)\."):
        table_tasks(ROWS, ROWS, COUNTS, shots=3, queries=1, names=["Chad", "Peru", "Fiji"])


@pytest.mark.parametrize("ordered", [False, True])
def test_a_short_task_uses_what_it_has(draw, ordered):
    counts = np.array([1, 2, 3, 11])
    episodes = draw(
        table_tasks(ROWS, ROWS, counts, shots=3, queries=4, ordered=ordered, short=True)
    )
    sizes = {
        (s.sum(), q.sum()) for s, q in zip(episodes.support.mask, episodes.query.mask, strict=True)
    }
    assert sizes == {(1, 1), (2, 1), (3, 4)}
    both = jax.tree.map(lambda *x: np.concatenate(x, axis=1), episodes.support, episodes.query)
    for rows, real in zip(both.inputs[..., 0], both.mask, strict=True):
        assert len(set(rows[real])) == real.sum()
        assert real.sum() == 7 or set(rows[real]) in ({1, 2}, {3, 4, 5})
